"""The clock, ids and logs that Ray's autoscaler has while it is simulated."""

from __future__ import annotations

import importlib
import itertools
import logging
import sys
import time
import types
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from fakecluster.rayside.autoscaler.validation import validate_config
from fakecluster.real_time import real
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.patching.clocks import EPOCH_S, FAKES
from fakecluster.sim.patching.undo import MissingTargets, Patches, require

Fakes = dict[str, Any]  # by the "module:name" that each replaces in all of Ray's autoscaler
GET_PROVIDER = "ray.autoscaler._private.providers:_get_node_provider"
frames.take_after_caller(__name__)  # the autoscaler's threads sleep through its clock


class TickDone(BaseException):
    """Raised by the autoscaler's sleep, to leave Ray's endless loop."""


class TickClock:
    """The `time` module as the autoscaler sees it. Time stands still during a tick."""

    def __init__(self, clock_ns: Callable[[], int]) -> None:
        self._clock_ns = clock_ns
        self._tick_ns = self._readings = 0
        self.ticking = False

    def begin_tick(self, clock_ns: int) -> None:
        if clock_ns != self._tick_ns:
            self._readings = 0
        self._tick_ns = clock_ns
        self.ticking = True

    def _now_ns(self) -> int:
        return EPOCH_S * NS_PER_S + (self._tick_ns if self.ticking else self._clock_ns())

    def time(self) -> float:
        return self._now_ns() / NS_PER_S

    monotonic = time

    def time_ns(self) -> int:
        self._readings += self.ticking  # v2 sorts an instance's history by these stamps
        return self._now_ns() + self._readings

    def sleep(self, seconds: float) -> None:
        if self.ticking:
            raise TickDone
        time.sleep(seconds)

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)


class _ExceptionCollector(logging.Handler):
    """Collects the exceptions that both autoscalers log before they carry on."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        super().__init__(logging.ERROR)
        self._on_error = on_error

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and isinstance(error := record.exc_info[1], Exception):
            self._on_error(error)


def autoscaler_modules() -> Iterator[types.ModuleType]:
    for name, module in list(sys.modules.items()):
        if name.startswith("ray.autoscaler."):
            yield module


def replace_constant(patches: Patches, home: types.ModuleType, name: str, value: object) -> None:
    """Replace a constant at its home, and in the autoscaler's modules that have imported it."""
    require(home, name)
    for module in autoscaler_modules():
        if name in vars(module):
            patches.attribute(module, name, value)


def _target(path: str) -> Any:
    module, _, name = path.partition(":")
    try:
        return require(importlib.import_module(module), name)
    except ModuleNotFoundError:
        raise MissingTargets(f"{module}.{name}") from None


def install(
    patches: Patches, clock: TickClock, other_fakes: Fakes, on_error: Callable[[Exception], None]
) -> None:
    serials = itertools.count(1)
    ids = types.SimpleNamespace(**{**vars(uuid), "uuid4": lambda: uuid.UUID(int=next(serials))})
    fakes = {"ray.autoscaler._private.util:validate_config": validate_config, **other_fakes}
    pairs = [(time, clock), (uuid, ids), (uuid.uuid4, ids.uuid4)]
    pairs += [(_target(path), fake) for path, fake in fakes.items()]
    for name in ("time", "monotonic", "time_ns", "sleep"):  # from time import ...
        pairs += [(f, getattr(clock, name)) for f in (FAKES[name], getattr(real, name))]
    # By value and not by name, so that it does not matter how a module imports each.
    fake_for = {id(real): fake for real, fake in pairs}
    for module in autoscaler_modules():
        namespace = vars(module)
        for name in [name for name, value in namespace.items() if id(value) in fake_for]:
            patches.attribute(module, name, fake_for[id(namespace[name])])
    log = logging.getLogger("ray.autoscaler")
    patches.attribute(log, "handlers", [_ExceptionCollector(on_error)])
    patches.attribute(log, "propagate", False)
    patches.callback(log.setLevel, log.level)
    log.setLevel(logging.ERROR)
