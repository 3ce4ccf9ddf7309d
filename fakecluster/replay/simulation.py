"""A simulated cluster with no driver connected to it."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from fakecluster.backends.active import using_backend
from fakecluster.errors import AutoscalerError, Deadlock
from fakecluster.spec.pools import ClusterSpec

if TYPE_CHECKING:
    from fakecluster.backends.simulated import SimulatedCluster


@contextlib.contextmanager
def simulated_cluster(spec: ClusterSpec, seed: int) -> Iterator[SimulatedCluster]:
    """The exceptions that Ray's autoscaler swallows are left to the caller, among its events."""
    with using_backend("simulated", invariants=False) as backend:
        # Only now may Ray be imported: the backend has settings to make first.
        from fakecluster.backends.simulated import SimulatedCluster

        cluster = backend.start(spec, seed)
        assert isinstance(cluster, SimulatedCluster)
        try:
            yield cluster
        finally:
            cluster.stop()
            swallowed = backend.take_errors()
        for error in swallowed:
            if not isinstance(error, AutoscalerError):
                raise error


def run_until_rest(cluster: SimulatedCluster, unless: Callable[[], bool] = lambda: False) -> None:
    """Until nothing more will happen, or the autoscaler is plainly going round in circles.

    `unless` is asked whenever a node has died, and ends the wait early.
    """
    kernel, observers = cluster.kernel, cluster.world.on_node_death

    def wake(_: object) -> None:
        if unless():  # every turn of a strand would pass for progress
            kernel.wake(kernel.main)

    observers.append(wake)
    with contextlib.suppress(Deadlock):
        kernel.wait(unless, "the cluster to come to rest")
    observers.remove(wake)


def workers_by_pool(cluster: SimulatedCluster) -> Counter[str]:
    """The machines that run, whether or not Ray has started on them."""
    nodes = (machine.node for machine in cluster.world.cloud.machines.values())
    return Counter(node.pool for node in nodes if not node.is_head)
