"""`def f(clock=time.time)` holds the real clock, if it is older than the simulation."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from types import FunctionType, ModuleType

from fakecluster.real_time import real
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching import clocks

_FAKE_CLOCKS = {id(getattr(real, name)): fake for name, fake in clocks.FAKES.items()}
_done: weakref.WeakSet[ModuleType] = weakref.WeakSet()


def hold_virtual_clocks(module: ModuleType) -> None:
    """For good, since ours are the real ones outside a simulation."""
    if module in _done:
        return
    _done.add(module)
    for function in _functions_of(module):
        if defaults := function.__defaults__:
            function.__defaults__ = tuple(_FAKE_CLOCKS.get(id(each), each) for each in defaults)
        for name, value in (keywords := function.__kwdefaults__ or {}).items():
            keywords[name] = _FAKE_CLOCKS.get(id(value), value)
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError, KeyError):  # it is empty, or holds no clock
                cell.cell_contents = _FAKE_CLOCKS[id(cell.cell_contents)]


def _functions_of(module: ModuleType) -> Iterator[FunctionType]:
    values = list(vars(module).values())
    for cls in [v for v in values if issubclass(type(v), type) and v.__module__ == module.__name__]:
        values += vars(cls).values()
    for value in values:
        if type(value) in (staticmethod, classmethod):
            values.append(value.__func__)
        elif type(value) is FunctionType:
            values += filter(None, [vars(value).get("__wrapped__")])
            if not frames.is_ours(value.__globals__.get("__name__", "")):
                yield value
