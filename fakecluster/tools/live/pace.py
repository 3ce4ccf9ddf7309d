"""Keeps a virtual clock in step with the real one."""

from __future__ import annotations

from time import monotonic

from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.kernel.kernel import Kernel

_LONGEST_SPELL_S = 0.2  # of real time, between two chances to answer a request


class Pace:
    """Runs a cluster at a multiple of real time, or slower: it never hurries to catch up."""

    def __init__(self, kernel: Kernel, speed: float) -> None:
        self._kernel, self._speed = kernel, speed
        self._last_s = monotonic()

    def keep_up(self) -> None:
        """Run the cluster for as long as is due since the last call."""
        started_s, kernel, clock = monotonic(), self._kernel, self._kernel.clock
        end_ns = clock.now_ns + round((started_s - self._last_s) * self._speed * NS_PER_S)
        self._last_s = started_s
        kernel.settle()
        while clock.now_ns < end_ns and monotonic() - started_s < _LONGEST_SPELL_S:
            # A quiet stretch is one step, and a busy one a step for each virtual second.
            quiet_ns = max(clock.next_due_ns() or end_ns, clock.now_ns + NS_PER_S)
            kernel.sleep((min(end_ns, quiet_ns) - clock.now_ns) / NS_PER_S)
            kernel.settle()
