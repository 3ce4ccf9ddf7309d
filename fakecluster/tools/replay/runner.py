"""One scenario from the start of its cluster until that has scaled back down."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from fakecluster.analysis.summary import as_recorded
from fakecluster.record import events
from fakecluster.record.explanation import some_of
from fakecluster.record.run import RunRecord, StatusHistory
from fakecluster.record.serving import ServeRecord
from fakecluster.report.figures import format_duration
from fakecluster.sim.world.world import World
from fakecluster.spec.workload import Workload
from fakecluster.tools.replay.recorder import LeaseLog, Recorder
from fakecluster.tools.replay.scenario import Scenario, Script
from fakecluster.tools.replay.script import run_script
from fakecluster.tools.replay.traffic import TrafficRun
from fakecluster.tools.simulation import simulated_cluster, take_errors

if TYPE_CHECKING:
    from fakecluster.backends.simulated import SimulatedCluster
    from fakecluster.tools.replay.declared import DeclaredRun
    from fakecluster.tools.replay.player import Player
    from fakecluster.tools.replay.timed_faults import FaultSchedule
    from fakecluster.tools.replay.training import Gang

_SCALE_DOWN_PATIENCE_S = 3600  # beyond the boot time and the idle timeout


class Replay:
    """One run of a scenario. Keeping `ray status` doubles the cost of a tick, so is optional."""

    def __init__(self, scenario: Scenario, keep_statuses: bool = False) -> None:
        self._scenario = scenario
        self._keep_statuses = keep_statuses
        self._world: World | None = None
        self._jobs: Player | LeaseLog | None = None
        self._faults: FaultSchedule | None = None
        self._job_count: int | None = None
        self._notes: list[str] = []
        self._served: tuple[ServeRecord, ...] = ()
        self.gangs: dict[int, Gang] = {}
        self.decisions = 0  # the autoscaler's ticks that ran
        self.decision_cpu_s = 0.0

    def play(self) -> RunRecord:
        scenario = self._scenario
        with simulated_cluster(scenario.spec, scenario.seed, scenario.exact) as cluster:
            return self._record(cluster)

    def describe_progress(self) -> str:
        """Safe in any thread."""
        if self._world is None or self._jobs is None:
            return ""
        total = "" if self._job_count is None else f" of {self._job_count:,}"
        jobs = f"{self._jobs.finished_count:,}{total} jobs finished; "
        return (
            f"{format_duration(self._world.now)} of virtual time; "
            f"{jobs if self._job_count != 0 else ''}"
            f"{len(self._world.cloud.machines) - 1:,} workers"
        )

    def timing_notes(self) -> list[str]:
        if not self.decisions:
            return []
        each_ms = 1000 * self.decision_cpu_s / self.decisions
        return [
            f"The autoscaler made {self.decisions:,} decisions, in {each_ms:.2f} ms of CPU each."
        ]

    def _record(self, cluster: SimulatedCluster) -> RunRecord:
        from fakecluster.tools.replay.status_log import StatusLog

        scenario, world = self._scenario, cluster.world
        self._world, recorder = world, Recorder(world)
        statuses = StatusLog(cluster) if self._keep_statuses else None
        failure = self._do_work(cluster)
        if not world.stopped:
            # A script that has failed is gone, and its nodes are billed until they are too.
            if failure is None or isinstance(scenario.work, Script):
                first_event = len(cluster.events())
                if not self._scale_down(world):
                    self._notes.append(_why_still_up(cluster, first_event))
            if statuses:
                statuses.look()
        if scenario.spec.autoscaler and (autoscaler := cluster.session.autoscaler):
            self.decisions, self.decision_cpu_s = autoscaler.ticks, autoscaler.cpu_s
        swallowed = [
            f"{type(error).__name__}: {error}"
            for error in take_errors()
            if str(error) not in (failure or "")
        ]
        order = scenario.order + " (strict)" * scenario.strict
        assert self._jobs is not None
        return recorder.record(
            self._jobs.job_records(),
            order="" if isinstance(scenario.work, Script) else order,
            workload=scenario.work.name,
            cluster=scenario.cluster_name,
            serve=self._served,
            recorded=None if isinstance(scenario.work, Script) else as_recorded(scenario.work),
            statuses=statuses.history() if statuses else StatusHistory(),
            notes=(*dict.fromkeys(self._notes), *(self._faults.notes if self._faults else ())),
            failure="\n\n".join(filter(None, (failure, *swallowed))) or None,
        )

    def _do_work(self, cluster: SimulatedCluster) -> str | None:
        import ray

        from fakecluster.tools.replay.declared import DeclaredRun

        scenario = self._scenario
        if not isinstance(scenario.work, Script):
            self._notes += scenario.work.notes
            run = DeclaredRun(cluster, scenario.work, scenario.order, scenario.strict)
            self._jobs, self._faults = run.player, run.faults
            self.gangs = run.player.gangs
            self._job_count = len(run.player.graph.jobs)
            return self._serve(cluster, scenario.work, run) if scenario.work.traffic else run.play()
        self._jobs = LeaseLog(cluster.world)
        try:
            failure = run_script(scenario.work, self._notes.append)
        finally:
            ray.shutdown()
        if cluster.world.stopped:
            return (
                f"{scenario.work.name} started a cluster of its own. Let ray.init() join this one."
            )
        return failure

    def _serve(self, cluster: SimulatedCluster, work: Workload, jobs: DeclaredRun) -> str | None:
        traffic = TrafficRun(cluster, work, self._scenario.exact)
        try:
            failures = [traffic.bring_up()]
            if not any(failures):
                failures = [jobs.play(), traffic.finish()]
        finally:
            self._served = traffic.take_down()
        self._notes += traffic.notes
        return "\n\n".join(filter(None, failures)) or None

    def _scale_down(self, world: World) -> bool:
        """Wait until every pool is at its minimum. False if that does not happen."""
        kernel, spec = world.kernel, world.spec
        strand = kernel.current
        world.on_event.append(lambda _: kernel.wake(strand))
        patience_s = _SCALE_DOWN_PATIENCE_S + max(
            (
                pool.boot_s + max(pool.idle_timeout_s or 0, spec.idle_timeout_s)
                for pool in spec.pools
            ),
            default=0,
        )
        while True:
            may_yet_heal = self._faults is not None and self._faults.changes_to_come
            if kernel.wait(lambda: _is_at_minimum(world), "the scale-down", patience_s):
                kernel.settle()
                return True
            if not may_yet_heal:
                return False


def _why_still_up(cluster: SimulatedCluster, first_event: int) -> str:
    """`first_event` is the first after the work had ended."""
    later = Counter(event.kind for event in cluster.events()[first_event:])
    if later[events.LAUNCH_REQUESTED] > cluster.spec.worker_limit:
        why = "idle nodes are removed and replaced, again and again"
    else:
        causes = (cause.text for node in cluster.explain().nodes for cause in node.causes)
        why = some_of(list(dict.fromkeys(causes)))
    return (
        f"The cluster did not scale back down ({why}), and is billed until the run gave up "
        f"waiting, at {format_duration(cluster.world.now)}."
    )


def _is_at_minimum(world: World) -> bool:
    if world.spec.autoscaler is None:
        return True
    minimums = Counter({pool.name: pool.min_workers for pool in world.spec.pools})
    if len(world.cloud.machines) - 1 > minimums.total():
        return False
    return world.cloud.workers_by_pool() <= minimums
