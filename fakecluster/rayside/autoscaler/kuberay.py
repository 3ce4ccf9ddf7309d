"""Ray's KubeRay config producer and providers, on the simulated API server."""

from __future__ import annotations

from typing import Any

from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

from fakecluster.rayside.autoscaler import ray_cluster
from fakecluster.rayside.autoscaler.platform import Platform
from fakecluster.rayside.autoscaler.seams import GET_PROVIDER, Fakes, replace_constant
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.world.kube_operator import Operator
from fakecluster.sim.world.world import World
from fakecluster.spec.pools import ClusterSpec

# The kubelet's back-off for a container that keeps exiting.
_FIRST_DELAY_S, _LONGEST_DELAY_S, _FORGIVEN_AFTER_S = 10, 300, 600


class KubeRay(Platform):
    """Ray's Kubernetes client is never built: the API server takes its place."""

    def __init__(self, world: World, patches: Patches) -> None:
        # It is set if the tests themselves run in a Ray pod.
        replace_constant(patches, node_provider, "RAY_HEAD_POD_NAME", None)
        self._operator = Operator(world, ray_cluster.render)
        self._api = self._operator.api
        self._world = world
        self._delay_s, self._restarted_s = 0.0, 0.0
        metadata = self._api.ray_cluster["metadata"]
        with Patches() as meanwhile:
            meanwhile.attribute(node_provider, "KubernetesHttpApiClient", self._client)
            self._produce = autoscaling_config.AutoscalingConfigProducer(
                metadata["name"], metadata["namespace"]
            )
        self._check_config()
        world.operator = self._operator
        self._operator.start()

    def fakes(self) -> Fakes:
        return {
            f"{node_provider.__name__}:KubernetesHttpApiClient": self._client,
            GET_PROVIDER: node_provider.KubeRayNodeProvider,  # Ray's own would cache it
        }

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

    def _client(self, *_: object, **__: object) -> object:
        return self._api

    def _source(self) -> ClusterSpec:
        return self._operator.spec  # Ray derives nothing from the fields that it patches itself

    def _make_config(self, spec: ClusterSpec) -> Any:
        with Patches() as patches:  # the reader has made its own remarks on the file
            patches.attribute(autoscaling_config.logger, "disabled", True)
            config = self._produce()
        # A RayCluster has no field for these two, so they go straight to the autoscaler.
        if spec.max_workers is not None:
            config["max_workers"] = spec.max_workers
        if spec.upscaling_speed not in ray_cluster.MODE_BY_SPEED:
            config["upscaling_speed"] = spec.upscaling_speed
        return config
