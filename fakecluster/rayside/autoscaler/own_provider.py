"""A node provider of the user's own, as a subclass of AutoscalingCluster may name.

It starts nodes as Ray's fake provider does, through `ray._private.node.Node`, which is simulated.
With a command runner of its own, Ray's node updaters set its nodes up.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

from ray.autoscaler._private import providers, util
from ray.autoscaler.node_provider import NodeProvider

from fakecluster.rayside.autoscaler.platform import Platform
from fakecluster.rayside.stand_ins import RayPatchTable, refusal

_OVER_SSH = "A provider whose nodes are set up over SSH (disable_node_updaters)"
PATCHES = RayPatchTable()
PATCHES.refuse("ray.autoscaler._private.command_runner:SSHCommandRunner", _OVER_SSH)


class OwnProvider(Platform):
    """We cannot see what the provider waits for, so no tick is left out."""

    def __init__(self, read_config: Callable[[], Mapping[str, Any]], gcs_address: str) -> None:
        self._read_config = read_config
        self._gcs_address = gcs_address
        self._provider: Any = None
        self._looks = itertools.count()
        section = read_config()["provider"]
        runner = providers._get_node_provider_cls(section).get_command_runner
        if runner is NodeProvider.get_command_runner and not section.get("disable_node_updaters"):
            raise refusal(_OVER_SSH)

    def fingerprint(self) -> object:
        return next(self._looks)

    def _source(self) -> Mapping[str, Any]:
        return self._read_config()

    def _make_config(self, config: Mapping[str, Any]) -> Any:
        section = {**config["provider"], "gcs_address": self._gcs_address}
        return util.prepare_config({**config, "provider": section})

    def provider(self, section: dict[str, Any], cluster_name: str) -> Any:
        if self._provider is None:
            self._provider = providers._get_node_provider_cls(section)(section, cluster_name)
        return self._provider
