"""Every way to start or reach Ray, turned towards the simulation or refused.

Ray's own `init`, `shutdown` and `Cluster` run unchanged on top of these.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import ray
import ray.cluster_utils
from ray._private import services, state, worker
from ray.experimental import internal_kv

from fakecluster.rayside import settings
from fakecluster.rayside.core import addresses, runtime_envs, state_api
from fakecluster.rayside.core.core_worker import CoreWorker
from fakecluster.rayside.core.gcs import GcsClient
from fakecluster.rayside.guard.fakecluster_imports import when_imported
from fakecluster.rayside.libraries import jobs
from fakecluster.rayside.quiet import is_connecting_quietly
from fakecluster.rayside.stand_ins import do_nothing, refusal, refusing
from fakecluster.rayside.takeover import (
    auth,
    autoscaling_cluster,
    clients,
    grpc_channels,
    other_threads,
    process_table,
    raylets,
)
from fakecluster.rayside.takeover.node import Node, start_node
from fakecluster.sim.patching.undo import Patches, require
from fakecluster.sim.runtime.processes import NO_RUNTIME_ENV, Process

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

# Modules whose use cannot work here: (module, attribute path, what to call it).
_REFUSED = [
    ("ray._private.services", "start_ray_process", "Starting a real Ray process"),
    ("ray.client_builder", "ClientBuilder.__init__", "Ray Client (ray://)"),
    ("ray.util", "connect", "Ray Client (ray://)"),
    ("ray.util.client_connect", "connect", "Ray Client (ray://)"),
    ("ray.util.client", "RayAPIStub.connect", "Ray Client (ray://)"),
    ("ray.dag.dag_node", "DAGNode.experimental_compile", "A compiled graph"),
    ("ray._private.internal_api", "node_stats", "Asking a raylet for its statistics"),
]


def install(host: Host, patches: Patches) -> None:
    other_threads.install(host, patches)
    _start_and_connect(host, patches)
    clients.install(host, patches)
    autoscaling_cluster.install(host, patches)
    jobs.install(host, patches)
    _remember_actor_handles(host, patches)
    _keep_off_the_machine(patches)
    for module, patch in (
        ("ray._private.test_utils", raylets.replace_test_helper),
        ("psutil", process_table.install),
        ("grpc", grpc_channels.install),
    ):
        patches.callback(when_imported(module, functools.partial(patch, host, patches)))
    patches.callback(
        when_imported(
            "ray.util.state.api", lambda api: state_api.install(api, patches, host.running_session)
        )
    )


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


def _start_and_connect(host: Host, patches: Patches) -> None:
    def new_node(ray_params: Any, head: bool = False, connect_only: bool = False, **_: Any) -> Node:
        return start_node(host, ray_params, head, connect_only)

    def connect(
        node: Node,
        _: str,
        *,
        namespace: str | None,
        job_config: Any,
        log_to_driver: bool,
        **__: Any,
    ) -> None:
        process = host.switch.current
        if namespace is not None:
            ray._private.utils.validate_namespace(namespace)
            job_config.set_ray_namespace(namespace)
        ray_worker, runtime = worker.global_worker, host.running_session().runtime
        job = runtime.start_job(process, job_config.ray_namespace, NO_RUNTIME_ENV, None)
        ray_worker.node = node
        host.running_session().is_private |= node.is_head()
        try:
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
        job.shows_output, job.shows_notices = log_to_driver, not is_connecting_quietly()

    def resolve(address: str | None, temp_dir: str | None = None) -> str | None:
        if address == "local" or (address is None and host.session is None):
            return None
        if host.session is None:
            raise ConnectionError("Could not find any running Ray instance in this simulation.")
        if address not in (None, "auto") and not addresses.is_gcs(host.session, str(address)):
            raise refusal(f"Connecting to a cluster at {address}")
        return host.session.address

    def find_addresses() -> set[str]:
        """Ray's own looks through the machine's processes."""
        return {host.session.address} if host.session else set()

    find_addresses.cache_clear = do_nothing  # type: ignore[attr-defined]

    patches.attribute(ray._private.node, "Node", new_node)
    patches.attribute(worker, "connect", connect)
    patches.attribute(services, "canonicalize_bootstrap_address", resolve)
    patches.attribute(services, "wait_for_node", do_nothing)
    patches.attribute(services, "find_bootstrap_address", lambda *_: None)
    patches.attribute(services, "find_gcs_addresses", find_addresses)
    patches.attribute(ray, "_config", settings.Config(host.system_config))
    if "RAY_ADDRESS" in os.environ:  # it names a real cluster
        patches.callback(os.environ.__setitem__, "RAY_ADDRESS", os.environ.pop("RAY_ADDRESS"))


def _folders_of_driver() -> list[str]:
    """What Ray's `connect` puts on the path of a job's workers, unless the job ships a folder."""
    scripts_folder = os.path.dirname(os.path.realpath(sys.argv[0]))
    is_script = hasattr(sys.modules["__main__"], "__file__") and scripts_folder in sys.path
    return [scripts_folder, os.getcwd()] if is_script else [os.getcwd()]


def _remember_actor_handles(host: Host, patches: Patches) -> None:
    """Ray rebuilds a handle in Cython. We copy the first one, which Ray's Python makes."""
    construct = ray.actor.ActorHandle.__init__

    def construct_and_remember(handle: Any, *args: Any, **kwargs: Any) -> None:
        construct(handle, *args, **kwargs)
        host.running_session().actor(handle._ray_actor_id).handle_state = dict(vars(handle))

    patches.attribute(ray.actor.ActorHandle, "__init__", construct_and_remember)


def _keep_off_the_machine(patches: Patches) -> None:
    patches.item(os.environ, "RAY_USAGE_STATS_ENABLED", "0")
    # As newer Rays do by default; older ones print a warning at every connection without it.
    patches.item(os.environ, "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")
    auth.switch_off(patches, is_real=False)
    # Under `uv run`, Ray would start each worker through uv, to give it the packages that we have.
    patches.attribute(ray._private.ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)
    silenced = [
        (ray._private.utils, "set_sigterm_handler"),
        (ray._private.utils, "write_ray_address"),
        (ray._common.utils, "reset_ray_address"),
    ]
    for owner, name in silenced:
        patches.attribute(owner, name, do_nothing)
    for module, path, what in _REFUSED:
        patches.callback(when_imported(module, _refuser(patches, path, what)))


def _refuser(patches: Patches, path: str, what: str) -> Callable[[ModuleType], None]:
    def patch(module: ModuleType) -> None:
        class_name, _, name = path.rpartition(".")
        patches.attribute(
            require(module, class_name) if class_name else module, name, refusing(what)
        )

    return patch
