"""One simulated cluster, as Ray's Python sees it."""

from __future__ import annotations

import abc
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ray._private import ray_constants
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

from fakecluster.rayside import settings, versions
from fakecluster.rayside.core import addresses, ids, pubsub, reports
from fakecluster.rayside.core.codec import RayCodec
from fakecluster.rayside.core.left_out import LeftOut
from fakecluster.rayside.core.requesters import Requesters
from fakecluster.rayside.core.staleness import LaggingReports
from fakecluster.rayside.core.worker_setup import WorkerSetup
from fakecluster.rayside.process_switch import ProcessSwitch
from fakecluster.rayside.stand_ins import do_nothing
from fakecluster.sim.apart import environment
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.sim.patching.clocks import EPOCH_S
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime.actors import Actor
from fakecluster.sim.runtime.objects import StoredObject
from fakecluster.sim.runtime.processes import Process
from fakecluster.sim.runtime.runtime import Runtime
from fakecluster.sim.runtime.streams import Stream
from fakecluster.sim.world import groups
from fakecluster.sim.world.nodes import Node
from fakecluster.sim.world.world import World
from fakecluster.spec.labels import NODE_GROUP_LABEL
from fakecluster.spec.pools import ClusterSpec

_KEPT_NAMESPACES = (
    ray_constants.KV_NAMESPACE_SESSION,
    ray_constants.KV_NAMESPACE_DASHBOARD,
    ray_constants.KV_NAMESPACE_FUNCTION_TABLE,
    b"__autoscaler",
)


class Origin(NamedTuple):
    """How a cluster was started by one of Ray's own entry points."""

    variables: Mapping[str, str] = {}  # added to the environment of its processes
    gcs_port: int | None = None
    identify_head: Callable[[Node], object] = do_nothing
    # Reads the configuration, if that names a provider of the user's own.
    own_config: Callable[[], Mapping[str, Any]] | None = None


class Session(abc.ABC):
    """The state behind the stand-ins. `MonitoredSession` adds the autoscaler."""

    address = addresses.GCS_ADDRESS

    def __init__(
        self,
        kernel: Kernel,
        switch: ProcessSwitch,
        spec: ClusterSpec,
        seed: int,
        on_error: Callable[[Exception], None],
        origin: Origin | None,
        folder: str,
    ) -> None:
        self.folder = folder
        self.switch = switch
        self.gcs_port = origin and origin.gcs_port
        self.own_config = origin.own_config if origin else None
        labels = settings.default_labels()

        def default_labels(pool: str) -> Mapping[str, str]:
            """KubeRay and `ray up` tell a node its pool. Ray's test clusters do not."""
            return labels if origin else {**labels, NODE_GROUP_LABEL: pool}

        self.world = World(kernel, spec, seed, EPOCH_S, default_labels, os.environ)
        self.world.memory.kills_by_group = versions.kills_by_group()
        self.world.memory.counts_kills = versions.counts_killed_workers()
        self.world.head_loss.on_new_cluster.append(self._forget_cluster)
        self.world.head_loss.on_return.append(self._on_new_head)
        if origin:
            origin.identify_head(self.world.head)
        if self.own_config:  # the provider that it is built on knows the head by this id
            self.world.head.instance_id = FAKE_HEAD_NODE_ID
            self.world.head.set_id(FAKE_HEAD_NODE_ID)
        self.variables = environment.current()
        # By the id of each live ObjectRef: it may be dropped while another process runs.
        self.ref_holders: dict[int, tuple[Process, StoredObject]] = {}
        self.streams: dict[bytes, Stream] = {}  # of live generators, which may be dropped so too
        self.log_listeners: list[Callable[[dict[str, Any]], object]] = []
        self.codec = RayCodec(self)
        self.worker_setup = WorkerSetup(self)
        self.mark = ids.new_mark()
        self.runtime = Runtime(
            self.world, self.codec, self.variables, versions.thread_counts, self.mark
        )
        self.runtime.calls.cancels_running = versions.cancels_running_calls()
        self.runtime.notices.listeners.append(functools.partial(pubsub.print_on_drivers, self))
        # Ray exports a function again only if the cluster's id is unequal, as its mark makes it.
        self.cluster_id = ids.ClusterID(stream(seed, "cluster").randbytes(28), self.mark)
        self.autoscaling_state: Any = None
        self.left_out = LeftOut()  # of that state
        self.job_server: Any = None
        self.is_private = False  # a bare `ray.init()` started it, so another would not find it
        self.requesters = Requesters()
        self.libraries_used: set[str] = set()
        self.admit: Callable[[str, Mapping[str, str] | None], object] = do_nothing
        self.library_random = stream(seed, "libraries")
        is_v2 = self.world.settings.enable_autoscaler_v2
        self.monitor_version = spec.autoscaler or ("v2" if is_v2 else "v1")
        self.kv: dict[tuple[bytes, bytes], bytes] = {
            (ray_constants.KV_NAMESPACE_SESSION, b"session_name"): reports.SESSION_NAME.encode(),
            (ray_constants.KV_NAMESPACE_DASHBOARD, b"dashboard"): addresses.DASHBOARD.encode(),
            (ray_constants.KV_NAMESPACE_JOB, b"head_node_id"): self.world.head.id.encode(),
            (b"__autoscaler", b"__autoscaler_v2_enabled"): b"%d" % (self.monitor_version == "v2"),
        }
        self.lagging = LaggingReports(self.world, reports.Reporter(self.world))
        self._on_error = on_error
        self._patches = Patches()
        self._patches.callback(self.worker_setup.close)
        settings.PATCHES.apply(self._patches)

    @functools.cached_property
    def logs_folder(self) -> str:
        folder = tempfile.mkdtemp(prefix="logs", dir=self.folder)
        self._patches.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    @abc.abstractmethod
    def refresh_status(self) -> None:
        """Bring v1's report and metrics up to what its ticks would have made of them by now."""

    @abc.abstractmethod
    def left_out_of_report(self) -> LeftOut:
        """What a short cut has left out of the report that is just being made."""

    def check_running(self) -> None:
        if self.world.stopped:
            raise ConnectionError("The simulated cluster has been stopped.")

    def check_reachable(self) -> None:
        """Raise unless the GCS answers. Like Ray's client, a caller waits for a new head."""
        self.check_running()
        if self.world.head_loss.is_down:
            self._await_head()
        if self.world.head.death is not None:
            is_ended = self.world.spec.kuberay is not None
            why = "KubeRay has ended this cluster, since no driver was attached."
            raise ConnectionError(why if is_ended else "The head of this cluster has died.")

    def _await_head(self) -> None:
        kernel, loss = self.world.kernel, self.world.head_loss
        if kernel.on_strand():
            wake = functools.partial(kernel.wake, kernel.current)
            loss.on_return.append(wake)
            try:
                kernel.wait_interruptibly(lambda: not (loss.is_down and loss.will_return), "a head")
            finally:
                loss.on_return.remove(wake)
        if loss.is_down:
            outlook = "a new one is not up yet" if loss.will_return else "nothing replaces it"
            raise ConnectionError(f"The cluster has lost its head, and {outlook}.")

    def _forget_cluster(self) -> None:
        """Keep only what every GCS starts with, and the code of the driver that carries on."""
        for namespace, key in list(self.kv):
            if namespace not in _KEPT_NAMESPACES and not key.startswith(b"gcs://"):
                del self.kv[namespace, key]
        self.world.requested = []

    def _on_new_head(self) -> None:
        """The GCS keeps v2's state and its `request_resources` in memory alone."""
        self.kv[ray_constants.KV_NAMESPACE_JOB, b"head_node_id"] = self.world.head.id.encode()
        self.autoscaling_state, self.left_out = None, LeftOut()
        if self.monitor_version == "v2":
            self.world.requested = []

    def could_own(self, ref: Any) -> bool:
        """False for an ObjectRef that is left from an earlier cluster."""
        return ids.marks_agree(self.mark, ref.owner_address())

    def find_object(self, ref: Any) -> StoredObject | None:
        return self.runtime.store.by_key.get(ref.binary()) if self.could_own(ref) else None

    def find_actor(self, actor_id: Any) -> Actor | None:
        is_ours = ids.marks_agree(self.mark, ids.mark_of(actor_id))
        return self.runtime.actors.by_id.get(actor_id.binary()) if is_ours else None

    def find_group(self, group_id: Any) -> groups.Group | None:
        is_ours = ids.marks_agree(self.mark, ids.mark_of(group_id))
        return self.world.groups.all.get(group_id.hex()) if is_ours else None

    def stored(self, ref: Any) -> StoredObject:
        stored = self.find_object(ref)
        if stored is None:
            raise ValueError(
                f"An application is trying to access a Ray object whose owner is unknown: {ref}. "
                "Ray objects whose owner is unknown were made by hand, or by an earlier cluster."
            )
        return stored

    def actor(self, actor_id: Any) -> Actor:
        actor = self.find_actor(actor_id)
        if actor is None:
            why = "It might be dead or it's from a different cluster"
            raise versions.unknown_actor_error()(f"Can't find actor {actor_id.hex()}. {why}")
        return actor

    def group(self, group_id: Any) -> groups.Group:
        group = self.find_group(group_id)
        if group is None:
            raise ValueError(
                f"Placement group {group_id} does not exist. "
                "It was made by hand, or by an earlier cluster."
            )
        return group

    def named_group(self, name: str, namespace: str) -> groups.Group | None:
        for group, owner in self.runtime.group_owners.items():
            is_named = group.name == name and owner.job.namespace == namespace
            if is_named and group.state != groups.REMOVED:
                return group
        return None
