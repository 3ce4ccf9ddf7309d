"""One scenario from the start of its cluster until that has scaled back down."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import TYPE_CHECKING

from fakecluster.analysis.summary import as_recorded
from fakecluster.backends.active import on_simulated_start, open_backend
from fakecluster.record.explanation import some_of
from fakecluster.record.run import RunRecord, ServeRecord, StatusHistory
from fakecluster.report.figures import format_duration
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.recording.recorder import LeaseLog, Recorder
from fakecluster.sim.world.rest import Ending, run_until_rest
from fakecluster.sim.world.world import World
from fakecluster.spec.workload import Workload
from fakecluster.tools.replay import assumptions
from fakecluster.tools.replay.ray_job import RayJobRun
from fakecluster.tools.replay.scenario import Scenario, Script
from fakecluster.tools.replay.script import run_script
from fakecluster.tools.replay.script_init import OwnCluster, as_named
from fakecluster.tools.replay.traffic import TrafficRun
from fakecluster.tools.simulation import running_cluster, simulated_cluster, take_errors

if TYPE_CHECKING:
    from fakecluster.backends.simulated import SimulatedCluster
    from fakecluster.tools.replay.declared import DeclaredRun
    from fakecluster.tools.replay.gang import Gang
    from fakecluster.tools.replay.metrics_log import MetricsLog
    from fakecluster.tools.replay.player import Player
    from fakecluster.tools.replay.timed_faults import FaultSchedule

_SCALE_DOWN_PATIENCE_S = 3600  # beyond the boot time and the idle timeout


class Replay:
    """One run of a scenario. Keeping `ray status` doubles the cost of a tick, so is optional."""

    def __init__(
        self, scenario: Scenario, keep_statuses: bool = False, metrics: MetricsLog | None = None
    ) -> None:
        self._scenario, self._exact = scenario, scenario.settings.get("exact", False)
        self._work = scenario.work
        self._keep_statuses = keep_statuses
        self._metrics = metrics
        self._world: World | None = None
        self._jobs: Player | LeaseLog | None = None
        self._faults: FaultSchedule | None = None
        self._job_count: int | None = None
        self._notes: list[str] = []
        self._served: tuple[ServeRecord, ...] = ()
        self.gangs: dict[int, Gang] = {}
        self.used_given_cluster = True  # False if a script only ran on clusters of its own
        self.decisions = 0  # the autoscaler's ticks that ran
        self.decision_cpu_s = 0.0

    def play(self) -> RunRecord:
        scenario = self._scenario
        with simulated_cluster(scenario.spec, scenario.seed, self._exact) as cluster:
            if self._metrics:
                self._metrics.watch(cluster)
            if isinstance(self._work, Script):
                record = self._play_script(cluster, self._work)
            else:
                record = self._play_jobs(cluster, self._work)
            if self._metrics:
                self._metrics.finish()
            return self._completed(record)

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

    def _completed(self, record: RunRecord) -> RunRecord:
        swallowed = [
            f"{type(error).__name__}: {error}"
            for error in take_errors()
            if str(error) not in (record.failure or "")
        ]
        ran = {machine.pool for machine in record.machines}
        quotes = (quote for pool, quote in self._scenario.prices.items() if pool in ran)
        self._notes += (quote.note for quote in quotes if quote.note)
        return dataclasses.replace(
            record,
            assumptions=assumptions.of_run(self._scenario, record),
            workload=self._work.name,
            cluster=self._scenario.cluster_name if self.used_given_cluster else "its own cluster",
            notes=(*dict.fromkeys(self._notes), *(self._faults.notes if self._faults else ())),
            failure="\n\n".join(filter(None, (record.failure, *swallowed))) or None,
        )

    def _play_jobs(self, cluster: SimulatedCluster, work: Workload) -> RunRecord:
        from fakecluster.tools.replay.declared import DeclaredRun
        from fakecluster.tools.replay.early_stop import EarlyStop
        from fakecluster.tools.replay.status_log import StatusLog

        scenario = self._scenario
        self._world, recorder = cluster.world, Recorder(cluster.world)
        statuses = StatusLog(cluster) if self._keep_statuses else None
        self._notes += work.notes
        strict = scenario.settings.get("strict", False)
        run = DeclaredRun(cluster, work, scenario.order, strict)
        self._jobs, self._faults = run.player, run.faults
        self.gangs = run.player.gangs
        self._job_count = len(run.player.graph.jobs)
        job = RayJobRun(cluster)
        traffic = TrafficRun(cluster, work, self._exact) if work.traffic else None
        meters = traffic.meters if traffic else {}
        EarlyStop(cluster.world, work, run.player, meters).watch(scenario.stops_unless)
        failure = job.play(lambda: self._serve(traffic, run) if traffic else run.play())
        if failure is None or job.deletions:
            self._wind_down(cluster, job)
        if statuses:
            statuses.look()
        self._count_decisions(cluster)
        run.faults.record_missed()
        return recorder.record(
            run.player.job_records(),
            order=scenario.order + " (strict)" * strict,
            workload=work.name,
            cluster=scenario.cluster_name,
            serve=self._served,
            recorded=as_recorded(work),
            statuses=statuses.history() if statuses else StatusHistory(),
            failure=failure,
        )

    def _play_script(self, given: SimulatedCluster, script: Script) -> RunRecord:
        import ray

        from fakecluster.tools.replay.script_log import ClusterLog, joined

        scenario, logs = self._scenario, list[ClusterLog]()

        def watch(world: World) -> None:
            logs.append(ClusterLog(running_cluster(), self._keep_statuses))
            self._world, self._jobs = world, logs[-1].jobs
            if self._metrics:
                self._metrics.watch(logs[-1].cluster)

        watch(given.world)
        own = OwnCluster(given, scenario.spec, scenario.keeps_pools)
        obey = own.obey if scenario.is_default else as_named(scenario.spec)
        job = RayJobRun(given)
        with Patches() as patches:
            if scenario.is_default:
                patches.attribute(open_backend(), "seed", scenario.seed)
                on_simulated_start.append(watch)
                patches.callback(on_simulated_start.remove, watch)
            patches.callback(ray.shutdown)
            failure = job.play(lambda: run_script(script, given.kernel, obey))
        last = logs[-1].cluster
        if given.world.stopped and not scenario.is_default:
            failure = f"{script.name} started a cluster of its own. Let ray.init() join this one."
        elif not (last.world.stopped or (scenario.is_default and _has_work_left(last))):
            self._wind_down(last, job)  # even a failed script is billed until its nodes go
        for log in logs:
            self._count_decisions(log.cluster)
        record = dataclasses.replace(joined(logs), failure=failure)
        self.used_given_cluster = any(log.uses(given.spec) for log in logs) or last is given
        self._notes += own.notes
        return record

    def _count_decisions(self, cluster: SimulatedCluster) -> None:
        if cluster.spec.autoscaler and (autoscaler := cluster.session.autoscaler):
            self.decisions += autoscaler.ticks
            self.decision_cpu_s += autoscaler.cpu_s

    def _wind_down(self, cluster: SimulatedCluster, job: RayJobRun) -> None:
        """Wait until every pool is at its minimum, and leave a note if that does not happen."""
        world, spec = cluster.world, cluster.spec
        boot_s = max((pool.boot_s for pool in spec.pools), default=0)
        within_s = _SCALE_DOWN_PATIENCE_S + boot_s + spec.longest_idle_timeout_s
        within_s += spec.empty_machine_s if spec.packing else 0
        world.is_attended = False
        if spec.kuberay and "idleTerminationOptions" in spec.kuberay["spec"]:
            world.changed()
        job.clean_up()
        world.kernel.settle()
        if spec.ray_job and world.head.alive:
            self._notes.append("The RayJob keeps its cluster, which is billed on after this run.")
        ending, may_yet_heal = Ending.STUCK, True
        while may_yet_heal and ending is not Ending.REST:
            may_yet_heal = bool(self._faults and self._faults.changes_to_come)
            ending = run_until_rest(world, lambda: _is_at_minimum(world), within_s, world.on_event)
        if ending is Ending.REST:
            world.kernel.settle()
        else:
            self._notes.append(_why_still_up(cluster, ending))

    def _serve(self, traffic: TrafficRun, jobs: DeclaredRun) -> str | None:
        try:
            failures = [traffic.bring_up()]
            if not any(failures):
                failures = [jobs.play(), traffic.finish()]
        finally:
            self._served = traffic.take_down()
        self._notes += traffic.notes
        return "\n\n".join(filter(None, failures)) or None


def _has_work_left(cluster: SimulatedCluster) -> bool:
    """Whether detached actors, such as Serve's, live on. A script's own cluster ends with it."""
    cluster.kernel.settle()
    return any(node.busy for node in cluster.world.nodes.values())


def _why_still_up(cluster: SimulatedCluster, ending: Ending) -> str:
    if ending is Ending.CHURN:
        why = "idle nodes are removed and replaced, again and again"
    else:
        causes = (cause.text for node in cluster.explain().nodes for cause in node.causes)
        why = some_of(list(dict.fromkeys(causes)))
    return (
        f"The cluster did not scale back down ({why}), and is billed until the run gave up "
        f"waiting, at {format_duration(cluster.world.now)}."
    )


def _is_at_minimum(world: World) -> bool:
    if world.fleet.has_empty_machines:
        return False
    if world.spec.autoscaler is None:
        return True
    minimums = Counter({pool.name: pool.min_workers for pool in world.spec.pools})
    if len(world.cloud.machines) - 1 > minimums.total():
        return False
    return world.cloud.workers_by_pool() <= minimums
