"""Ray's KubeRay config producer and providers, on the simulated API server."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import requests
from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

from fakecluster.rayside.autoscaler import ray_cluster
from fakecluster.rayside.autoscaler.platform import Platform
from fakecluster.rayside.autoscaler.seams import PACKAGE
from fakecluster.rayside.quiet import silenced
from fakecluster.sim.patching import copies
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.world.kube.api import ApiRefusal, ApiServer
from fakecluster.sim.world.kube.operator import Operator
from fakecluster.sim.world.kube.pods import BackOff, Manifest
from fakecluster.sim.world.world import World
from fakecluster.spec import faults

_PATCHES = PatchTable()


@_PATCHES.computed(f"{node_provider.__name__}:KubernetesHttpApiClient")
def _client(*, client: _Client) -> object:
    """Ray's Kubernetes client is never built: the API server takes its place."""
    return lambda *_, **__: client


@_PATCHES.on_import(f"{node_provider.__name__}:RAY_HEAD_POD_NAME")
def _forget_head_pod(*, patches: Patches) -> None:
    """It is set if the tests themselves run in a Ray pod."""
    copies.rebind_constant(PACKAGE, "RAY_HEAD_POD_NAME", None, patches)


@_PATCHES.on_import(f"{autoscaling_config.__name__}:time")
def _count_sleeps(*, client: _Client, patches: Patches) -> None:
    """The producer sleeps between its tries, which must hold the round up and not end it."""
    patches.attribute(autoscaling_config, "time", types.SimpleNamespace(sleep=client.wait))


class _Client:
    """Ray's IKubernetesHttpApiClient, which raises what `requests` would."""

    def __init__(self, api: ApiServer, before_write: Callable[[], None]) -> None:
        self._api, self._before_write = api, before_write
        self.waited_s = 0.0

    def wait(self, seconds: float) -> None:
        self.waited_s += seconds

    def get(self, path: str) -> Manifest:
        return self._call(self._api.read, path)

    def patch(self, path: str, payload: Any, content_type: str = "") -> Manifest:
        self._before_write()
        return self._call(self._api.write, "PATCH", path, payload)

    def delete(self, path: str) -> Manifest:
        self._before_write()
        return self._call(self._api.write, "DELETE", path)

    def _call(self, request: Callable[..., Manifest], *arguments: object) -> Manifest:
        try:
            return request(*arguments)
        except ApiRefusal as refusal:
            if refusal.status is None:
                self.wait(node_provider.KUBERAY_REQUEST_TIMEOUT_S)
                raise requests.ReadTimeout(refusal.description) from refusal
            response = requests.Response()
            response.status_code = refusal.status
            raise requests.HTTPError(refusal, response=response) from refusal


class KubeRay(Platform):
    def __init__(self, world: World, patches: Patches, before_change: Callable[[], None]) -> None:
        self._operator = Operator(world, ray_cluster.render)
        self._api = self._operator.api
        self._world = world
        self._client = _Client(self._api, before_change)
        self._back_off = BackOff()
        metadata = self._api.ray_cluster["metadata"]
        copies.rebind_in(PACKAGE, _PATCHES.apply(patches, client=self._client), patches)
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
        return len(self._api.writes)

    def may_answer_otherwise(self) -> bool:
        is_flaky = any(error.every > 1 for error in self._world.faults.of(faults.ApiError))
        return is_flaky or self._api.catches_up_s >= self._world.now

    def take_wait_s(self) -> float:
        waited_s, self._client.waited_s = self._client.waited_s, 0
        return waited_s

    def restart_delay_s(self) -> float | None:
        if not self._api.pods[self._world.head.name].restarts_in_place:
            return None
        return self._back_off.next_delay_s(self._world.now)

    def _source(self) -> object:
        if any(isinstance(x, faults.ApiError | faults.ApiTimeout) for x in self._world.faults):
            return object()  # the producer's own call must meet the fault
        return self._operator.spec  # Ray derives nothing from the fields that it patches itself

    def _make_config(self, _: object) -> Any:
        spec = self._operator.spec
        # The reader has made its own remarks on the file.
        with silenced(autoscaling_config.logger):
            config = self._produce()
        # A RayCluster has no field for these two, so they go straight to the autoscaler.
        if spec.max_workers is not None:
            config["max_workers"] = spec.max_workers
        if spec.upscaling_speed not in ray_cluster.MODE_BY_SPEED:
            config["upscaling_speed"] = spec.upscaling_speed
        return config
