"""The settings that a cluster file can state, by the names that `--try` has for them."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.clusters.pod_machines import TYPE_LABEL
from fakecluster.formats.clusters.serve_config import deployment_configs
from fakecluster.formats.clusters.trees import first_present, is_given
from fakecluster.formats.values import Value
from fakecluster.spec.pools import Pool
from fakecluster.spec.serving import Deployment
from fakecluster.spec.units import number_or_nan


class Role(enum.Enum):
    """What a setting does, which decides the values that are worth trying."""

    LEAST = enum.auto()  # nodes or replicas that always run
    MOST = enum.auto()  # a cap on them
    FIXED = enum.auto()  # their number, where nothing scales
    LINGER = enum.auto()  # how long one stays after it is needed
    HESITATE = enum.auto()  # how long before one is added
    TARGET = enum.auto()  # the requests for each replica
    MACHINE = enum.auto()
    OTHER = enum.auto()


@dataclass(frozen=True)
class Knob:
    """One setting. Its values are in nodes or seconds, and the file has them divided by `unit`."""

    name: str
    role: Role
    place: Value
    today: Any
    unit: int = 1
    pool: str | None = None
    deployment: str | None = None
    at_most: tuple[str, ...] = ()  # the settings that it must not exceed
    values: tuple[Any, ...] = field(default=(), compare=False)  # those to try

    @property
    def is_time(self) -> bool:
        return self.role in (Role.LINGER, Role.HESITATE)

    def written(self, value: Any) -> Any:
        """The value as the file must have it."""
        if isinstance(value, str | bool):
            return value
        number = round(value / self.unit, 6)
        return number if number % 1 else int(number)


def named_knobs(file: ClusterFile) -> dict[str, Knob]:
    """All that this format has a key for, whether or not the file gives it."""
    found = [*_of_cluster(file)]
    for pool in file.spec.pools:
        found += _of_pool(file, pool)
    configs = deployment_configs(file.serve_config) if file.serve_config else {}
    for deployment in file.service.deployments:
        if config := configs.get((deployment.application, deployment.name)):
            found += _of_deployment(deployment, config)
    return {knob.name: knob for knob in found}


def _of_cluster(file: ClusterFile) -> Iterator[Knob]:
    spec, idle = file.spec, file.places["idle_timeout_minutes"]
    if not spec.autoscaler:
        return
    if not file.format.startswith("anyscale"):
        unit = 1 if spec.kuberay else 60
        yield Knob("idle_timeout", Role.LINGER, idle, spec.idle_timeout_s, unit)
    elif is_given(flag := file.body["flags"]["idle_termination_seconds"]) and idle.absent:
        yield Knob("idle_timeout", Role.LINGER, flag, spec.idle_timeout_s)
    if file.format in ("launcher", "anyscale-legacy") and spec.max_workers is not None:
        yield Knob("max_workers", Role.MOST, file.places["max_workers"], spec.max_workers)


def _of_pool(file: ClusterFile, pool: Pool) -> Iterator[Knob]:
    spec, group = file.spec, file.places[pool.name]
    hosts = int(group["numOfHosts"].data or 1) if spec.kuberay else 1

    def knob(key: str, role: Role, place: Value, today: Any, unit: int = 1, *at_most: str) -> Knob:
        caps = tuple(f"{pool.name}.{each}" for each in at_most)
        return Knob(f"{pool.name}.{key}", role, place, today, unit, pool.name, at_most=caps)

    least, most = (file.places[f"{pool.name}.{key}"] for key in ("min_workers", "max_workers"))
    yield knob("min_workers", Role.LEAST, least, pool.min_workers, hosts, "max_workers")
    yield knob("max_workers", Role.MOST, most, pool.max_workers, hosts)
    if not spec.autoscaler:
        yield knob("replicas", Role.FIXED, group["replicas"], pool.fixed_workers, hosts)
    elif spec.autoscaler == "v2" and file.format in ("kuberay", "launcher"):
        own = group["idleTimeoutSeconds" if spec.kuberay else "idle_timeout_s"]
        today_s = spec.idle_timeout_s if pool.idle_timeout_s is None else pool.idle_timeout_s
        yield knob("idle_timeout", Role.LINGER, own, today_s)
    machine = file.offerings[pool.name].instance_type
    yield knob("instance_type", Role.MACHINE, _machine_place(file, group), machine or None)


def _machine_place(file: ClusterFile, group: Value) -> Value:
    if file.spec.kuberay:
        selector = (group if file.format == "helm" else group["template"]["spec"])["nodeSelector"]
        given = (each for each in selector if str(each.key).endswith("instance-type"))
        return next(given, selector[TYPE_LABEL])
    if file.format != "launcher":
        return group["instance_type"]
    config = group["node_config"]
    azure = config["azure_arm_parameters"]["vmSize"]
    return first_present(config["InstanceType"], config["machineType"], azure)


def _of_deployment(deployment: Deployment, config: Value) -> Iterator[Knob]:
    scaling, name = config["autoscaling_config"], deployment.key
    is_auto = config["num_replicas"].data == "auto"
    in_effect = deployment.options.get("autoscaling_config")

    def knob(place: Value, role: Role, default: Any, *at_most: str) -> Knob:
        given = place.data if is_given(place) else (in_effect or {}).get(place.key)
        number = default if given is None else number_or_nan(given)
        today = number if number is None or number % 1 else int(number)
        caps = tuple(f"{name}.{each}" for each in at_most)
        return Knob(f"{name}.{place.key}", role, place, today, deployment=name, at_most=caps)

    if in_effect is None and not is_auto:
        yield knob(config["num_replicas"], Role.FIXED, None)
        return
    # The defaults are those of Serve's AutoscalingConfig.
    yield knob(scaling["min_replicas"], Role.LEAST, 1, "max_replicas", "initial_replicas")
    yield knob(scaling["initial_replicas"], Role.OTHER, None, "max_replicas")
    yield knob(scaling["max_replicas"], Role.MOST, 100 if is_auto else 1)
    yield knob(scaling["target_ongoing_requests"], Role.TARGET, 2)
    yield knob(scaling["upscale_delay_s"], Role.HESITATE, 30)
    yield knob(scaling["downscale_delay_s"], Role.LINGER, 600)
