"""Output files that are either whole or not there."""

from __future__ import annotations

import contextlib
import csv
import io
import os
import secrets
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

from fakecluster.errors import InputError, Problem

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_writable(path: str | Path, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse, before any long work, a path that cannot be written or that is one of `inputs`."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        problem = "this is a folder.", "Name a file."
    elif _is_stream(path):
        return
    elif not target.parent.is_dir():
        problem = f"there is no folder {Path(path).parent}.", "Create it, or name another."
    elif not os.access(target.parent, os.W_OK):
        problem = "its folder is read-only.", "Name a file elsewhere."
    elif any(Path(os.path.realpath(other)) == target for other in inputs):
        problem = "the command also uses this file for something else.", "Name another."
    else:
        return
    raise InputError(Problem(str(path), *problem))


def write_atomically(path: str | Path, content: str | bytes) -> None:
    """Replace the file in one step. After any failure, what was there before is still there."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    if _is_stream(path):
        Path(path).write_bytes(data)
        return
    target = Path(os.path.realpath(path))  # keep a symbolic link, and replace what it names
    draft = target.with_name(f".fakecluster-{os.getpid()}-{secrets.token_hex(4)}")
    try:
        if not _write_unnamed_then_link(draft, data):
            with draft.open("xb") as file:
                _write_whole(file, data)
        with contextlib.suppress(FileNotFoundError):
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no text can be taken for a formula by a spreadsheet."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_defused, row) for row in rows)
    return text.getvalue()


def _defused(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell


def _is_stream(path: str | Path) -> bool:
    """Whether this is a pipe or a device, which must be written to and not replaced."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _write_unnamed_then_link(path: Path, data: bytes) -> bool:
    """A file gets its name only once it is whole, so even SIGKILL leaves no part of it.

    False where the system cannot do that.
    """
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    except (AttributeError, OSError):
        return False
    with open(descriptor, "wb") as file:
        _write_whole(file, data)
        try:
            # Python follows the link in /proc only if it is given a descriptor, which goes unused.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
        except OSError:
            return False
    return True


def _write_whole(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()
    os.fsync(file.fileno())
