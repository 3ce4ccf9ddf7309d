"""How running clusters are found: each has a scratch folder with its name and its socket."""

from __future__ import annotations

import contextlib
import json
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fakecluster.errors import InputError, Problem
from fakecluster.formats.values import printable, quoted
from fakecluster.scratch import socket_folder, socket_root, sweep

_ABOUT = "about.json"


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
    with socket_folder() as folder:
        yield Entry(folder, name, os.getpid())


def running() -> list[Entry]:
    """This user's clusters, by name. What killed ones left behind is removed on the way."""
    entries = filter(None, map(_entry_in, sweep(socket_root())))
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


def _entry_in(folder: Path) -> Entry | None:
    try:
        about = json.loads((folder / _ABOUT).read_text("utf-8"))
        return Entry(folder, str(about["name"]), int(about["pid"]))
    except (OSError, ValueError, LookupError, TypeError):
        return None  # it is starting or stopping, or it is not a cluster's


def _check_private(folder: Path) -> None:
    if (mode := stat.S_IMODE(folder.lstat().st_mode)) & 0o077:
        cause = f"this folder has mode {mode:o}, so other users may have changed what is in it."
        raise InputError(Problem(str(folder), cause, "Stop its cluster, and start it again."))
