"""Opens a simulation: makes its host, and patches Ray and Python to use it."""

from __future__ import annotations

import gc
from collections.abc import Callable

import ray
from ray._private import worker

from fakecluster.errors import FakeClusterError
from fakecluster.rayside.core import archives, codec, serializers
from fakecluster.rayside.host import Host, Settings
from fakecluster.rayside.libraries.adoption import Libraries
from fakecluster.rayside.libraries.node_variables import NodeVariables
from fakecluster.rayside.takeover import (
    children,
    clients,
    entry_points,
    frozen_clocks,
    os_calls,
    process_globals,
    servers,
    shell,
)
from fakecluster.scratch import socket_folder
from fakecluster.sim.patching import copies, virtual
from fakecluster.sim.patching.table import BriefPatchTable, PatchTable
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime import exits
from fakecluster.sim.runtime.processes import Process

PATCHES = PatchTable()
_ALLOCATIONS_PER_COLLECTION = 20_000


def open_simulation(
    patches: Patches, metrics_port: int, on_error: Callable[[Exception], None], settings: Settings
) -> Host:
    """Closing `patches` stops the cluster, ends the simulation, and undoes its patches."""
    if ray.is_initialized():
        raise FakeClusterError("This process is connected to Ray. Call ray.shutdown() first.")
    host = Host(settings, on_error, str(patches.enter_context(socket_folder())))
    patches.callback(host.kernel.close)  # if what follows fails

    def switch_to(process: Process) -> None:
        is_new_worker = not process.parts and process.is_worker
        host.switch.to(process)
        if is_new_worker and process.alive:
            entry_points.attach(host, process, worker.WORKER_MODE)

    process_globals.install(host, patches)
    host.kernel.on_switch = switch_to
    listening = [
        patches.enter_context(shell.server(host)),
        patches.enter_context(servers.metrics_server(metrics_port, host.metrics)),
    ]
    patches.enter_context(servers.serving(listening))
    copies.rebind_constant("", "AUTOSCALER_METRIC_PORT", metrics_port, patches)
    _collect_garbage_less_often(patches)
    PATCHES.apply(patches, port=metrics_port)
    codec.PATCHES.apply(patches)
    archives.PATCHES.apply(patches)
    BriefPatchTable.CHECKS.apply(patches)
    serializers.install(host.switch, patches)
    exits.install(host.kernel, patches, lambda: settings.share_modules)
    children.install(host, patches)
    entry_points.install(host, patches)
    frozen_clocks.install(host, patches)
    replaced = clients.PATCHES.apply(patches, host=host) + os_calls.PATCHES.apply(
        patches, host=host
    )
    virtual.install(host.kernel, patches, replaced)
    libraries = Libraries(host, patches)
    host.admit = libraries.admit
    libraries.install()
    NodeVariables(host, patches)
    patches.callback(host.kernel.close)
    patches.callback(lambda: host.stop(host.session))
    patches.callback(lambda: ray.shutdown())
    return host


def _collect_garbage_less_often(patches: Patches) -> None:
    """One heap holds every task of the cluster. Walking it took a third of a large run's time."""
    young, middle, old = gc.get_threshold()
    patches.callback(gc.set_threshold, young, middle, old)
    gc.set_threshold(young and max(young, _ALLOCATIONS_PER_COLLECTION), 5 * middle, old)


@PATCHES.computed("ray.autoscaler._private.constants:AUTOSCALER_METRIC_PORT")
def _metrics_port(*, port: int) -> int:
    """Ray may have read the variable before we had a port."""
    return port
