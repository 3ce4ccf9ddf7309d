"""A RayService's applications and deployments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from fakecluster.errors import Problem
from fakecluster.spec.units import number_or_nan

_DEFAULT_POLICY = "ray.serve.autoscaling_policy.default_autoscaling_policy"


@dataclass(frozen=True)
class Deployment:
    """`options` are in Serve's spelling. `key` is its name, or APPLICATION:NAME if two share it."""

    key: str
    application: str
    name: str
    options: Mapping[str, Any]
    place: Problem = field(repr=False)  # without a cause
    batch_size: int | None = None  # for a model: the requests that its engine works on at once
    is_listed: bool = True  # False if only the workload names it

    @property
    def policy(self) -> dict[str, Any]:
        return _entries(_entries(self.options.get("autoscaling_config")).get("policy"))

    @property
    def states_resources(self) -> bool:
        """False if its code decides what a replica needs. Then Serve's default is assumed."""
        return "ray_actor_options" in self.options or "placement_group_bundles" in self.options

    def needs(self) -> list[dict[str, float]]:
        """What one replica asks of one node: itself, or each of its bundles."""
        if bundles := _items(self.options.get("placement_group_bundles")):
            return [_amounts(bundle) for bundle in bundles]
        actor = _entries(self.options.get("ray_actor_options"))
        named = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
        own = {"CPU": 1, **{name: actor[key] for name, key in named.items() if key in actor}}
        if model := actor.get("accelerator_type"):
            own[f"accelerator_type:{model}"] = 0.001
        return [_amounts(own | _entries(actor.get("resources")))]

    def selectors(self) -> list[dict[str, str]]:
        """The label selector of each bundle. Without bundles: the replica's, and its fallbacks."""
        if bundles := _items(self.options.get("placement_group_bundles")):
            given = _items(self.options.get("placement_group_bundle_label_selector"))
            given = given if len(given) == len(bundles) else (given[:1] or [{}]) * len(bundles)
        else:
            actor = _entries(self.options.get("ray_actor_options"))
            holders = map(_entries, (actor, *_items(actor.get("fallback_strategy"))))
            given = [holder.get("label_selector") for holder in holders]
        return [{key: str(text) for key, text in _entries(each).items()} for each in given]

    def count(self, *path: str, default: int) -> int:
        """The whole number at a path of options, quoted or not."""
        found: Any = self.options
        for key in path:
            found = _entries(found).get(key)
        return int(number) if 0 <= (number := number_or_nan(found)) < 2**63 else default

    @property
    def least_replicas(self) -> int:
        """The fewest that Serve keeps."""
        least = self.count("autoscaling_config", "min_replicas", default=1)
        return self.count("num_replicas", default=least)


def _entries(data: object) -> dict[str, Any]:
    return dict(data) if isinstance(data, Mapping) else {}


def _items(data: object) -> list[Any]:
    return data if isinstance(data, list) else []


def _amounts(data: object) -> dict[str, float]:
    numbers = {name: number_or_nan(amount) for name, amount in _entries(data).items()}
    return {name: x if x % 1 else int(x) for name, x in numbers.items() if 0 < x < 2**63}


@dataclass(frozen=True)
class Application:
    name: str
    policy: Mapping[str, Any]  # its autoscaling_policy; empty if it has none
    place: Problem = field(repr=False)  # without a cause


@dataclass(frozen=True)
class Service:
    """What `serveConfigV2` says. `problems` matter only to `check`, and to traffic."""

    deployments: tuple[Deployment, ...] = ()
    proxy_location: str = "EveryNode"
    proxy_place: Problem = field(default=Problem("", ""), repr=False, compare=False)
    problems: tuple[Problem, ...] = ()
    applications: tuple[Application, ...] = ()
    request_timeout_s: float | None = None

    def own_policies(self) -> Iterator[tuple[str, Problem]]:
        """The import path and the place of each autoscaling policy that is not Serve's default."""
        owners: tuple[Application | Deployment, ...] = (*self.applications, *self.deployments)
        for owner in owners:
            path = str(owner.policy.get("policy_function", _DEFAULT_POLICY))
            if path.replace(":", ".") != _DEFAULT_POLICY:
                yield path, owner.place


def module_of(import_path: str) -> str:
    """The module in either of Serve's spellings: `module:name` or `module.name`."""
    return import_path.rpartition(":" if ":" in import_path else ".")[0]
