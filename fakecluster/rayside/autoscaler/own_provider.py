"""A node provider of the user's own, as a subclass of AutoscalingCluster may name.

It starts nodes as Ray's fake provider does, through `ray._private.node.Node`, which is simulated.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Mapping
from typing import Any

from ray.autoscaler._private import providers, util

from fakecluster.rayside.autoscaler.platform import V2Reader
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.patching.undo import Patches


class OwnProvider:
    """A Platform. We cannot see what the provider waits for, so no tick is left out."""

    def __init__(self, config: Mapping[str, Any], gcs_address: str) -> None:
        if not config["provider"].get("disable_node_updaters"):
            raise refusal("A provider whose nodes are set up over SSH (disable_node_updaters)")
        # A launcher's thread would run beside the virtual clock.
        section = {**config["provider"], "foreground_node_launch": True, "gcs_address": gcs_address}
        with Patches() as patches:  # Ray warns of legacy fields that its own defaults add
            patches.attribute(util.logger, "disabled", True)
            self._text = json.dumps(util.prepare_config({**config, "provider": section}))
        self._provider: Any = None
        self._looks = itertools.count()

    def fakes(self) -> dict[str, Any]:
        return {"_get_node_provider": self._get_provider}

    def v1_config_reader(self) -> Callable[[], dict[str, Any]]:
        return lambda: json.loads(self._text)

    def v2_config_reader(self) -> Any:
        return V2Reader(lambda: self._text)

    def after_tick(self) -> None:
        """The provider has acted already."""

    def fingerprint(self) -> object:
        return next(self._looks)

    def _get_provider(self, section: dict[str, Any], cluster_name: str, **_: object) -> Any:
        """Ray's own cache would hand this cluster's provider to the next."""
        if self._provider is None:
            self._provider = providers._get_node_provider(section, cluster_name, use_cache=False)
        return self._provider
