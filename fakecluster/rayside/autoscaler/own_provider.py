"""A node provider of the user's own, as a subclass of AutoscalingCluster may name.

It starts nodes as Ray's fake provider does, through `ray._private.node.Node`, which is simulated.
With a command runner of its own, Ray's node updaters set its nodes up.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Mapping
from typing import Any

from ray.autoscaler._private import providers, util
from ray.autoscaler.node_provider import NodeProvider

from fakecluster.rayside.autoscaler.platform import V2Reader
from fakecluster.rayside.autoscaler.seams import GET_PROVIDER, Fakes
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.patching.undo import Patches

_OVER_SSH = "A provider whose nodes are set up over SSH (disable_node_updaters)"


class OwnProvider:
    """A Platform. We cannot see what the provider waits for, so no tick is left out."""

    def __init__(self, read_config: Callable[[], Mapping[str, Any]], gcs_address: str) -> None:
        self._read_config = read_config
        self._gcs_address = gcs_address
        self._cached: tuple[Mapping[str, Any], str] | None = None
        self._provider: Any = None
        self._looks = itertools.count()
        section = read_config()["provider"]
        runner = providers._get_node_provider_cls(section).get_command_runner
        if runner is NodeProvider.get_command_runner and not section.get("disable_node_updaters"):
            raise refusal(_OVER_SSH)

    def fakes(self) -> Fakes:
        def refuse(*_: object, **__: object) -> None:
            raise refusal(_OVER_SSH)

        return {
            GET_PROVIDER: self._get_provider,
            "ray.autoscaler._private.command_runner:SSHCommandRunner": refuse,
        }

    def v1_config_reader(self) -> Callable[[], dict[str, Any]]:
        return lambda: json.loads(self._config_text())

    def v2_config_reader(self) -> Any:
        return V2Reader(self._config_text)

    def after_tick(self) -> None:
        """The provider has acted already."""

    def fingerprint(self) -> object:
        return next(self._looks)

    def _config_text(self) -> str:
        config = self._read_config()
        if self._cached is None or self._cached[0] is not config:
            section = {**config["provider"], "gcs_address": self._gcs_address}
            with Patches() as patches:  # Ray warns of legacy fields that its own defaults add
                patches.attribute(util.logger, "disabled", True)
                prepared = util.prepare_config({**config, "provider": section})
            self._cached = config, json.dumps(prepared)
        return self._cached[1]

    def _get_provider(self, section: dict[str, Any], cluster_name: str, **_: object) -> Any:
        """Ray's own cache would hand this cluster's provider to the next."""
        if self._provider is None:
            self._provider = providers._get_node_provider_cls(section)(section, cluster_name)
        return self._provider
