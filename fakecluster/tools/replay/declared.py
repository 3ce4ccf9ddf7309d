"""A declared workload on a running simulated cluster: its jobs, its faults and its failures."""

from __future__ import annotations

from collections.abc import Sequence

from fakecluster.backends.simulated import SimulatedCluster
from fakecluster.errors import Deadlock
from fakecluster.formats.values import quoted
from fakecluster.sim.world.leases import Lease
from fakecluster.sim.world.resources import to_floats
from fakecluster.spec.workload import Workload
from fakecluster.tools.replay.player import Player
from fakecluster.tools.replay.timed_faults import FaultSchedule

_MAX_NAMES = 5
_MEMORY_HINT = "Add memory to a pool's resources, or pass --ignore-memory."


class DeclaredRun:
    """A workload on a cluster. `start` only sets it going; `play` also waits for its end."""

    def __init__(
        self,
        cluster: SimulatedCluster,
        workload: Workload,
        order: str = "fifo",
        strict: bool = False,
    ) -> None:
        self._cluster, self._workload = cluster, workload
        self.player = Player(cluster.world, workload, order, strict)
        self.faults = FaultSchedule(cluster.world, cluster.session.injector)

    def start(self) -> None:
        """The workload's times count from now. Its jobs run whenever the clock moves."""
        self.faults.start(self._workload)
        self.player.start()

    def play(self) -> str | None:
        """Run until no job can go on. Returns why some did not finish, if any did not."""
        kernel, player = self._cluster.kernel, self.player
        if oversized := self._oversized_jobs():
            explanation = self._explain(oversized[0])
            return (
                f"Not enough resources in any pool for {self._named(oversized)}.\n\n{explanation}"
            )
        strand = kernel.current
        player.on_idle = lambda: kernel.wake(strand)
        self.start()
        reasons = []
        try:
            kernel.wait(lambda: player.is_idle, "the workload's jobs")
        except Deadlock:
            reasons.append(self._why_stuck(player.waiting_jobs()))
        finally:
            stuck = len(player.waiting_jobs())
            player.stop()
        for reason in dict.fromkeys(player.failures.values()):
            failed = [job for job, why in player.failures.items() if why == reason]
            reasons.append(f"Failed: {self._named(failed)}. {reason}")
        if blocked := len(player.graph.jobs) - player.finished_count - len(player.failures) - stuck:
            reasons.append(f"Jobs that never started because they need those: {blocked:,}.")
        return "\n\n".join(reasons) or None

    def _oversized_jobs(self) -> list[int]:
        """Those that no node could ever hold. What only a run can tell is left to the run."""
        spec, requests = self._cluster.world.spec, self.player.requests
        pools = (spec.head, *spec.pools)
        too_large = {x for x in set(requests) if not spec.could_hold(to_floats(x.need), pools)}
        return [job for job, request in enumerate(requests) if request in too_large]

    def _explain(self, job: int) -> str:
        """What the cluster says while this job alone waits."""
        scheduler = self._cluster.world.scheduler
        name, request = self.player.graph.jobs[job].name, self.player.requests[job]
        lease = Lease(name, request, manual=True)
        scheduler.request(lease)
        try:
            return self._cluster.describe()
        finally:
            scheduler.release(lease)

    def _why_stuck(self, jobs: list[int]) -> str:
        records = self.player.job_records()
        fresh = [job for job in jobs if not records[job].attempts]
        lost = [job for job in jobs if records[job].attempts]
        parts = [f"Can never start: {self._named(fresh)}."] if fresh or not lost else []
        if lost:
            parts.append(f"Started, lost its node, and cannot start again: {self._named(lost)}.")
        parts.append(self._cluster.describe())
        asks_for_memory = any(self.player.graph.jobs[job].memory_bytes for job in jobs)
        pools = self._cluster.spec.pools
        if asks_for_memory and not any("memory" in pool.ray_resources for pool in pools):
            parts.append(_MEMORY_HINT)
        return "\n\n".join(parts)

    def _named(self, jobs: Sequence[int]) -> str:
        names = ", ".join(quoted(self.player.graph.jobs[job].name) for job in jobs[:_MAX_NAMES])
        more = f" and {len(jobs) - _MAX_NAMES:,} more" if len(jobs) > _MAX_NAMES else ""
        return f"{'job' if len(jobs) == 1 else 'jobs'} {names}{more}"
