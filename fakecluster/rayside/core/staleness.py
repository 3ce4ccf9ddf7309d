"""What the GCS tells the autoscaler while its reports lag."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Set

from fakecluster.rayside import versions
from fakecluster.rayside.core.reports import Report, Reporter
from fakecluster.sim.kernel.clock import to_ns
from fakecluster.sim.world.world import World
from fakecluster.spec.faults import StaleReports

_DEMAND_FIELDS = ("pending_resource_requests", "pending_gang_resource_requests")


class LaggingReports:
    """While a StaleReports fault is in force, it keeps a report of every change."""

    def __init__(self, world: World, reporter: Reporter) -> None:
        self._world = world
        self._reporter = reporter
        self._history: deque[tuple[int, Report]] = deque()
        world.on_settled.append(self._remember)

    @property
    def lag_ns(self) -> int:
        return max((to_ns(f.lag_s) for f in self._world.faults.of(StaleReports)), default=0)

    @property
    def catches_up_ns(self) -> int:
        """When the latest change will have been reported."""
        return self._history[-1][0] + self.lag_ns if self._history else 0

    def report(self, without_dead: Set[str] = frozenset()) -> Report:
        """`without_dead` are ids of nodes to leave out. None are asked for during a fault."""
        if not self._history:
            return self._reporter.report(without_dead)
        seen_ns = self._world.kernel.clock.reached_ns - self.lag_ns
        while len(self._history) > 1 and self._history[1][0] <= seen_ns:
            self._history.popleft()
        taken_ns, old = self._history[0]
        if all(fault.demand_only for fault in self._world.faults.of(StaleReports)):
            state = self._reporter.report().state
            for name in _DEMAND_FIELDS:
                state.ClearField(name)
                getattr(state, name).extend(getattr(old.state, name))
            versions.set_pending_groups(state, old.pending_groups)
        else:
            state = copy.deepcopy(old.state)
            for node in state.node_states:
                if node.idle_duration_ms:
                    node.idle_duration_ms += max(0, seen_ns - taken_ns) // 10**6
        return Report(state, old.pending_groups)

    def _remember(self) -> None:
        if self._world.faults and self._world.faults.of(StaleReports):
            self._history.append((self._world.kernel.clock.reached_ns, self._reporter.report()))
        else:
            self._history.clear()
