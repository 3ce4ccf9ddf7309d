"""Output files that are either whole or not there."""

from __future__ import annotations

import contextlib
import csv
import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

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


def write_atomically(path: str | Path, content: str | bytes | Iterable[bytes]) -> None:
    """Replace the file in one step. After any failure, what was there before is still there."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    chunks = [data] if isinstance(data, bytes) else data
    if _is_stream(path):
        with open(path, "wb") as file:
            file.writelines(chunks)
        return
    target = Path(os.path.realpath(path))  # keep a symbolic link, and replace what it names
    try:
        with tempfile.TemporaryDirectory(prefix=".fakecluster-", dir=target.parent) as folder:
            with open(draft := Path(folder, "draft"), "wb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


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
