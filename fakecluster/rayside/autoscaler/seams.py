"""The clock, ids, thread pools and logs that Ray's autoscaler has while it is simulated."""

from __future__ import annotations

import itertools
import logging
import sys
import time
import types
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from fakecluster.rayside.autoscaler.validation import validate_config
from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.patching.clocks import EPOCH_S
from fakecluster.sim.patching.undo import Patches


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


class DeferredPool:
    """Stands in for every thread pool: its jobs run in order when the tick has ended."""

    def __init__(self) -> None:
        self._jobs: deque[tuple[Future[Any], Callable[[], Any]]] = deque()

    def submit(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.append((future, lambda: function(*args, **kwargs)))
        return future

    def run_jobs(self, on_error: Callable[[Exception], None]) -> None:
        while self._jobs:
            future, job = self._jobs.popleft()
            try:
                future.set_result(job())
            except Exception as error:  # a real pool would hide it in the future
                on_error(error)


class _ExceptionCollector(logging.Handler):
    """Both autoscalers log an exception and carry on."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        super().__init__(logging.ERROR)
        self._on_error = on_error

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and isinstance(error := record.exc_info[1], Exception):
            self._on_error(error)


def autoscaler_modules() -> Iterator[types.ModuleType]:
    for name, module in list(sys.modules.items()):
        if name.startswith("ray.autoscaler.") and name != "ray.autoscaler._private.providers":
            yield module


def install(
    patches: Patches,
    clock: TickClock,
    pool: DeferredPool,
    other_fakes: Mapping[str, Any],
    on_error: Callable[[Exception], None],
) -> None:
    serials = itertools.count(1)
    fakes = {
        "time": clock,
        "ThreadPoolExecutor": lambda *_, **__: pool,
        "uuid": types.SimpleNamespace(uuid4=lambda: uuid.UUID(int=next(serials))),
        "validate_config": validate_config,
        **other_fakes,
    }
    for module in autoscaler_modules():
        for name in fakes.keys() & vars(module).keys():
            patches.attribute(module, name, fakes[name])
    log = logging.getLogger("ray.autoscaler")
    patches.attribute(log, "handlers", [_ExceptionCollector(on_error)])
    patches.attribute(log, "propagate", False)
    patches.callback(log.setLevel, log.level)
    log.setLevel(logging.ERROR)
