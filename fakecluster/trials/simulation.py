"""A simulated cluster with no driver connected to it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fakecluster.backends.active import using_backend
from fakecluster.spec.pools import ClusterSpec

if TYPE_CHECKING:
    from fakecluster.backends.simulated import SimulatedCluster


@contextlib.contextmanager
def simulated_cluster(spec: ClusterSpec, seed: int) -> Iterator[SimulatedCluster]:
    """The exceptions that Ray's autoscaler swallows are left to the caller, among its events."""
    with using_backend("simulated") as backend:
        # Only now may Ray be imported: the backend has settings to make first.
        from fakecluster.backends.simulated import SimulatedCluster

        cluster = backend.start(spec, seed)
        assert isinstance(cluster, SimulatedCluster)
        try:
            yield cluster
        finally:
            cluster.stop()
            backend.take_errors()
