"""Runs a callback once a module is imported, so that patching it costs no import.

It needs only the standard library: the guard in child processes loads it too.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def call_back_once_run(spec: ModuleSpec, callback: Callable[[ModuleType], object]) -> None:
    loader: Any = spec.loader
    execute = loader.exec_module

    def execute_and_call_back(module: ModuleType) -> None:
        vars(loader).pop("exec_module", None)  # another watcher may have removed it
        execute(module)
        callback(module)

    loader.exec_module = execute_and_call_back


class _Watcher:
    def __init__(self, name: str, callback: Callable[[ModuleType], object]) -> None:
        self._name = name
        self._callback = callback

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self._name:
            return None
        self.cancel()
        spec = importlib.util.find_spec(name)
        if spec is not None and spec.loader is not None:
            call_back_once_run(spec, self._callback)
        return spec

    def cancel(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)


def when_imported(name: str, callback: Callable[[ModuleType], object]) -> Callable[[], None]:
    """Call back with the module, now or once it is imported. The result calls it off."""
    watcher = _Watcher(name, callback)
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, watcher)
    return watcher.cancel
