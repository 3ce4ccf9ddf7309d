"""Ends a run as soon as it is certain to miss an expectation."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence

from fakecluster.analysis.expectations import Expectation
from fakecluster.sim.world.world import World
from fakecluster.spec.workload import Workload
from fakecluster.tools.replay.player import Player
from fakecluster.tools.replay.request_meter import RequestMeter

# The shares of the workload's length at which to look. A run that gets past them has come close,
# and its figures are worth the rest of it.
_LOOKS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
_MAKESPAN_PATIENCE = 1.25  # likewise


class AlreadyUnmet(BaseException):
    """Ends the run. `excess` estimates how far the whole run would miss: see Expectation.excess."""

    def __init__(self, excess: float) -> None:
        self.excess = excess


class EarlyStop:
    """Looks now and then at the bounds on makespan, wait and latency."""

    def __init__(
        self, world: World, work: Workload, player: Player, meters: Mapping[str, RequestMeter]
    ) -> None:
        self._world, self._work, self._player, self._meters = world, work, player, meters

    def watch(self, expectations: Sequence[Expectation]) -> None:
        work, after = self._work, self._world.kernel.clock.after
        bounds = [each for each in expectations if each.comparison in ("<", "<=")]
        ends_s = [each.arrivals.until_s for each in work.traffic if each.arrivals]
        length_s = max((*ends_s, *(job.at_s for job in work.jobs)), default=0)
        for share in _LOOKS if length_s and bounds else ():
            after(share * length_s, lambda: self._look(bounds), background=True)
        if limits_s := [each.limit for each in bounds if each.path == ("makespan_s",)]:
            after(_MAKESPAN_PATIENCE * min(limits_s), self._stop_if_unfinished, background=True)

    def _look(self, bounds: Sequence[Expectation]) -> None:
        waits_s = [job.wait_s for job in self._player.job_records() if job.attempts]
        jobs = len(self._player.graph.jobs)
        for bound in bounds:
            if bound.percent:
                late, seen, most = self._counts(bound, waits_s)
                if late > bound.allowed_misses(most):
                    return self._stop(late / (bound.allowed_misses(seen) + 0.5) - 1)
            elif bound.path == ("mean_wait_s",) and sum(waits_s) > bound.limit * jobs > 0:
                return self._stop(statistics.fmean(waits_s) / bound.limit - 1)
        return None

    def _counts(self, bound: Expectation, waits_s: Sequence[float]) -> tuple[int, int, int]:
        """How many were late, of how many so far, and how many there can be in all."""
        if bound.path[0] != "serve":
            return bound.misses(waits_s), len(waits_s), len(self._player.graph.jobs)
        meter = self._meters[bound.path[1]]
        traffic = next(each for each in self._work.traffic if each.deployment == bound.path[1])
        if traffic.arrivals is None or meter.is_called:
            return 0, 0, 0
        expected = traffic.arrivals.expected * traffic.scale
        most = math.ceil(expected + 8 * math.sqrt(expected) + 8)  # no seed draws so many
        return bound.misses(meter.latencies_s()), meter.answered, most

    def _stop_if_unfinished(self) -> None:
        player = self._player
        if not player.is_idle:
            done = max(player.finished_count, 1) / len(player.graph.jobs)
            self._stop(_MAKESPAN_PATIENCE / done - 1)

    def _stop(self, excess: float) -> None:
        kernel = self._world.kernel
        kernel.throw(kernel.main, AlreadyUnmet(excess))
