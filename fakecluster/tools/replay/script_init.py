"""What becomes of a script's `ray.init`, whose arguments may describe a node to start."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from fakecluster.backends.active import open_backend
from fakecluster.errors import FakeClusterError
from fakecluster.rayside.quiet import connecting_quietly
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.patching.table import PatchTable
from fakecluster.spec.pools import ClusterSpec, Pool
from fakecluster.tools.simulation import running_cluster

if TYPE_CHECKING:
    from fakecluster.backends.simulated import SimulatedCluster

PATCHES = PatchTable()
Options = Mapping[str, Any]  # the keywords of `ray.init`
# Is given those of the keywords that describe a node, and the others. It may start a cluster.
Obey = Callable[[Options, Options], None]

_RESOURCE_OF = {
    "num_cpus": "CPU",
    "num_gpus": "GPU",
    "_memory": "memory",
    "object_store_memory": "object_store_memory",
}
_SIZES = (*_RESOURCE_OF, "resources", "labels", "_system_config")
# Only the driver that starts a node may give these, so Ray rejects them in one that joins.
_OF_A_NEW_NODE = (*_SIZES, "_node_name", "_enable_object_reconstruction")


class CannotObey(FakeClusterError, ValueError):
    """A `ray.init` asks for another head than the cluster has. Ray's own error is a ValueError."""


@PATCHES.function("ray:init")
def _join(
    address: str | None = None, *, original: Any, kernel: Kernel, obey: Obey, **options: Any
) -> Any:
    """Call `obey` where Ray would start a node, and then join the cluster."""
    import ray

    is_scripts = kernel.on_strand() and kernel.current.owner is kernel.main.owner
    if is_scripts and address in (None, "local") and not ray.is_initialized():
        given = {name: options.pop(name, None) for name in _OF_A_NEW_NODE}
        node = {name: value for name, value in given.items() if value not in (None, {})}
        obey({"address": address, **node} if address else node, options)
        address = None
    with connecting_quietly():
        return original(address, **options)


def as_named(spec: ClusterSpec) -> Obey:
    """For a cluster that the user has named: a script may only ask for what its head has."""

    def check(node: Options, options: Options) -> None:
        head = spec.as_running(spec.head)
        unmet = [
            f"{name}={value!r}" for name, value in node.items() if not _has(spec, head, name, value)
        ]
        if unmet:
            raise CannotObey(
                f"ray.init({', '.join(unmet)}) cannot be obeyed: the script joins the cluster "
                f"that you named, whose head has {describe(head)}.\n"
                "  Remove that from ray.init, or give it to the cluster. With no cluster file and "
                "no --pool, the script starts its own node."
            )
        _place_dashboard(options)

    return check


def _has(spec: ClusterSpec, head: Pool, name: str, value: Any) -> bool:
    if name in _RESOURCE_OF:
        return bool(head.ray_resources.get(_RESOURCE_OF[name], 0) == value)
    has = {
        "resources": head.ray_resources,
        "labels": head.labels,
        "_system_config": spec.system_config,
    }
    if name in has:
        return all(has[name].get(key) == wanted for key, wanted in dict(value).items())
    return name == "_enable_object_reconstruction"  # which Ray always does


def describe(pool: Pool) -> str:
    return ",".join(f"{name}={amount}" for name, amount in pool.ray_resources.items())


class OwnCluster:
    """For a script with no cluster named. As on a laptop, each `ray.init` starts a new one."""

    def __init__(self, first: SimulatedCluster, default: ClusterSpec, keeps_pools: bool) -> None:
        """`first` is running already, and serves a first `ray.init` that describes no node."""
        self._default, self._seed, self._keeps_pools = default, first.seed, keeps_pools
        self._last_started: object = first  # by us, and not by the script's own `Cluster`
        self.notes: list[str] = []

    def obey(self, node: Options, options: Options) -> None:
        backend = open_backend()
        assert backend is not None
        running = backend.current()
        is_spent = running is self._last_started and running_cluster().session.runtime.jobs
        if node or running is None or is_spent:
            spec = self._sized(node) if node.keys() & _SIZES else self._default
            if spec is not self._default:
                what = "the head has" if spec.pools else "the only node has"
                self.notes.append(f"As ray.init asks, {what} {describe(spec.head)}.")
            if running is not None:
                running.stop()
            self._last_started = backend.start(spec, self._seed)
            head = running_cluster().world.head
            head.ray_name = node.get("_node_name", head.ray_name)
        _place_dashboard(options)

    def _sized(self, node: Options) -> ClusterSpec:
        from fakecluster.rayside.takeover.node import resources_of_init

        default = self._default.head
        head = Pool.from_ray(
            default.name,
            {**default.ray_resources, **resources_of_init({"num_cpus": default.cpus, **node})},
            labels={**default.labels, **node.get("labels", {})},
            max_workers=0,
            usd_per_hour=default.usd_per_hour,
        )
        alone: dict[str, Any] = {"pools": (), "autoscaler": None, "launcher": None}
        return dataclasses.replace(
            self._default,
            head=head,
            system_config={**self._default.system_config, **node.get("_system_config", {})},
            **({} if self._keeps_pools else alone),
        )


def _place_dashboard(options: Options) -> None:
    from fakecluster.rayside.libraries.network import Network

    Network.current.place_dashboard(options.get("include_dashboard"), options.get("dashboard_port"))
