"""How the autoscaler reaches its configuration and its machines."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from ray.autoscaler._private import util

from fakecluster.errors import InputError, Problem
from fakecluster.rayside.autoscaler.config import autoscaling_config
from fakecluster.rayside.autoscaler.provider import SimulatedProvider, provider_section
from fakecluster.rayside.autoscaler.seams import GET_PROVIDER, Fakes
from fakecluster.rayside.autoscaler.updaters import COMMANDS
from fakecluster.rayside.autoscaler.validation import validate_config
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.world.world import World
from fakecluster.spec.pools import ClusterSpec


class Platform(Protocol):
    """What the autoscaler gets its nodes from. It outlives the autoscaler's restarts."""

    def fakes(self) -> Fakes: ...

    def v1_config_reader(self) -> Callable[[], dict[str, Any]]: ...

    def v2_config_reader(self) -> Any: ...

    def after_tick(self) -> None:
        """Act on what the autoscaler has asked for."""

    def fingerprint(self) -> object:
        """Its own state, so that a tick that changes only this still counts as activity."""


@contextlib.contextmanager
def refusal_as_input_error() -> Iterator[None]:
    """For Ray's first look at a configuration."""
    try:
        yield
    except Exception as error:
        reason = getattr(error, "message", error)  # jsonschema's full text is pages long
        where = ".".join(map(str, getattr(error, "absolute_path", ()))) or "the cluster"
        raise InputError(Problem(where, f"Ray's autoscaler refuses this: {reason}")) from None


class Launcher:
    """The cluster launcher's way: a configuration file and a NodeProvider."""

    def __init__(self, world: World, on_error: Callable[[Exception], None]) -> None:
        self._world = world
        self._provider = SimulatedProvider(world, on_error)
        self._cached: tuple[ClusterSpec, str] | None = None
        with refusal_as_input_error():
            validate_config(json.loads(self._config_text()))

    def fakes(self) -> Fakes:
        return {GET_PROVIDER: lambda *_, **__: self._provider}

    def v1_config_reader(self) -> Callable[[], dict[str, Any]]:
        return lambda: json.loads(self._config_text())  # afresh: v1 writes into its configuration

    def v2_config_reader(self) -> Any:
        return V2Reader(self._config_text)

    def after_tick(self) -> None:
        """The provider has acted already."""

    def fingerprint(self) -> object:
        return None

    def _config_text(self) -> str:
        spec = self._world.spec
        if self._cached is None or self._cached[0] is not spec:
            with Patches() as patches:  # Ray warns of legacy fields that its own defaults add
                patches.attribute(util.logger, "disabled", True)
                config = autoscaling_config(spec, provider_section(spec))
                config = util.prepare_config(config | (COMMANDS if spec.has_updaters else {}))
            self._cached = spec, json.dumps(config)
        return self._cached[1]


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
