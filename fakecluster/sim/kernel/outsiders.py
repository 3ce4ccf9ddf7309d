"""Real threads that simulated code has started, such as a server's or a process pool's.

They need real time, which a jump of the clock does not give them.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from time import monotonic as real_now_s
from time import sleep as real_sleep

PATIENCE_S = 5.0
_IDLE_PATIENCE_S = 0.2  # unless a process pool has work, they may well have nothing to say


class Outsiders:
    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._wasted_s = 0.0

    def add(self, thread: threading.Thread) -> None:
        self._threads.append(thread)
        self._wasted_s = 0

    def wait(self, happened: Callable[[], object], timeout_s: float) -> bool:
        """Give them real time to make something happen. False at once if none is alive."""
        deadline_s = real_now_s() + timeout_s
        while self._threads:
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            if happened():
                return True
            if real_now_s() >= deadline_s:
                break
            real_sleep(0.001)
        return False

    def make_up_for(self, timeout_s: float, happened: Callable[[], object]) -> bool:
        """After a virtual timeout. Patience runs out, so that a loop of timeouts stays quick."""
        has_work = any(getattr(thread, "pending_work_items", None) for thread in self._threads)
        patience_s = PATIENCE_S if has_work else _IDLE_PATIENCE_S
        allowed_s = max(0, min(timeout_s, patience_s - self._wasted_s))
        helped = self.wait(happened, allowed_s)
        self._wasted_s = 0 if helped else self._wasted_s + allowed_s
        return helped
