"""Workloads that run while a live cluster's clock moves."""

from __future__ import annotations

from collections.abc import Callable

from fakecluster.backends.simulated import SimulatedCluster
from fakecluster.formats.values import quoted
from fakecluster.sim.kernel.strand import Killed
from fakecluster.spec.workload import Workload
from fakecluster.tools.replay.declared import DeclaredRun
from fakecluster.tools.replay.scenario import Script
from fakecluster.tools.replay.script import run_script
from fakecluster.tools.replay.script_init import as_named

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
    """Run a script on a strand, since the main one keeps the pace. The result stops it."""
    import ray

    kernel = cluster.kernel

    def run() -> None:
        say(run_script(script, kernel, as_named(cluster.spec)) or f"{script.name} has ended")
        ray.shutdown()

    def stop() -> None:
        kernel.throw(strand, Killed())
        kernel.settle()
        ray.shutdown()

    strand = kernel.spawn(run, script.name, kernel.main.owner)
    return stop
