"""A short tour: ordinary Ray code on a simulated cluster."""

from __future__ import annotations

import time
from collections.abc import Callable

import ray
from ray.exceptions import GetTimeoutError, TaskUnschedulableError

from fakecluster.cluster import FakeCluster
from fakecluster.sim.kernel import frames
from fakecluster.spec.pools import Pool
from fakecluster.spec.units import format_clock

frames.simulate(__name__)
_POOLS = [
    Pool("cpu", cpus=4, max_workers=2, boot_s=45),
    Pool("gpu", cpus=2, gpus=1, max_workers=1, boot_s=90),
]


def _work(seconds: float) -> None:
    time.sleep(seconds)


def run(autoscaler: str, say: Callable[[str], object]) -> None:
    early_exit = {"enable_infeasible_task_early_exit": True}
    work = ray.remote(_work)
    with FakeCluster(_POOLS, autoscaler=autoscaler, system_config=early_exit) as cluster:

        def step(text: str) -> None:
            say(f"\n[{format_clock(cluster.now)}] {text}")

        def show_metrics() -> None:
            for name in ("autoscaler_pending_nodes", "autoscaler_active_nodes"):
                for pool in _POOLS:
                    value = cluster.metric(name, NodeType=pool.name)
                    say(f'  {name}{{NodeType="{pool.name}"}} {value:g}')

        say(f"Ray {ray.__version__}'s own autoscaler ({autoscaler}), on a virtual clock.")
        step("Submit a 4-CPU task and a GPU task, ten minutes each. There is no worker yet.")
        tasks = [work.options(num_cpus=4).remote(600), work.options(num_gpus=1).remote(600)]
        cluster.advance(30)
        step("Nodes are booting. `ray status` says:\n")
        say(cluster.status().text.rstrip())
        step("The autoscaler's metrics:")
        show_metrics()

        cluster.advance(120)
        step(f"Scaled up to {', '.join(node.name for node in cluster.nodes())}:")
        show_metrics()

        step("Submit a task for 64 CPUs, which no pool has.")
        infeasible = work.options(num_cpus=64).remote(1)
        try:
            ray.get(infeasible, timeout=30)
        except TaskUnschedulableError as error:
            step(f"The infeasible task is cancelled.\n  TaskUnschedulableError: {error}")
        except GetTimeoutError:
            ray.cancel(infeasible)
            step("Only v2 cancels an infeasible task, so we have cancelled it by hand.")

        ray.get(tasks)
        step("The other tasks have finished. Idle nodes leave after five minutes.")
        cluster.wait_until(lambda: not cluster.nodes())
        cluster.advance(15)
        step("Scaled to zero:")
        show_metrics()
        say("\nEvents")
        for event in cluster.events():
            say(f"  {event}")
