"""The environment variables that Ray sets for each task and actor (execute_task in _raylet.pyx)."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from fakecluster.sim.apart import environment
from fakecluster.sim.runtime import devices
from fakecluster.sim.runtime.processes import Process
from fakecluster.sim.world.leases import Lease
from fakecluster.sim.world.resources import UNIT


def set_for(lease: Lease, worker: Process, thread_counts: Callable[[], Iterable[str]]) -> None:
    """In the running worker, name its devices, and give `thread_counts` its number of CPUs.

    Ray takes them back after each task. We do so before the next, which mostly wants the same.
    """
    if not lease.devices and worker.last_set == (lease.request.hold, environment.live()):
        return
    replaced = worker.replaced_variables
    wanted = devices.variables_for(lease, os.environ, worker.device_names)
    cpus = str(max(1, dict(lease.request.hold).get("CPU", 0) // UNIT))
    for name in thread_counts():
        if name in replaced or name not in os.environ:
            wanted[name] = cpus
    for name in replaced.keys() - wanted.keys():
        if (original := replaced.pop(name)) is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = original
    for name, value in wanted.items():
        present = os.environ.get(name)
        replaced.setdefault(name, present)
        if present != value:
            os.environ[name] = value
    if worker.actor is None:
        worker.last_set = None if lease.devices else (lease.request.hold, environment.current())
