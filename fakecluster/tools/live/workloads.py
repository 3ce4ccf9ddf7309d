"""Workloads that run while a live cluster's clock moves."""

from __future__ import annotations

from collections.abc import Callable

from fakecluster.backends.simulated import SimulatedCluster
from fakecluster.formats.values import quoted
from fakecluster.report.figures import aligned, serve_tables
from fakecluster.sim.kernel.strand import Killed
from fakecluster.spec.workload import Workload
from fakecluster.tools.replay.declared import DeclaredRun
from fakecluster.tools.replay.scenario import Script
from fakecluster.tools.replay.script import run_script
from fakecluster.tools.replay.script_init import as_named
from fakecluster.tools.replay.traffic import TrafficRun

Say = Callable[[str], None]


def start_jobs(cluster: SimulatedCluster, workload: Workload, say: Say) -> DeclaredRun:
    """Start declared jobs and their faults, with their times counted from now."""
    run = DeclaredRun(cluster, workload)
    player = run.player

    def report() -> None:
        say(f"{workload.name}: {player.finished_count:,} of {len(player.graph.jobs):,} jobs done")
        for job, reason in player.failures.items():
            say(f"job {quoted(player.graph.jobs[job].name)} failed: {reason}")

    player.on_idle = report
    run.start()
    return run


def start_script(cluster: SimulatedCluster, script: Script, say: Say) -> Callable[[], None]:
    """The result stops it."""

    def play() -> None:
        say(
            run_script(script, cluster.kernel, as_named(cluster.spec)) or f"{script.name} has ended"
        )

    return _start_driver(cluster, play, script.name)


def start_traffic(
    cluster: SimulatedCluster, workload: Workload, on_up: Callable[[], object], say: Say
) -> Callable[[], None]:
    """Deploy the service, send its traffic and then delete it. The result stops that."""

    def play() -> None:
        traffic = TrafficRun(cluster, workload, exact=False)
        try:
            if (failure := traffic.bring_up()) is None:
                say(f"{workload.name}: the service is up, and its traffic begins")
                on_up()
                failure = traffic.finish()
        finally:
            served = traffic.take_down()
        tables = map(aligned, serve_tables(served))
        say("\n".join([failure or f"{workload.name}: the traffic has ended", *tables]))

    return _start_driver(cluster, play, workload.name)


def _start_driver(
    cluster: SimulatedCluster, play: Callable[[], None], name: str
) -> Callable[[], None]:
    """Run a program that uses Ray on a strand, since the main one keeps the pace."""
    import ray

    kernel = cluster.kernel

    def run() -> None:
        play()
        ray.shutdown()

    def stop() -> None:
        kernel.throw(strand, Killed())
        kernel.settle()
        ray.shutdown()

    strand = kernel.spawn(run, name, kernel.main.owner)
    return stop
