"""Anyscale compute configs, in the current schema and the legacy one."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from fakecluster.formats.clusters.detect import Found
from fakecluster.formats.clusters.instance_types import InstanceType, find_machine, looks_like_gcp
from fakecluster.formats.clusters.offerings import note_anyscale_offering
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.clusters.trees import first_present
from fakecluster.formats.values import Value, printable, quoted
from fakecluster.spec.pools import ClusterSpec, Pool
from fakecluster.spec.units import parse_bytes

_DEFAULT_MAX_NODES = 10  # in the anyscale 0.26 SDK
_NODE_KEYS = "name instance_type resources required_resources labels"
_IGNORED_NODE_KEYS = (
    "flags market_type use_spot fallback_to_ondemand required_labels physical_resources "
    "cloud_deployment advanced_instance_config advanced_configurations_json "
    "aws_advanced_configurations aws_advanced_configurations_json gcp_advanced_configurations_json"
)
_RAY_NAMES = {"cpu": "CPU", "gpu": "GPU"}
_GIVE_RESOURCES = "Give the node its resources, such as resources: {CPU: 4}."


@dataclass(frozen=True)
class _Schema:
    head: str
    workers: str
    minimum: str
    maximum: str


_CURRENT = _Schema("head_node", "worker_nodes", "min_nodes", "max_nodes")
_LEGACY = _Schema("head_node_type", "worker_node_types", "min_workers", "max_workers")


def read_compute_config(reading: Reading, found: Found) -> ClusterSpec | None:
    schema = _LEGACY if found.format == "anyscale-legacy" else _CURRENT
    config = reading.section(
        found.body,
        f"{schema.head} {schema.workers} max_workers max_resources auto_select_worker_config",
        "min_workers min_resources",
    )
    workers = tuple(
        _worker_pool(reading, schema, node) for node in reading.items(config[schema.workers])
    )
    selects = first_present(
        config["auto_select_worker_config"], config["flags"]["auto_select_worker_config"]
    )
    if is_selecting := reading.flag(selects, False):
        cause = "with auto_select_worker_config, Anyscale picks worker types that are not listed."
        report = reading.warn if workers else reading.add
        report(selects.key_problem(cause, f"List the types to test under {schema.workers}."))
    if config["min_resources"].data:
        reading.warn(config["min_resources"].key_problem("min_resources is not simulated."))
    head = _head_pool(reading, schema, config[schema.head], bool(workers) or is_selecting)
    if any(looks_like_gcp(node.instance_type or "") for node in reading.nodes.values()):
        reading.cloud = "gce"
    for name in reading.nodes:
        note_anyscale_offering(reading, name, reading.places[name], config)
    idle_s = reading.number(config["flags"]["idle_termination_seconds"], 300)
    settings = reading.cluster_settings(config, idle_timeout_s=idle_s, upscaling_speed=1.0)
    reading.notes.append("Anyscale runs its own autoscaler, which may decide otherwise than Ray's.")
    caps = _caps(reading, config)
    if reading.problems:
        return None
    return _capped(reading, ClusterSpec(head=head, pools=workers, **settings), caps)


def _caps(reading: Reading, config: Value) -> dict[str, tuple[Value, float]]:
    """Each cap on the whole cluster's resources, with its place. Older files have them as flags."""
    flags = config["flags"]
    given = {"CPU": flags["max-cpus"], "GPU": flags["max-gpus"]}
    for section in (flags["max_resources"], config["max_resources"]):
        given |= {_RAY_NAMES.get(key, key): x for key, x in reading.entries(section).items()}
    return {
        name: (value, most)
        for name, value in given.items()
        if (most := _amount(reading, name, value)) is not None
    }


def _capped(
    reading: Reading, spec: ClusterSpec, caps: dict[str, tuple[Value, float]]
) -> ClusterSpec:
    """Lower each pool's maximum to what the caps allow it alone. The cloud holds their sum."""
    spec = dataclasses.replace(spec, max_resources={name: most for name, (_, most) in caps.items()})
    if name := spec.passed_cap({pool.name: pool.min_workers for pool in spec.pools}):
        cause = f"the head and the pools' minimums have more {printable(name)} than this cap."
        reading.add(caps[name][0].problem(cause, "Raise it, or lower a minimum."))
        return spec
    for pool in spec.pools:
        rooms = (
            int((cap - spec.head.ray_resources.get(name, 0)) // pool.ray_resources[name])
            for name, cap in spec.max_resources.items()
            if pool.ray_resources.get(name)
        )
        most = min(rooms, default=pool.max_workers)
        if most < pool.max_workers:
            spec = spec.with_pool(pool.name, max_workers=most)
            reading.notes.append(f"max_resources limits {quoted(pool.name)} to {most:,} nodes.")
    return spec


def _head_pool(reading: Reading, schema: _Schema, node: Value, has_workers: bool) -> Pool:
    counts = f"{schema.minimum} {schema.maximum}"
    reading.section(node, _NODE_KEYS, f"{_IGNORED_NODE_KEYS} {counts}", closed=True)
    name = reading.text(node["name"], "") or "head-node"
    if name in reading.nodes:
        name += "-head"
    # The current SDK keeps work off such a head.
    is_unschedulable = has_workers and node["resources"].absent and schema is _CURRENT
    if is_unschedulable and node.absent:
        reading.notes.append("the head's machine is the cloud's default, and is not counted.")
        return reading.pool(name, node, {"CPU": 0}, InstanceType(0))
    declared: dict[str, float] = {"CPU": 0, "GPU": 0} if is_unschedulable else {}
    return _pool(reading, name, node, declared, is_head=True)


def _worker_pool(reading: Reading, schema: _Schema, node: Value) -> Pool:
    keys = f"{_NODE_KEYS} {schema.minimum} {schema.maximum}"
    reading.section(node, keys, _IGNORED_NODE_KEYS, closed=True)
    other = _CURRENT if schema is _LEGACY else _LEGACY
    for stranger, own in ((other.minimum, schema.minimum), (other.maximum, schema.maximum)):
        if stranger in node and own not in node:
            cause = f'"{stranger}" belongs to Anyscale\'s other schema.'
            reading.add(node[stranger].key_problem(cause, f'Did you mean "{own}"?'))
    name = reading.text(node["name"], "")
    if not name:
        name = reading.text(node["instance_type"], "workers")
        if name in reading.nodes:
            name += f"-{node.key}"
    default_max = _DEFAULT_MAX_NODES
    if schema is _LEGACY:
        default_max = reading.count(node[schema.minimum], 1)  # as Ray's release tooling has it
        if node[schema.maximum].absent:
            reading.notes.append(f"{quoted(name)} has no max_workers; {default_max} is assumed.")
    minimum, maximum = reading.limits(
        name, node[schema.minimum], node[schema.maximum], (0, default_max)
    )
    return _pool(reading, name, node, {}, is_head=False, min_workers=minimum, max_workers=maximum)


def _pool(
    reading: Reading,
    name: str,
    node: Value,
    declared: dict[str, float],
    *,
    is_head: bool,
    **settings: Any,
) -> Pool:
    declared = declared | _resources(reading, node["resources"])
    instance_type = reading.text(node["instance_type"], None)
    machine = find_machine(instance_type) if instance_type else _required_machine(reading, node)
    if machine is not None:
        # A node that hides its GPUs has no accelerator type either.
        gpus = 0 if declared.get("GPU") == 0 else machine.gpus
        seen = dataclasses.replace(machine, gpus=gpus, gpu_model=machine.detected_model)
        declared = seen.ray_resources(is_head=is_head) | declared
    elif "CPU" not in declared and instance_type:
        reading.refuse_instance_type(node["instance_type"], _GIVE_RESOURCES)
    elif "CPU" not in declared:
        cause = f"{node.path} has no instance_type, so its resources cannot be derived."
        reading.add(node.problem(cause, "Add an instance_type."))
    elif not instance_type:
        machine = InstanceType(declared["CPU"], declared.get("GPU", 0))
    labels = reading.labels(node["labels"])
    return reading.pool(name, node, declared, machine, instance_type, labels=labels, **settings)


def _resources(reading: Reading, value: Value) -> dict[str, float]:
    entries = {**reading.entries(value), **reading.entries(value["custom_resources"])}
    resources = {}
    for key, entry in entries.items():
        if key != "custom_resources" and not key.startswith("system_reserved_"):
            amount = _amount(reading, key, entry)
            if amount is not None:
                resources[_RAY_NAMES.get(key, key)] = amount
    return resources


def _required_machine(reading: Reading, node: Value) -> InstanceType | None:
    """A node may ask for a size instead of an instance type."""
    wanted = first_present(node["required_resources"], node["physical_resources"])
    cpus = reading.number(first_present(wanted["CPU"], wanted["cpu"]), None)
    if cpus is None:
        return None
    gpus = reading.number(first_present(wanted["GPU"], wanted["gpu"]), 0)
    model = first_present(wanted["accelerator"], node["required_labels"]["ray.io/accelerator-type"])
    return InstanceType(cpus, gpus, _bytes(reading, wanted["memory"]), reading.text(model, ""))


def _amount(reading: Reading, resource: str, value: Value) -> float | None:
    return _bytes(reading, value) if resource == "memory" else reading.number(value, None)


def _bytes(reading: Reading, value: Value) -> int | None:
    reading.used.add(value)
    return reading.parsed(value, parse_bytes, "a size such as 8Gi", None)
