"""Ray's KubeRay config producer and providers, on the simulated API server."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from ray.autoscaler._private import util
from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

from fakecluster.rayside.autoscaler import ray_cluster
from fakecluster.rayside.autoscaler.platform import V2Reader, refusal_as_input_error
from fakecluster.rayside.autoscaler.seams import GET_PROVIDER, Fakes, replace_constant
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.world.kube_operator import Operator
from fakecluster.sim.world.world import World
from fakecluster.spec.pools import ClusterSpec

# The kubelet's back-off for a container that keeps exiting.
_FIRST_DELAY_S, _LONGEST_DELAY_S, _FORGIVEN_AFTER_S = 10, 300, 600


class KubeRay:
    """A Platform. Ray's Kubernetes client is never built: the API server takes its place."""

    def __init__(self, world: World, patches: Patches) -> None:
        # It is set if the tests themselves run in a Ray pod.
        replace_constant(patches, node_provider, "RAY_HEAD_POD_NAME", None)
        self._operator = Operator(world, ray_cluster.render)
        self._api = self._operator.api
        self._world = world
        self._delay_s, self._restarted_s = 0.0, 0.0
        self._cached: tuple[ClusterSpec, str] | None = None
        metadata = self._api.ray_cluster["metadata"]
        with Patches() as meanwhile:
            meanwhile.attribute(node_provider, "KubernetesHttpApiClient", self._client)
            self._produce = autoscaling_config.AutoscalingConfigProducer(
                metadata["name"], metadata["namespace"]
            )
        with refusal_as_input_error():
            util.validate_config(json.loads(self._config_text()))
        world.operator = self._operator
        self._operator.start()

    def fakes(self) -> Fakes:
        return {
            f"{node_provider.__name__}:KubernetesHttpApiClient": self._client,
            GET_PROVIDER: node_provider.KubeRayNodeProvider,  # Ray's own would cache it
        }

    def v1_config_reader(self) -> Callable[[], dict[str, Any]]:
        return lambda: json.loads(self._config_text())

    def v2_config_reader(self) -> Any:
        return V2Reader(self._config_text)

    def after_tick(self) -> None:
        """A patch has woken the operator already."""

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

    def _config_text(self) -> str:
        """Produced anew only after an edit: Ray derives nothing from what it patches itself."""
        spec = self._operator.spec
        if self._cached is None or self._cached[0] is not spec:
            with Patches() as patches:  # the reader has made its own remarks on the file
                patches.attribute(autoscaling_config.logger, "disabled", True)
                config = self._produce()
            # A RayCluster has no field for these two, so they go straight to the autoscaler.
            if spec.max_workers is not None:
                config["max_workers"] = spec.max_workers
            if spec.upscaling_speed not in ray_cluster.MODE_BY_SPEED:
                config["upscaling_speed"] = spec.upscaling_speed
            self._cached = spec, json.dumps(config)
        return self._cached[1]
