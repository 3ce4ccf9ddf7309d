"""How running clusters are found: each has a private folder, which it keeps locked.

The system drops the lock however the process ends, so a folder that SIGKILL left behind is known
for what it is.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fakecluster.errors import InputError, Problem
from fakecluster.formats.values import printable, quoted

_PREFIX = "fakecluster-up-"
_ABOUT = "about.json"
_LONGEST_ROOT = 60  # a Unix socket's path ends at about 100 bytes


@dataclass(frozen=True)
class Entry:
    """A cluster that `fakecluster up` runs."""

    folder: Path
    name: str
    pid: int

    @property
    def socket_path(self) -> str:
        return str(self.folder / "control")

    def publish(self) -> None:
        """Let other commands find it."""
        draft = self.folder / "draft"
        draft.write_text(json.dumps({"name": self.name, "pid": self.pid}), "utf-8")
        draft.rename(self.folder / _ABOUT)


@contextlib.contextmanager
def new_entry(name: str | None, default_name: str) -> Iterator[Entry]:
    """An unpublished entry for this process, with a name that no running cluster has."""
    taken = {entry.name for entry in running()}
    if name in taken:
        cause = f"a cluster named {quoted(str(name))} is running already."
        raise InputError(Problem("--name", cause, "Stop it, or choose another name."))
    candidates = (default_name, *(f"{default_name}-{n}" for n in range(2, len(taken) + 2)))
    name = name or next(each for each in candidates if each not in taken)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=_root()) as folder:
        lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield Entry(Path(folder), name, os.getpid())
        finally:
            os.close(lock)


def running() -> list[Entry]:
    """This user's clusters, by name. What killed ones left behind is removed on the way."""
    entries = filter(None, map(_entry_in, Path(_root()).glob(f"{_PREFIX}*")))
    return sorted(entries, key=lambda entry: (entry.name, entry.pid))


def find(name: str | None, command: str) -> Entry:
    """The cluster with this name or process id, or else the only one."""
    entries = running()
    chosen = [entry for entry in entries if name in (None, entry.name, str(entry.pid))]
    if len(chosen) == 1:
        _check_private(chosen[0].folder)
        return chosen[0]
    listed = ", ".join(f"{printable(entry.name)} (process {entry.pid})" for entry in entries)
    remedy = f"Choose one with --name: {listed}."
    if not entries:
        cause = "no cluster is running."
        remedy = "Start one in another terminal, with `fakecluster up FILE`."
    elif chosen:
        cause = f"{len(chosen)} clusters are running."
    else:
        cause = f"no running cluster is named {quoted(str(name))}."
    raise InputError(Problem(f"fakecluster {command}", cause, remedy))


def _root() -> str:
    root = tempfile.gettempdir()
    return root if len(os.fsencode(root)) <= _LONGEST_ROOT else "/tmp"


def _entry_in(folder: Path) -> Entry | None:
    try:
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return None
    try:
        if os.fstat(lock).st_uid != os.geteuid():
            return None
        about = json.loads((folder / _ABOUT).read_text("utf-8"))
        entry = Entry(folder, str(about["name"]), int(about["pid"]))
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return entry
        shutil.rmtree(folder, ignore_errors=True)
        return None
    except (OSError, ValueError, LookupError, TypeError):
        return None  # it is starting or stopping, or it is not a cluster's
    finally:
        os.close(lock)


def _check_private(folder: Path) -> None:
    if (mode := stat.S_IMODE(folder.lstat().st_mode)) & 0o077:
        cause = f"this folder has mode {mode:o}, so other users may have changed what is in it."
        raise InputError(Problem(str(folder), cause, "Stop its cluster, and start it again."))
