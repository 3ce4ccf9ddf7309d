"""Every way to start or reach Ray, turned towards the simulation or refused.

Ray's own `init`, `shutdown` and `Cluster` run unchanged on top of these.
"""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

import ray
from ray._private import state, worker
from ray.experimental import internal_kv

from fakecluster.errors import NotSimulated
from fakecluster.rayside import settings
from fakecluster.rayside.core import addresses, runtime_envs, state_api
from fakecluster.rayside.core.core_worker import CoreWorker
from fakecluster.rayside.core.gcs import GcsClient
from fakecluster.rayside.libraries import jobs
from fakecluster.rayside.quiet import is_connecting_quietly
from fakecluster.rayside.stand_ins import RayPatchTable, do_nothing, refusal
from fakecluster.rayside.takeover import (
    auth,
    autoscaling_cluster,
    grpc_channels,
    other_threads,
    process_table,
    raylets,
)
from fakecluster.rayside.takeover.node import Node, start_node
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime.processes import NO_RUNTIME_ENV, Process

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

PATCHES = RayPatchTable()
PATCHES.refuse("ray._private.services:start_ray_process", "Starting a real Ray process")
PATCHES.refuse("ray.client_builder:ClientBuilder.__init__", "Ray Client (ray://)")
PATCHES.refuse("ray.util:connect", "Ray Client (ray://)")
PATCHES.refuse("ray.util.client_connect:connect", "Ray Client (ray://)")
PATCHES.refuse("ray.util.client:RayAPIStub.connect", "Ray Client (ray://)")
PATCHES.refuse("ray.dag.dag_node:DAGNode.experimental_compile", "A compiled graph")
PATCHES.silence("ray._private.services:wait_for_node", "A simulated node is there at once.")
PATCHES.silence("ray._private.services:find_bootstrap_address", "It would find a real cluster.")
PATCHES.silence("ray._private.utils:set_sigterm_handler", "The real process is not Ray's alone.")
PATCHES.silence("ray._private.utils:write_ray_address", "Real Ray reads that file.")
PATCHES.silence("ray._common.utils:reset_ray_address", "Real Ray reads that file.")
PATCHES.value(
    "ray._private.ray_constants:RAY_ENABLE_UV_RUN_RUNTIME_ENV",
    False,
    "Under `uv run`, Ray would start each worker through uv, to give it the packages that we have.",
)


def install(host: Host, patches: Patches) -> None:
    other_threads.install(host, patches)
    for module in (autoscaling_cluster, raylets, process_table, grpc_channels):
        module.PATCHES.apply(patches, host=host)
    PATCHES.apply(patches, host=host)
    state_api.PATCHES.apply(patches, session=host.running_session)
    jobs.install(host, patches)
    auth.switch_off(patches, is_real=False)
    if "RAY_ADDRESS" in os.environ:  # it names a real cluster
        patches.callback(os.environ.__setitem__, "RAY_ADDRESS", os.environ.pop("RAY_ADDRESS"))
    patches.item(os.environ, "RAY_USAGE_STATS_ENABLED", "0")
    # As newer Rays do by default; older ones print a warning at every connection without it.
    patches.item(os.environ, "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")


def attach(host: Host, process: Process, mode: int) -> None:
    """Connect the running process, whose job and node are set, as Ray's `connect` would."""
    assert host.session is not None and process.node is not None
    ray_worker = worker.global_worker
    if mode == worker.WORKER_MODE:
        ray_worker.node = worker._global_node = Node(host, host.session, process.node, owned=False)
    ray_worker.gcs_client = GcsClient(host.session)
    ray_worker.core_worker = CoreWorker(host.session, process)
    ray_worker.set_mode(mode)
    internal_kv._initialize_internal_kv(ray_worker.gcs_client)
    state.state._initialize_global_state(host.session.address)
    ray_worker.set_is_connected(True)


@PATCHES.function("ray._private.node:Node")
def _new_node(
    ray_params: Any, head: bool = False, connect_only: bool = False, *, host: Host, **_: Any
) -> Node:
    """Ray's class would start real processes."""
    return start_node(host, ray_params, head, connect_only)


@PATCHES.function("ray._private.worker:connect")
def _connect(
    node: Node, _: str, *, namespace: str | None, job_config: Any, host: Host, **more: Any
) -> None:
    """Start the driver's job, and give it our stand-ins where Ray's would make compiled ones."""
    process = host.switch.current
    if namespace is not None:
        ray._private.utils.validate_namespace(namespace)
        job_config.set_ray_namespace(namespace)
    host.running_session().check_reachable()
    ray_worker, runtime = worker.global_worker, host.running_session().runtime
    job = runtime.start_job(process, job_config.ray_namespace, NO_RUNTIME_ENV, None)
    ray_worker.node = node
    host.running_session().is_private |= node.is_head()
    try:
        if more["mode"] != worker.SCRIPT_MODE:  # Ray 2.55 removed it
            raise NotSimulated(
                "ray.init(local_mode=True) is not simulated.\n"
                "  Delete that argument: the simulation runs everything in one process already."
            )
        job.config = type(job_config)()._get_proto_job_config()  # until its files are uploaded
        attach(host, process, worker.SCRIPT_MODE)
        runtime_envs.upload(job_config, ray_worker, host.folder)
        if not job_config._runtime_env_has_working_dir():
            job_config._py_driver_sys_path += _folders_of_driver()
        job.config = job_config._get_proto_job_config()
        asked = job.config.runtime_env_info.serialized_runtime_env
        job.runtime_env = process.runtime_env = runtime_envs.inherited(NO_RUNTIME_ENV, asked)
    except Exception:
        ray.shutdown()
        raise
    job.namespace = job.config.ray_namespace = job_config.ray_namespace or runtime.new_uuid()
    job.shows_output, job.shows_notices = more["log_to_driver"], not is_connecting_quietly()


@PATCHES.function("ray._private.services:canonicalize_bootstrap_address")
def _resolve(address: str | None, temp_dir: str | None = None, *, host: Host) -> str | None:
    """An address can only mean the simulated cluster."""
    if address == "local" or (address is None and host.session is None):
        return None
    if host.session is None:
        raise ConnectionError("Could not find any running Ray instance in this simulation.")
    if address not in (None, "auto") and not addresses.is_gcs(host.session, str(address)):
        raise refusal(f"Connecting to a cluster at {address}")
    return host.session.address


@PATCHES.function("ray._private.services:find_gcs_addresses")
def _find_addresses(*, host: Host) -> set[str]:
    """Ray's own looks through the machine's processes."""
    return {host.session.address} if host.session else set()


_find_addresses.cache_clear = do_nothing  # type: ignore[attr-defined]


@PATCHES.computed("ray:_config")
def _cluster_config(*, host: Host) -> settings.Config:
    """A real process fills it from its cluster's settings."""
    return settings.Config(host.system_config)


def _folders_of_driver() -> list[str]:
    """What Ray's `connect` puts on the path of a job's workers, unless the job ships a folder."""
    scripts_folder = os.path.dirname(os.path.realpath(sys.argv[0]))
    is_script = hasattr(sys.modules["__main__"], "__file__") and scripts_folder in sys.path
    return [scripts_folder, os.getcwd()] if is_script else [os.getcwd()]


@PATCHES.function("ray.actor:ActorHandle.__init__")
def _remember_handle(handle: Any, *args: Any, host: Host, original: Any, **kwargs: Any) -> None:
    """Ray rebuilds a handle in Cython. We copy the first one, which Ray's Python makes."""
    original(handle, *args, **kwargs)
    host.running_session().actor(handle._ray_actor_id).handle_state = dict(vars(handle))


@PATCHES.computed("ray.actor:ActorHandle.__eq__", before=(2, 55))
def _compare_handles(*, original: Any) -> object:
    """Ray's compares only hashes, and those of our ids repeat from one cluster to the next."""

    def is_equal(handle: Any, other: Any) -> bool:
        if isinstance(other, ray.actor.ActorHandle):
            return bool(handle._ray_actor_id == other._ray_actor_id)
        return bool(original(handle, other))

    return is_equal
