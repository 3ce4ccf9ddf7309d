"""Temporary folders that do not pile up, even if their owners are killed.

An owner keeps its folder locked. The system drops the lock however the process ends, so a later
process knows an abandoned folder for what it is, and removes it.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "fakecluster-"
_MARK = ".fakecluster-scratch"
_LONGEST_ROOT = 60  # a Unix socket's path ends at about 100 bytes

_swept_roots: set[str] = set()


def scratch_folder() -> contextlib.AbstractContextManager[Path]:
    """A private folder for the length of the block."""
    return _locked_folder(tempfile.gettempdir())


def socket_folder() -> contextlib.AbstractContextManager[Path]:
    """A scratch folder whose path is short enough for the Unix sockets in it."""
    return _locked_folder(socket_root())


def socket_root() -> str:
    root = tempfile.gettempdir()
    return root if len(os.fsencode(root)) <= _LONGEST_ROOT else "/tmp"


def sweep(root: str) -> list[Path]:
    """Remove this user's abandoned scratch folders. Returns those that are in use."""
    try:
        folders = [Path(root, name) for name in os.listdir(root) if name.startswith(_PREFIX)]
    except OSError:
        return []
    in_use = []
    for folder in folders:
        try:
            _remove_if_abandoned(folder)
        except BlockingIOError:
            in_use.append(folder)
        except OSError:
            continue  # it is being made or removed, or it is not one of ours
    return in_use


@contextlib.contextmanager
def _locked_folder(root: str) -> Iterator[Path]:
    if root not in _swept_roots:
        _swept_roots.add(root)
        sweep(root)
    made = tempfile.TemporaryDirectory(prefix=_PREFIX, dir=root, ignore_cleanup_errors=True)
    with made as name, _opened(Path(name)) as descriptor:
        with contextlib.suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            Path(name, _MARK).touch()  # only now, or a sweep could take it before it is locked
        yield Path(name)


def _remove_if_abandoned(folder: Path) -> None:
    with _opened(folder) as descriptor:
        if os.fstat(descriptor).st_uid == os.geteuid() and (folder / _MARK).exists():
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
