"""How the autoscaler reaches its configuration and its machines."""

from __future__ import annotations

import abc
import json
from collections.abc import Callable
from typing import Any

from ray.autoscaler._private import util

from fakecluster.errors import InputError, Problem
from fakecluster.rayside.autoscaler.config import autoscaling_config
from fakecluster.rayside.autoscaler.provider import SimulatedProvider, provider_section
from fakecluster.rayside.autoscaler.updaters import COMMANDS
from fakecluster.rayside.autoscaler.validation import validate_config
from fakecluster.rayside.quiet import silenced
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.world.world import World
from fakecluster.spec.pools import ClusterSpec

PATCHES = PatchTable()


@PATCHES.computed("ray.autoscaler._private.providers:_get_node_provider")
def _get_provider(*, platform: Platform) -> object:
    """Ray's own reaches a cloud, and its cache would hand this cluster's provider to the next."""
    return lambda section, cluster_name, **_: platform.provider(section, cluster_name)


class Platform(abc.ABC):
    """What the autoscaler gets its configuration and its nodes from. It outlives restarts."""

    _cached: tuple[object, str] | None = None

    @abc.abstractmethod
    def provider(self, section: dict[str, Any], cluster_name: str) -> Any: ...

    @abc.abstractmethod
    def _source(self) -> Any:
        """What the configuration is made from. It is the same object until somebody edits it."""

    @abc.abstractmethod
    def _make_config(self, source: Any) -> Any: ...

    def fingerprint(self) -> object:
        """Its own state, so that a tick that changes only this still counts as activity."""
        return None

    def may_answer_otherwise(self) -> bool:
        """Whether the next tick may get other answers, even if the cluster stays as it is."""
        return False

    def restart_delay_s(self) -> float | None:
        """How long the autoscaler stays down after it has exited. None: for good."""
        return None

    def take_wait_s(self) -> float:
        """How long calls have kept the autoscaler waiting, since this was last asked."""
        return 0

    def config_text(self) -> str:
        source = self._source()
        if self._cached is None or self._cached[0] is not source:
            with silenced(util.logger):  # Ray warns of legacy fields that its own defaults add
                self._cached = source, json.dumps(self._make_config(source))
        return self._cached[1]

    def read_config(self) -> Any:
        """A new copy each time, since v1 writes into its configuration."""
        return json.loads(self.config_text())

    def _check_config(self) -> None:
        """Raise an InputError if Ray refuses the configuration."""
        try:
            validate_config(self.read_config())
        except Exception as error:
            reason = getattr(error, "message", error)  # jsonschema's full text is pages long
            where = ".".join(map(str, getattr(error, "absolute_path", ()))) or "the cluster"
            raise InputError(Problem(where, f"Ray's autoscaler refuses this: {reason}")) from None


class Launcher(Platform):
    """The cluster launcher's way: a configuration file and a NodeProvider."""

    def __init__(
        self, world: World, on_error: Callable[[Exception], None], before_change: Callable[[], None]
    ) -> None:
        self._world = world
        self._provider = SimulatedProvider(world, on_error, before_change)
        self._check_config()

    def provider(self, section: dict[str, Any], cluster_name: str) -> Any:
        return self._provider

    def _source(self) -> ClusterSpec:
        return self._world.spec

    def _make_config(self, spec: ClusterSpec) -> Any:
        config = autoscaling_config(spec, provider_section(spec))
        return util.prepare_config(config | (COMMANDS if spec.has_updaters else {}))


class V2Reader:
    """An IConfigReader that parses the configuration only when it has changed."""

    def __init__(self, read_text: Callable[[], str]) -> None:
        self._read_text = read_text
        self._text = ""
        self.refresh_cached_autoscaling_config()

    def get_cached_autoscaling_config(self) -> Any:
        return self._config

    def refresh_cached_autoscaling_config(self) -> None:
        from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig

        if (text := self._read_text()) != self._text:
            config = json.loads(text)
            has_no_updaters = config["provider"].get("disable_node_updaters", False)
            self._config = AutoscalingConfig(config, skip_content_hash=has_no_updaters)
            self._text = text
