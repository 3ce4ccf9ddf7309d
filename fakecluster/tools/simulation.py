"""A simulated cluster with no driver connected to it."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fakecluster.backends.active import open_backend, using_backend
from fakecluster.errors import AutoscalerError, InvariantViolation
from fakecluster.record.violations import RAY
from fakecluster.spec.pools import ClusterSpec

if TYPE_CHECKING:
    from fakecluster.backends.simulated import SimulatedCluster


@contextlib.contextmanager
def simulated_cluster(
    spec: ClusterSpec, seed: int, exact: bool = False
) -> Iterator[SimulatedCluster]:
    """Start a cluster for the block. Errors that the block has not taken are raised after it."""
    with using_backend("simulated", exact=exact) as backend:
        backend.start(spec, seed)
        cluster = running_cluster()
        cluster.world.is_attended = True
        # Or each rest would wait a real second for threads such as that of the progress line.
        cluster.kernel.real_waits.ignore_older_threads()
        try:
            yield cluster
        finally:
            (backend.current() or cluster).stop()
            errors = take_errors()
        _raise_or_warn(errors)


def running_cluster() -> SimulatedCluster:
    """The simulated cluster that has started last, and has not been stopped."""
    # Only now may Ray be imported: the backend has settings to make first.
    from fakecluster.backends.simulated import SimulatedCluster

    backend = open_backend()
    cluster = backend and backend.current()
    assert isinstance(cluster, SimulatedCluster)
    return cluster


def take_errors() -> list[Exception]:
    """Broken invariants, and whatever else was raised where nobody could see it."""
    backend = open_backend()
    return backend.take_errors() if backend else []


def _raise_or_warn(errors: list[Exception]) -> None:
    """Raise our own errors. What Ray does wrong is part of the answer, so it only gets a note."""
    for error in errors:
        if isinstance(error, InvariantViolation) and error.at_fault == RAY:
            what = str(error).partition("\n\n")[0]
            logging.getLogger("fakecluster").warning("note: broken invariant %s", what)
        elif not isinstance(error, AutoscalerError):
            raise error
