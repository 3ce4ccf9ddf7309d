"""The cloud, as a NodeProvider. One serves both versions of the autoscaler."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ray.autoscaler import tags
from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.autoscaler.node_provider import NodeProvider

from fakecluster.injection.faults_in_force import CloudRefusal
from fakecluster.rayside.autoscaler.updaters import SimulatedShell
from fakecluster.sim.world.cloud import Machine
from fakecluster.sim.world.world import World
from fakecluster.spec.pools import ClusterSpec

_ALWAYS = {
    "type": "external",
    "module": f"{__name__}.SimulatedProvider",
    "foreground_node_launch": True,
}
PROVIDER_SECTION = {**_ALWAYS, "disable_node_updaters": True, "disable_launch_config_check": True}


def provider_section(spec: ClusterSpec) -> dict[str, Any]:
    """A launcher file gets Ray's own defaults for these switches, unless it sets them."""
    return PROVIDER_SECTION if spec.launcher is None else {**_ALWAYS, **spec.launcher}


class SimulatedProvider(NodeProvider):  # type: ignore[misc]
    """Ray's provider for our cloud. `on_error` gets our own errors, which Ray would swallow."""

    def __init__(
        self, world: World, on_error: Callable[[Exception], None], before_change: Callable[[], None]
    ) -> None:
        super().__init__(provider_section(world.spec), "fakecluster")
        self._world = world
        self._cloud = world.cloud
        self._on_error = on_error
        self._before_change = before_change
        self._known: dict[str, Machine] = {}  # Ray asks about a machine after it has ended it
        self._has_updaters = world.spec.has_updaters
        self._cloud.machines[world.head.name].tags = {
            tags.TAG_RAY_NODE_KIND: tags.NODE_KIND_HEAD,
            tags.TAG_RAY_USER_NODE_TYPE: world.head.pool,
            tags.TAG_RAY_NODE_STATUS: tags.STATUS_UP_TO_DATE,
        }

    def non_terminated_nodes(self, tag_filters: Mapping[str, str]) -> list[str]:
        machines = self._cloud.machines
        self._known.update(machines)
        if not tag_filters:
            return list(machines)
        return [name for name in machines if tag_filters.items() <= self.node_tags(name).items()]

    def is_running(self, node_id: str) -> bool:
        return node_id in self._cloud.machines

    def is_terminated(self, node_id: str) -> bool:
        return not self.is_running(node_id)

    def node_tags(self, node_id: str) -> dict[str, str]:
        machine = self._known[node_id]
        if machine.joined and not self._has_updaters:  # one would set this once Ray had started
            machine.tags[tags.TAG_RAY_NODE_STATUS] = tags.STATUS_UP_TO_DATE
        return machine.tags

    def set_node_tags(self, node_id: str, new_tags: Mapping[str, str]) -> None:
        self._known[node_id].tags.update(new_tags)
        self._world.changed()

    def get_command_runner(self, log_prefix: str, node_id: str, *_: Any) -> SimulatedShell:
        return SimulatedShell(self._world, self._known[node_id])

    def internal_ip(self, node_id: str) -> str:
        return self._known[node_id].node.ip

    external_ip = internal_ip

    def create_node_with_resources_and_labels(
        self,
        node_config: Any,
        node_tags: Mapping[str, str],
        count: int,
        resources: Mapping[str, float],
        labels: Mapping[str, str],
    ) -> None:
        # v1 merges what a live node reports into `resources`; a machine is as its pool says.
        try:
            for _ in range(count):
                self._before_change()
                self._cloud.launch(node_tags[tags.TAG_RAY_USER_NODE_TYPE], node_tags)
        except CloudRefusal as refusal:
            raise NodeLaunchException(refusal.category, refusal.description, None) from refusal
        except Exception as error:
            self._on_error(error)
            raise

    def terminate_node(self, node_id: str) -> None:
        self._before_change()
        self._cloud.terminate(node_id)
