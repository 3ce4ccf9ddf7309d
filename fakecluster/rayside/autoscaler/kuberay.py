"""Ray's KubeRay config producer and providers, on the simulated API server."""

from __future__ import annotations

from typing import Any

from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

from fakecluster.rayside.autoscaler import ray_cluster
from fakecluster.rayside.autoscaler.platform import Platform
from fakecluster.rayside.autoscaler.seams import PACKAGE
from fakecluster.rayside.quiet import silenced
from fakecluster.sim.patching import copies
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.world.kube.operator import Operator
from fakecluster.sim.world.world import World
from fakecluster.spec.pools import ClusterSpec

# The kubelet's back-off for a container that keeps exiting.
_FIRST_DELAY_S, _LONGEST_DELAY_S, _FORGIVEN_AFTER_S = 10, 300, 600
_PATCHES = PatchTable()


@_PATCHES.computed(f"{node_provider.__name__}:KubernetesHttpApiClient")
def _client(*, api: object) -> object:
    """Ray's Kubernetes client is never built: the API server takes its place."""
    return lambda *_, **__: api


@_PATCHES.on_import(f"{node_provider.__name__}:RAY_HEAD_POD_NAME")
def _forget_head_pod(*, patches: Patches) -> None:
    """It is set if the tests themselves run in a Ray pod."""
    copies.rebind_constant(PACKAGE, "RAY_HEAD_POD_NAME", None, patches)


class KubeRay(Platform):
    def __init__(self, world: World, patches: Patches) -> None:
        self._operator = Operator(world, ray_cluster.render)
        self._api = self._operator.api
        self._world = world
        self._delay_s, self._restarted_s = 0.0, 0.0
        metadata = self._api.ray_cluster["metadata"]
        copies.rebind_in(PACKAGE, _PATCHES.apply(patches, api=self._api), patches)
        self._produce = autoscaling_config.AutoscalingConfigProducer(
            metadata["name"], metadata["namespace"]
        )
        self._check_config()
        world.operator = self._operator
        self._operator.start()

    def provider(self, section: dict[str, Any], cluster_name: str) -> Any:
        return node_provider.KubeRayNodeProvider(section, cluster_name)

    def fingerprint(self) -> object:
        # v1 asks again on every tick for pods that the operator does not create.
        return self._api.patches

    def restart_delay_s(self) -> float | None:
        """How long the autoscaler's container stays down after an exit. None: for good."""
        world = self._world
        assert world.spec.kuberay is not None
        head = world.spec.kuberay["spec"]["headGroupSpec"]["template"]["spec"]
        if head.get("restartPolicy") == "Never":
            return None
        if world.now - self._restarted_s > _FORGIVEN_AFTER_S:
            self._delay_s = 0
        self._delay_s = min(2 * self._delay_s or _FIRST_DELAY_S, _LONGEST_DELAY_S)
        self._restarted_s = world.now + self._delay_s
        return self._delay_s

    def _source(self) -> ClusterSpec:
        return self._operator.spec  # Ray derives nothing from the fields that it patches itself

    def _make_config(self, spec: ClusterSpec) -> Any:
        with silenced(autoscaling_config.logger):  # the reader has made its own remarks on the file
            config = self._produce()
        # A RayCluster has no field for these two, so they go straight to the autoscaler.
        if spec.max_workers is not None:
            config["max_workers"] = spec.max_workers
        if spec.upscaling_speed not in ray_cluster.MODE_BY_SPEED:
            config["upscaling_speed"] = spec.upscaling_speed
        return config
