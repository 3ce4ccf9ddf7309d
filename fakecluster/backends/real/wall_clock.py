"""A real cluster's wall clock, its events, and the work that it does in the background."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from fakecluster.errors import WaitTimeout
from fakecluster.record.events import Event

_POLL_S = 0.02


class Stopped(Exception):
    """Ends background work whose cluster or machine has gone."""


class Timeline:
    def __init__(self, report: Callable[[Exception], None]) -> None:
        self.report = report
        self.events: list[Event] = []
        self.stopped = threading.Event()
        self._started_at: float | None = None
        self._lock = threading.RLock()
        self._timers: list[threading.Timer] = []

    def start_clock(self) -> None:
        """Count time from now. Events from while the head was starting keep the time 0."""
        self._started_at = time.monotonic()

    @property
    def now(self) -> float:
        return 0 if self._started_at is None else time.monotonic() - self._started_at

    def record(self, kind: str, pool: str = "", node: str = "", detail: str = "") -> None:
        with self._lock:
            self.events.append(Event(self.now, kind, pool, node, detail))

    def after(self, delay_s: float, action: Callable[[], object]) -> threading.Timer:
        """Run `action` in a thread of its own, unless the cluster stops first."""

        def run() -> None:
            try:
                action()
            except Exception as error:
                if not isinstance(error, Stopped) and not self.stopped.is_set():
                    self.report(error)

        timer = threading.Timer(min(delay_s, threading.TIMEOUT_MAX), run)
        timer.daemon = True
        with self._lock:
            if not self.stopped.is_set():
                self._timers = [*filter(threading.Timer.is_alive, self._timers), timer]
                timer.start()
        return timer

    def wait_until(self, condition: Callable[[], object], what: str, timeout_s: float = 90) -> None:
        deadline = time.monotonic() + timeout_s
        while not condition():
            if self.stopped.wait(_POLL_S):
                raise Stopped
            if time.monotonic() > deadline:
                raise WaitTimeout(f"Real Ray: waited {timeout_s:g}s for {what}.")

    def stop(self) -> None:
        """Call off what is not due, and wait for what has begun."""
        with self._lock:
            self.stopped.set()
        for timer in self._timers:
            timer.cancel()
        for timer in self._timers:
            timer.join()
