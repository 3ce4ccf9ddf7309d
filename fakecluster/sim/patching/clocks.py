"""The `time` module and `datetime.now`, on the virtual clock."""

from __future__ import annotations

import copyreg
import ctypes
import datetime
import functools
import gc
import math
import queue
import sys
import threading
import time
import types
from collections.abc import Callable
from typing import Any

from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.patching.callers import kernel_for_caller
from fakecluster.sim.patching.undo import Patches

EPOCH_S = 1_767_225_600  # 2026-01-01 00:00 UTC: fixed, so that runs repeat
_UPTIME_S = 1000
_READ_COST_NS = 1000

_real_sleep = time.sleep


def wall_time_s(kernel: Kernel) -> float:
    return EPOCH_S + kernel.clock.now


def _read_ns(kernel: Kernel) -> int:
    if kernel.on_strand():
        kernel.clock.now_ns += _READ_COST_NS  # no two readings are equal
        kernel.poll()
    return kernel.clock.now_ns


def _clock(name: str) -> Callable[[], float]:
    real: Callable[[], float] = getattr(time, name)
    origin_ns = (EPOCH_S if name.startswith("time") else _UPTIME_S) * NS_PER_S
    in_ns = name.endswith("_ns")

    @functools.wraps(real)  # so that it pickles by name
    def read() -> float:
        kernel = kernel_for_caller()
        if kernel is None:
            return real()
        now_ns = origin_ns + _read_ns(kernel)
        return now_ns if in_ns else now_ns / NS_PER_S

    return read


def _defaulting_to_now(name: str, position: int, convert: Callable[[float], Any]) -> Any:
    """A function of `time` whose argument at `position` means "now" when it is left out."""
    real = getattr(time, name)

    @functools.wraps(real)
    def call(*args: Any) -> Any:
        if len(args) >= position and args[position:] in ((), (None,)):
            kernel = kernel_for_caller()
            if kernel is not None:
                return real(*args[:position], convert(wall_time_s(kernel)))
        return real(*args)

    return call


@functools.wraps(time.sleep)
def _sleep(seconds: float) -> None:
    __tracebackhide__ = True
    kernel = kernel_for_caller(to_wait=True)
    if kernel is None or not 0 <= seconds < math.inf:
        return _real_sleep(seconds)  # which also raises for a bad argument
    # Even sleep(0) takes a moment, or a loop around it would stop the clock.
    return kernel.sleep(max(seconds, 1e-4) if seconds == 0 else seconds)


_CLOCKS = [base + unit for base in ("time", "monotonic", "perf_counter") for unit in ("", "_ns")]
FAKES: dict[str, Any] = {
    "sleep": _sleep,
    **{name: _clock(name) for name in _CLOCKS},
    **{name: _defaulting_to_now(name, 0, float) for name in ("localtime", "gmtime", "ctime")},
    "asctime": _defaulting_to_now("asctime", 0, time.localtime),
    "strftime": _defaulting_to_now("strftime", 1, time.localtime),
}

_real_now = vars(datetime.datetime)["now"]
_real_utcnow = vars(datetime.datetime)["utcnow"]


def _now(cls: type[datetime.datetime], tz: datetime.tzinfo | None = None) -> Any:
    kernel = kernel_for_caller()
    if kernel is None:
        return _real_now(cls, tz)
    return cls.fromtimestamp(EPOCH_S + _read_ns(kernel) / NS_PER_S, tz)


def _utcnow(cls: type[datetime.datetime]) -> Any:
    kernel = kernel_for_caller()
    if kernel is None:
        return _real_now(cls, datetime.timezone.utc).replace(tzinfo=None)
    return cls.fromtimestamp(wall_time_s(kernel), datetime.timezone.utc).replace(tzinfo=None)


_now.__name__, _utcnow.__name__ = "now", "utcnow"


def _set_datetime_method(name: str, method: object) -> None:
    # The class is changed in place. A subclass would break isinstance, pickles and C extensions.
    gc.get_referents(vars(datetime.datetime))[0][name] = method
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime.datetime))


def _reduce_builtin(function: types.BuiltinFunctionType) -> Any:
    """Pickle refuses a closure's real `time.sleep` once the name means another object."""
    module = function.__self__
    if isinstance(module, types.ModuleType) and module.__name__ in ("time", "posix"):
        home = "time" if module is time else "os"
        return _attribute_of_module, (home, function.__name__)
    return function.__reduce__()


def _attribute_of_module(module: str, name: str) -> Any:
    return getattr(sys.modules[module], name)


def install(patches: Patches) -> None:
    for name, fake in FAKES.items():
        patches.attribute(time, name, fake)
    patches.attribute(threading, "_time", FAKES["monotonic"])
    patches.attribute(queue, "time", FAKES["monotonic"])
    patches.item(copyreg.dispatch_table, types.BuiltinFunctionType, _reduce_builtin)
    for name, fake, real in (("now", _now, _real_now), ("utcnow", _utcnow, _real_utcnow)):
        _set_datetime_method(name, classmethod(fake))
        patches.callback(_set_datetime_method, name, real)
