"""A process's own `sys.path`."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path

from fakecluster.sim.apart.ownership import SITES, is_library_folder


class OwnPath:
    """A library extends the path once, at an import that all processes share. So all get that."""

    def __init__(
        self, added_by_libraries: list[str], make: Callable[[], list[str]] | None = None
    ) -> None:
        self._added_by_libraries, self._make = added_by_libraries, make
        self._added_count = 0
        self._path = sys.path
        self._length = len(sys.path)

    def for_child(self, is_new_python: bool) -> OwnPath:
        """The part of a process that starts as a new Python does, or else with this path."""
        make = _path_of_new_python if is_new_python else list
        return OwnPath(self._added_by_libraries, lambda: make(self._path))

    def enter(self) -> None:
        if self._make is not None:
            self._path, self._make = self._make(), None
        if self._added_count != len(self._added_by_libraries):
            added = self._added_by_libraries[self._added_count :]
            self._path += [entry for entry in added if entry not in self._path]
            self._added_count += len(added)
        sys.path, self._length = self._path, len(self._path)

    def leave(self) -> None:
        self._path = sys.path
        if len(self._path) > self._length:
            known = self._added_by_libraries
            known += [e for e in filter(_is_on_every_path, self._path) if e not in known]


def _path_of_new_python(drivers: list[str]) -> list[str]:
    """PYTHONPATH, and the driver's path without what pytest and the program have added to it."""
    listed = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return [*map(os.path.abspath, listed), *filter(_is_on_every_path, drivers)]


@functools.lru_cache(maxsize=1024)
def _is_on_every_path(entry: object) -> bool:
    if not isinstance(entry, str):  # Python ignores it
        return False
    is_hook = entry.startswith("__editable__")  # setuptools' name for an editable namespace
    return is_hook or is_library_folder(entry) or entry in _listed_in_pth_files()


@functools.cache
def _listed_in_pth_files() -> set[str]:
    files = [file for folder in SITES for file in Path(folder).glob("*.pth")]
    return {
        os.path.abspath(file.parent / os.fsdecode(line.rstrip()))
        for file in files
        for line in file.read_bytes().splitlines()
    }
