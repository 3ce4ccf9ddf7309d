"""The `time` module and `datetime.now`, on the virtual clock."""

from __future__ import annotations

import contextlib
import copyreg
import ctypes
import datetime
import functools
import gc
import importlib
import itertools
import math
import sys
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

from fakecluster.real_time import real
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.kernel.strand import Released
from fakecluster.sim.patching.callers import has_virtual_clock, kernel_for_caller
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches

EPOCH_S = 1_767_225_600  # 2026-01-01 00:00 UTC: fixed, so that runs repeat
UPTIME_S = 1000
_READ_COST_NS = 1000
_FINALIZER_DEPTH = 8  # a look at the whole stack would slow every reading
_imports_under_way = vars(importlib)["_bootstrap"]._module_locks

PATCHES = PatchTable()
frames.take_after_caller(__name__)
# Where the driver is, if time-machine has taken it somewhere. Workers stay in the present.
travelled_ns: Callable[[], int | None] = lambda: None  # noqa: E731


def wall_time_s(kernel: Kernel) -> float:
    return EPOCH_S + kernel.clock.now


def _read_ns(kernel: Kernel) -> int:
    if kernel.on_strand() and kernel.current.owner is not kernel.background_owner:
        if kernel.clock.follows_real_time and not _is_rays_reading():
            kernel.clock.catch_up()
        is_free = kernel.current.reads_for_free or _is_finalizing()
        if not (is_free or (_imports_under_way and _is_library_loading())):
            kernel.clock.now_ns += _READ_COST_NS  # no two readings are equal
        kernel.poll()
    return kernel.clock.now_ns


def _is_finalizing() -> bool:
    """When an object is freed depends on the garbage collector, so that must take no time."""
    nearest = itertools.islice(frames.stack(frames.caller(2)), _FINALIZER_DEPTH)
    return "__del__" in [frame.f_code.co_name for frame in nearest]


def _is_library_loading() -> bool:
    """A library is imported in only the first test that needs it, so that must take no time."""
    stack = list(frames.stack(frames.caller(1)))
    inner = list(itertools.takewhile(lambda frame: not frames.is_import(frame), stack))
    return len(inner) < len(stack) and not any(map(frames.is_users, inner))


def _is_rays_reading() -> bool:
    """Whether Ray reads the clock, as it does on its way to starting a cluster."""
    return any(frames.module_of(f).startswith("ray.") for f in frames.stack(frames.caller(1)))


def _wall_ns(kernel: Kernel) -> int:
    now_ns = EPOCH_S * NS_PER_S + _read_ns(kernel)
    return travelled_ns() or now_ns


def _clock(name: str) -> Callable[[], float]:
    read_real: Callable[[], float] = getattr(real, name)
    is_wall, in_ns = name.startswith("time"), name.endswith("_ns")

    @functools.wraps(read_real)
    def read() -> float:
        kernel = kernel_for_caller(judge=has_virtual_clock)
        if kernel is None:
            return read_real()
        now_ns = _wall_ns(kernel) if is_wall else UPTIME_S * NS_PER_S + _read_ns(kernel)
        return now_ns if in_ns else now_ns / NS_PER_S

    return _Builtin(read)


def _defaulting_to_now(name: str, position: int, convert: Callable[[float], Any]) -> Any:
    """A function of `time` whose argument at `position` means "now" when it is left out."""
    function = getattr(real, name)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if len(args) >= position and args[position:] in ((), (None,)):
            kernel = kernel_for_caller(judge=has_virtual_clock)
            if kernel is not None:
                now_s = (travelled_ns() or 0) / NS_PER_S or wall_time_s(kernel)
                return function(*args[:position], convert(now_s))
        return function(*args)

    return _Builtin(call)


@functools.wraps(real.sleep)
def _sleep(seconds: float) -> None:
    __tracebackhide__ = True
    kernel = kernel_for_caller(to_wait=True, judge=has_virtual_clock)
    if kernel is not None and 0 <= seconds < math.inf:
        until_s = kernel.clock.now + seconds
        try:
            # Even sleep(0) takes a moment, or a loop around it would stop the clock.
            return kernel.sleep(seconds or 1e-4)
        except Released:
            seconds = max(0, until_s - kernel.clock.now)
    real.sleep(seconds)  # which also raises for a bad argument
    return None


class _Builtin(staticmethod):  # type: ignore[type-arg]
    """As Python's own, it does not become a method when a class holds it."""

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self

    def __reduce__(self) -> Any:
        return _attribute_of_module, ("time", self.__func__.__name__)


_CLOCKS = [base + unit for base in ("time", "monotonic", "perf_counter") for unit in ("", "_ns")]
FAKES: dict[str, Any] = {
    "sleep": _Builtin(_sleep),
    **{name: _clock(name) for name in _CLOCKS},
    **{name: _defaulting_to_now(name, 0, float) for name in ("localtime", "gmtime", "ctime")},
    "asctime": _defaulting_to_now("asctime", 0, real.localtime),
    "strftime": _defaulting_to_now("strftime", 1, real.localtime),
}

_real_now = vars(real.datetime)["now"]
_real_utcnow = vars(real.datetime)["utcnow"]


def _now(cls: type[datetime.datetime], tz: datetime.tzinfo | None = None) -> Any:
    kernel = kernel_for_caller(judge=has_virtual_clock)
    if kernel is None:
        return _real_now(cls, tz)
    return cls.fromtimestamp(_wall_ns(kernel) / NS_PER_S, tz)


def _utcnow(cls: type[datetime.datetime]) -> Any:
    kernel = kernel_for_caller(judge=has_virtual_clock)
    if kernel is None:
        return _real_now(cls, datetime.timezone.utc).replace(tzinfo=None)
    return cls.fromtimestamp(_wall_ns(kernel) / NS_PER_S, datetime.timezone.utc).replace(
        tzinfo=None
    )


_now.__name__, _utcnow.__name__ = "now", "utcnow"


def _set_datetime_method(name: str, method: object) -> None:
    # The class is changed in place. A subclass would break isinstance, pickles and C extensions.
    gc.get_referents(vars(real.datetime))[0][name] = method
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(real.datetime))


def _reduce_builtin(function: types.BuiltinFunctionType) -> Any:
    """Pickle refuses a closure's real `time.sleep` once the name means another object."""
    module = function.__self__
    if isinstance(module, types.ModuleType) and module.__name__ in ("time", "posix"):
        home = "time" if module is time else "os"
        return _attribute_of_module, (home, function.__name__)
    return function.__reduce__()


def _attribute_of_module(module: str, name: str) -> Any:
    return getattr(sys.modules[module], name)


def _put_in_place(is_virtual: bool) -> None:
    """A test's own patch stays, whether it is made before ours or outlasts it."""
    for name, fake in FAKES.items():
        pair = (getattr(real, name), fake)
        if getattr(time, name) in pair:
            setattr(time, name, pair[is_virtual])
    for name, pair in (("now", (_real_now, _now)), ("utcnow", (_real_utcnow, _utcnow))):
        _set_datetime_method(name, classmethod(pair[1]) if is_virtual else pair[0])


@contextlib.contextmanager
def real_clock() -> Iterator[None]:
    _put_in_place(is_virtual=False)
    try:
        yield
    finally:
        _put_in_place(is_virtual=True)


@PATCHES.on_import("time")
def _make_virtual(*, patches: Patches) -> None:
    """The functions in FAKES, and `datetime.now` and `utcnow`, read the virtual clock."""
    patches.callback(_put_in_place, is_virtual=False)
    _put_in_place(is_virtual=True)
    patches.item(copyreg.dispatch_table, types.BuiltinFunctionType, _reduce_builtin)
