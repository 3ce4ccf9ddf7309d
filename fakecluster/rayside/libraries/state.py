"""The names in a library's module that each process must have to itself.

They are found in its source: a name that a function rebinds, or that starts as None, a lock or a
thread's local. A new process evaluates the first assignment again. A container may be a registry
that imports fill, so only those listed here count. A test looks for any that is missed.
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from fakecluster.sim.patching.locks import VirtualLock, VirtualRLock
from fakecluster.sim.patching.undo import require

_CONTAINERS = {
    "ray._common.utils": {"_BACKGROUND_TASKS"},
    "ray.data._internal.iterator.push_split_iterator": {"_RECEIVER_REGISTRY"},
    "ray.data._internal.progress.base_progress": {"_canceled_threads"},
    "ray.serve._private.node_port_manager": {"_node_managers"},
    "ray.serve.context": {"_requests_pending_assignment", "_in_flight_requests"},
    "ray.train._internal.session": {"_checked_resources"},
    "ray.train._internal.utils": {"_instances"},
    "ray.tune.utils.log": {"_log_cache_count"},
}
_LOCKS = {"threading.Lock()": VirtualLock, "threading.RLock()": VirtualRLock}
_MADE = (*_LOCKS, "threading.local()")
# Each begins with a word, which makes a search of ten megabytes quick.
_GLOBAL = re.compile(r"global (\w+(?:, \w+)*)$", re.MULTILINE)
_ON_CLASS = re.compile(r"cls\.(\w+) \+?= ")
_AT_TOP = re.compile(r"\n_\w+(?:: .*)? = None\n|\n *\w+(?:: .*)? = threading\.")


class Slot(NamedTuple):
    owner: Any  # the module, or one of its classes
    name: str
    source: str
    code: CodeType
    scope: dict[str, Any]

    def fresh(self, _drivers: object = None) -> Any:
        make = _LOCKS.get(self.source)
        return make() if make else eval(self.code, self.scope)

    def make_lock_virtual(self) -> None:
        """Replace a real lock, made before the simulation, with one that works in and after it."""
        if (
            self.source in _LOCKS
            and type(getattr(self.owner, self.name)) is not _LOCKS[self.source]
        ):
            setattr(self.owner, self.name, self.fresh())


def slots_of(module: ModuleType) -> Iterator[Slot]:
    for class_name, name, source, code in _assignments(module.__name__, module.__file__):
        owner = require(module, class_name) if class_name else module
        if name in vars(owner):  # pydantic and dataclasses take their fields away
            yield Slot(owner, name, source, code, vars(module))


@functools.cache
def _assignments(module: str, path: str | None) -> list[tuple[str, str, str, CodeType]]:
    text = Path(path).read_text(encoding="utf-8") if path and path.endswith(".py") else ""
    listed = _CONTAINERS.get(module, set())
    rebound = {name for names in _GLOBAL.findall(text) for name in names.split(", ")}
    on_class = set(_ON_CLASS.findall(text))
    if not (listed or rebound or on_class or _AT_TOP.search(text)):
        return []
    body = ast.parse(text).body
    found = [
        ("", name, source)
        for name, source in _assigned(body)
        if name in rebound | listed or source in _MADE or (source == "None" and name[0] == "_")
    ]
    for cls in (node for node in body if isinstance(node, ast.ClassDef)):
        own = _assigned(cls.body)
        found += [(cls.name, n, s) for n, s in own if n in on_class | listed or s in _MADE]
    return [(*each, compile(each[2], path or "", "eval")) for each in found]


def _assigned(body: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    for line in body:
        if isinstance(line, ast.Assign | ast.AnnAssign) and line.value is not None:
            target = line.targets[0] if isinstance(line, ast.Assign) else line.target
            if isinstance(target, ast.Name):
                yield target.id, ast.unparse(line.value)
