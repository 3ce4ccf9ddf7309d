"""Runs callbacks once a module is imported, so that patching it costs no import.

It needs only the standard library: the guard in child processes loads it too.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Callback = Callable[[ModuleType], object]


class ImportHooks:
    """A finder for `sys.meta_path`. It has the other finders find a module, and calls back."""

    def __init__(self) -> None:
        self._by_name: dict[str, list[Callback]] = {}
        self._by_test: list[tuple[Callable[[str], object], Callback]] = []
        self._being_found: set[str] = set()
        self._being_run: set[str] = set()

    def when_imported(self, name: str, callback: Callback) -> None:
        """Call back with the module: now if it is imported, and after each import of it."""
        self._by_name.setdefault(name, []).append(callback)
        if sys.modules.get(name) is not None and name not in self._being_run:
            callback(sys.modules[name])

    def after_each(self, is_wanted: Callable[[str], object], callback: Callback) -> None:
        """Call back with each module that is imported from now on, if its name is wanted."""
        self._by_test.append((is_wanted, callback))

    def find_spec(self, name: str, *args: Any) -> ModuleSpec | None:
        is_watched = name in self._by_name or any(wants(name) for wants, _ in self._by_test)
        if not is_watched or name in self._being_found:
            return None
        self._being_found.add(name)
        try:
            finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
            spec = next(filter(None, (each.find_spec(name, *args) for each in finders)), None)
        finally:
            self._being_found.discard(name)
        if spec is not None and spec.has_location:
            self._call_back_once_run(name, spec.loader)
        return spec

    def _call_back_once_run(self, name: str, loader: Any) -> None:
        execute = loader.exec_module

        def execute_and_call_back(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)  # another finder may have removed it
            self._being_run.add(name)
            try:
                execute(module)
                for is_wanted, callback in self._by_test:
                    if is_wanted(name):
                        callback(module)
            finally:
                self._being_run.discard(name)
            for callback in list(self._by_name.get(name, ())):
                callback(module)

        loader.exec_module = execute_and_call_back
