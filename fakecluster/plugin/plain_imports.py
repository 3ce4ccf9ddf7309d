"""Keeps pytest from rewriting the asserts of our whole package.

pytest does that to every package that has a plugin. It ignores the installed bytecode, so where it
cannot cache its own, compiling us again would take longer than a short test run.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder

_TOP, _PLUGIN = __name__.partition(".")[0], __name__.rpartition(".")[0]


class _PlainFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        is_ours = name.startswith(f"{_TOP}.") and not name.startswith(_PLUGIN)
        return PathFinder.find_spec(name, path) if is_ours else None


def install() -> None:
    if _PlainFinder not in sys.meta_path:
        sys.meta_path.insert(0, _PlainFinder)
