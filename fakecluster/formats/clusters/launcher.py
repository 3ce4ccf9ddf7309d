"""Files for `ray up`, read by the rules of Ray's `prepare_config`."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from typing import Any

import yaml

from fakecluster.errors import nearest
from fakecluster.formats.clusters import tpus
from fakecluster.formats.clusters.detect import Found
from fakecluster.formats.clusters.environment import (
    account_for_worker_settings,
    autoscaler_environment,
    system_config,
    version_from_environment,
)
from fakecluster.formats.clusters.instance_types import (
    InstanceType,
    find_machine,
    gpu_model,
    looks_like_gcp,
)
from fakecluster.formats.clusters.offerings import note_launcher_offering
from fakecluster.formats.clusters.pod_variables import process_variables
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.clusters.releases import note_other_ray, pinned_ray, warn_of_newer_fields
from fakecluster.formats.clusters.running_node import note_running_node
from fakecluster.formats.clusters.start_commands import RayStart, read_start_commands
from fakecluster.formats.clusters.trees import (
    DefaultValue,
    fill_defaults,
    first_present,
    is_given,
    put,
)
from fakecluster.formats.values import Value, printable, quoted
from fakecluster.rayside.core.conversion import PROVIDERS_WITH_DEFAULTS, launcher_defaults_path
from fakecluster.spec.pools import HEAD_POOL, UNBOUNDED, ClusterSpec, Pool, default_store_bytes

_KEYS = (
    "provider available_node_types head_node_type max_workers idle_timeout_minutes upscaling_speed"
)
_IGNORED_KEYS = "min_workers initial_workers head_node worker_nodes worker_default_node_type"
_LEGACY_NAMES = {
    "head_node": "ray-legacy-head-node-type",
    "worker_nodes": "ray-legacy-worker-node-type",
}
_SWITCHES = ("disable_node_updaters", "disable_launch_config_check", "worker_liveness_check")
_GIVE_RESOURCES = "Give the node type its resources, such as resources: {CPU: 4}."


def add_defaults(config: Value) -> None:
    provider = config["provider"]["type"].raw
    if provider in PROVIDERS_WITH_DEFAULTS:
        fill_defaults(config, _provider_defaults(provider), deep=False)


def _convert_legacy_nodes(config: Value) -> None:
    """Files from before Ray 2 have head_node and worker_nodes in place of node types."""
    defaults = config["available_node_types"]
    node_types = put(config, "available_node_types", Value({}, "", config.source))
    for (key, name), node_type in zip(_LEGACY_NAMES.items(), defaults, strict=False):
        if old := config[key].data and config[key]:
            node_type = Value({"node_config": old}, "", old.source, old.line, old.column)
            node_type.data["resources"] = old["resources"]
            if key == "worker_nodes":
                node_type.data["min_workers"] = config["min_workers"]
        put(node_types, name, node_type)
    head = _LEGACY_NAMES["head_node"]
    put(config, "head_node_type", DefaultValue(head, head, config.source))


@functools.cache
def _provider_defaults(provider: str) -> dict[str, Any]:
    defaults = yaml.safe_load(launcher_defaults_path(provider).read_text("utf-8"))
    return {key: defaults[key] for key in _KEYS.split()}


def read_launcher(reading: Reading, found: Found) -> ClusterSpec | None:
    config = reading.section(found.body, _KEYS, _IGNORED_KEYS)
    provider = reading.text(reading.section(config["provider"], "type")["type"], "")
    settings = reading.cluster_settings(config, idle_timeout_s=300, upscaling_speed=1.0)
    has_default_types = isinstance(config["available_node_types"], DefaultValue)
    if has_default_types and any(key in config for key in _LEGACY_NAMES):
        _convert_legacy_nodes(config)
    node_types = reading.entries(config["available_node_types"])
    if not node_types:
        _refuse_without_node_types(reading, config, provider)
        return None
    if not is_given(config["available_node_types"]):
        reading.notes.append(f"the file has no node types, so Ray's defaults for {provider} apply.")
    head_name = _head_name(reading, config, list(node_types))
    cluster_max = UNBOUNDED if settings["max_workers"] is None else settings["max_workers"]
    pools = {
        name: _pool(reading, name, node_type, provider, name == head_name, cluster_max)
        for name, node_type in node_types.items()
    }
    head = pools.get(head_name) or reading.pool(head_name, config, {"CPU": 0}, InstanceType(0))
    workers = tuple(pool for pool in pools.values() if pool is not head or pool.max_workers)
    if not head.max_workers:
        head = dataclasses.replace(head, boot_s=0)
    instance_types = [node.instance_type or "" for node in reading.nodes.values()]
    if provider == "gcp" or any(map(looks_like_gcp, instance_types)):
        reading.cloud = "gce"
    for name, node_type in node_types.items():
        note_launcher_offering(reading, name, node_type, config["provider"])
    if reading.problems:
        return None
    _remark_on_cluster_max(reading, workers, cluster_max)

    on_head = read_start_commands(reading, config["head_start_ray_commands"])
    on_workers = read_start_commands(reading, config["worker_start_ray_commands"])
    environment = on_head.variables
    version = version_from_environment(environment) or "v2"  # `ray up` sets v2 since Ray 2.50
    of_autoscaler = {name: each for name, each in environment.items() if "AUTOSCALER_" in name}
    of_head = {name: each for name, each in environment.items() if name not in of_autoscaler}
    settings |= autoscaler_environment(reading, of_autoscaler)
    settings["system_config"] = system_config(reading, of_head)
    settings["head_variables"] = process_variables(reading, of_head)
    account_for_worker_settings(reading, on_workers.variables, environment)
    if passed := process_variables(reading, on_workers.variables):
        settings["worker_variables"] = {pool.name: passed for pool in workers}
    for name, node_type in node_types.items():
        pool, start = (head, on_head) if name == head.name else (pools[name], on_workers)
        _note_machine(reading, pool, node_type, start)
    _remark_on_ray(reading, config)
    if provider == "external":
        reading.notes.append("its external provider was not run. A simulated cloud stands in.")
    given = (config["provider"][key] for key in _SWITCHES)
    switches = {str(each.key): reading.flag(each, False) for each in given if not each.absent}
    return ClusterSpec(
        head=head,
        pools=workers,
        autoscaler=version,
        launcher=switches,
        detected=reading.detected,
        store_bytes=reading.store_bytes,
        **settings,
    )


def _note_machine(reading: Reading, pool: Pool, node_type: Value, start: RayStart) -> None:
    """The node type's resources override those of `ray start`, and Ray detects the rest."""
    machine = reading.nodes[pool.name].machine or InstanceType(0)
    found = {"CPU": machine.cpus, "GPU": math.ceil(machine.gpus)} | start.resources
    stated = dict.fromkeys(reading.entries(node_type["resources"]), 0.0)
    actual = found | stated | dict(reading.nodes[pool.name].resources)
    actual = {name: amount for name, amount in actual.items() if amount or name == "CPU"}
    attached = (
        each["acceleratorType"].raw for each in node_type["node_config"]["guestAccelerators"]
    )
    model = machine.detected_model or gpu_model(next(attached, ""))
    if start.store_bytes or machine.memory_bytes:
        default_bytes = default_store_bytes(machine.memory_bytes or 0)
        reading.store_bytes[pool.name] = start.store_bytes or default_bytes
    note_running_node(reading, pool, node_type, actual, labels=start.labels, model=model)


def _remark_on_ray(reading: Reading, config: Value) -> None:
    image = first_present(config["docker"]["head_image"], config["docker"]["image"])
    reading.use(image)
    pinned = pinned_ray(image.raw, "")
    note_other_ray(reading, pinned)
    for node_type in config["available_node_types"]:
        warn_of_newer_fields(reading, pinned, {node_type["idle_timeout_s"]: (2, 40)})


def _refuse_without_node_types(reading: Reading, config: Value, provider: str) -> None:
    if reading.problems:
        return
    remedy = "Add available_node_types, each with its resources, such as {CPU: 4}."
    if (provider and not is_given(config["available_node_types"])) or provider == "local":
        cause = (
            f"the file gives no node resources, and the {printable(provider)} provider has none."
        )
        reading.add(config["provider"]["type"].problem(cause, remedy))
    else:
        reading.add(config["available_node_types"].problem("there are no node types.", remedy))


def _head_name(reading: Reading, config: Value, names: list[str]) -> str:
    value = config["head_node_type"]
    name = reading.text(value, None)
    if name is None:  # no provider's default applies
        heads = [each for each in names if "head" in re.split(r"[^a-z]", each.lower())]
        if not heads:
            reading.notes.append("the file names no head_node_type, so the head has no CPUs.")
        return heads[0] if heads else HEAD_POOL
    if name not in names:
        guess = nearest(name, names) if is_given(value) else None
        cause = (
            f"head_node_type {'is' if is_given(value) else 'defaults to'} {quoted(name)}, "
            "which is not one of available_node_types."
        )
        remedy = f"Set it to one of: {printable(', '.join(names), 300)}."
        reading.add(value.problem(cause, f"Did you mean {quoted(guess)}?" if guess else remedy))
    return name


def _pool(
    reading: Reading, name: str, node_type: Value, provider: str, is_head: bool, cluster_max: int
) -> Pool:
    reading.section(
        node_type,
        "resources node_config min_workers max_workers idle_timeout_s labels priority",
        "docker initialization_commands worker_setup_commands",
        closed=True,
    )
    minimum, maximum = reading.limits(
        name, node_type["min_workers"], node_type["max_workers"], (0, 0 if is_head else cluster_max)
    )
    resources, machine, instance_type = _node(reading, node_type, provider, is_head)
    return reading.pool(
        name,
        node_type,
        resources,
        machine,
        instance_type,
        min_workers=minimum,
        max_workers=maximum,
        idle_timeout_s=reading.number(node_type["idle_timeout_s"], None),
        labels=reading.labels(node_type["labels"]),
        priority=reading.count(node_type["priority"], 0, minimum=-UNBOUNDED),
    )


def _node(
    reading: Reading, node_type: Value, provider: str, is_head: bool
) -> tuple[dict[str, float], InstanceType | None, str | None]:
    """What the autoscaler is told of a node, the machine itself, and its instance type."""
    declared: dict[str, float] = {}
    for key, entry in reading.entries(node_type["resources"]).items():
        reading.check_resource_name(entry)
        declared[key] = reading.count(reading.required(entry, "Give an amount."), 0)
    config = reading.section(node_type["node_config"], "InstanceType machineType")
    type_value = first_present(
        config["InstanceType"], config["machineType"], config["azure_arm_parameters"]["vmSize"]
    )
    instance_type = reading.text(type_value, None)
    if slice_type := _tpu_slice_type(reading, config):
        return tpus.head_resource(slice_type) | declared, None, slice_type
    if instance_type is None:
        if not declared and not _has_problem_inside(reading, node_type):
            cause = f"{node_type.path} has neither resources nor an instance type."
            reading.add(node_type.key_problem(cause, _GIVE_RESOURCES))
        is_sized = "CPU" in declared
        return (
            declared,
            InstanceType(declared["CPU"], declared.get("GPU", 0)) if is_sized else None,
            None,
        )

    machine = _with_attached_gpus(reading, find_machine(instance_type), config)
    ray_fills_in = provider == "aws" or (machine is not None and machine.cloud == "aws")
    if machine is None:
        if "CPU" not in declared and (ray_fills_in or not declared):
            reading.refuse_instance_type(type_value, _GIVE_RESOURCES)
    elif ray_fills_in:
        declared = machine.ray_resources(is_head=is_head) | declared
    elif not declared and machine.cloud == "gce":
        cause = f"{node_type.path} has no resources; ours come from its machine type."
        remedy = "Write them out: Ray fills them in only on AWS, and cannot scale by them here."
        reading.warn(node_type.key_problem(cause, remedy))
        declared = machine.ray_resources(is_head=is_head)
    elif not declared:
        cause = f"{node_type.path} has no resources, and Ray fills them in only on AWS."
        reading.add(node_type.key_problem(cause, _GIVE_RESOURCES))
    return declared, machine, instance_type


def _has_problem_inside(reading: Reading, node_type: Value) -> bool:
    return any(node_type.path in problem.cause for problem in reading.problems)


def _tpu_slice_type(reading: Reading, config: Value) -> str | None:
    accelerator = config["acceleratorConfig"]
    if accelerator.absent:
        return reading.text(config["acceleratorType"], None)
    generation = reading.text(accelerator["type"], "").lower().replace("_", "")
    return tpus.slice_type(generation, reading.text(accelerator["topology"], ""))


def _with_attached_gpus(
    reading: Reading, machine: InstanceType | None, config: Value
) -> InstanceType | None:
    """On GCP, GPUs are added to a general-purpose machine."""
    if machine is None or machine.gpus:
        return machine
    gpus = sum(reading.count(each["acceleratorCount"], 0) for each in config["guestAccelerators"])
    return dataclasses.replace(machine, gpus=gpus)


def _remark_on_cluster_max(reading: Reading, pools: tuple[Pool, ...], cluster_max: int) -> None:
    place = reading.places["max_workers"]
    if (least := sum(pool.min_workers for pool in pools)) > cluster_max:
        cause = f"max_workers is {cluster_max}, but the pools' min_workers add up to {least}."
        reading.warn(place.problem(cause, "Raise max_workers: ray up refuses this file."))
    elif isinstance(place, DefaultValue) and pools:
        note = f"the file has no max_workers, so Ray's default of {cluster_max} caps all pools."
        reading.notes.append(note)
