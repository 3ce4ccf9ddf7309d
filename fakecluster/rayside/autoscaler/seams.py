"""The clock, ids and logs that Ray's autoscaler has while it is simulated."""

from __future__ import annotations

import itertools
import logging
import time
import types
import uuid
from collections.abc import Callable
from typing import Any

from fakecluster.real_time import real
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.patching import copies
from fakecluster.sim.patching.clocks import EPOCH_S, FAKES
from fakecluster.sim.patching.table import Pairs
from fakecluster.sim.patching.undo import Patches

PACKAGE = "ray.autoscaler"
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


def install(
    patches: Patches, clock: TickClock, declared: Pairs, on_error: Callable[[Exception], None]
) -> None:
    """Rebind the autoscaler's copies of the clock, of `uuid`, and of the `declared` targets."""
    serials = itertools.count(1)
    ids = types.SimpleNamespace(**{**vars(uuid), "uuid4": lambda: uuid.UUID(int=next(serials))})
    pairs = [*declared, (time, clock), (uuid, ids), (uuid.uuid4, ids.uuid4)]
    for name in ("time", "monotonic", "time_ns", "sleep"):  # from time import ...
        pairs += [(f, getattr(clock, name)) for f in (FAKES[name], getattr(real, name))]
    copies.rebind_in(PACKAGE, pairs, patches)
    log = logging.getLogger(PACKAGE)
    patches.attribute(log, "handlers", [_ExceptionCollector(on_error)])
    patches.attribute(log, "propagate", False)
    patches.callback(log.setLevel, log.level)
    log.setLevel(logging.ERROR)
