"""The machines under a RayCluster's pods: which type each group has, and the room on one."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from fakecluster.errors import unknown_name
from fakecluster.formats.clusters.instance_types import (
    InstanceType,
    find_machine,
    gpu_model,
    nearest_instance_type,
)
from fakecluster.formats.clusters.kuberay_groups import KubeRayGroup
from fakecluster.formats.clusters.manifest import Manifest
from fakecluster.formats.clusters.offerings import market_named
from fakecluster.formats.clusters.placeholders import find_placeholder
from fakecluster.formats.clusters.pod_sizes import pod_size, shares_gpus
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.clusters.trees import put, within
from fakecluster.formats.values import Value, printable, quoted
from fakecluster.spec.machines import (
    CLUSTER_AUTOSCALER,
    GPU_DEVICE,
    KARPENTER,
    ON_DEMAND,
    RAY_NAME_OF,
    SPOT,
    MachineType,
    Offering,
    Packing,
    shortfall,
)
from fakecluster.spec.pools import Pool

TYPE_LABEL = "node.kubernetes.io/instance-type"
_NAMES_MARKET = re.compile(
    r"(capacity-type|capacityType|gke-spot|gke-preemptible|gke-provisioning|scalesetpriority"
    r"|kubernetes\.io/lifecycle)$"
)
_ON_ANY_MACHINE = ("kubernetes.io/os", "kubernetes.io/arch")
_PACKED = re.compile(r"cpu|memory|pods|.*gpu|nvidia\.com/mig-.*|google\.com/tpu|.*/neuron\w*")
_MIB = 2**20
_FEWEST_PODS = 29  # that an AWS machine of a size for Ray may run


def pin_machines(reading: Reading, groups: Sequence[KubeRayGroup]) -> None:
    """Give each group that the user has named a type for the node selector of that type."""
    by_name = {group.name: group for group in groups}
    for name, given in reading.machines.items():
        instance_type, _, market = given.partition(":")
        value = Value(instance_type, instance_type, reading.spell("machines", printable(name)))
        if name not in by_name:
            reading.add(value.problem(printable(str(unknown_name("group", name, by_name)), 1000)))
        elif find_machine(instance_type) is None:
            guess = nearest_instance_type(instance_type[:100])
            cause = f"the size of {quoted(instance_type)} is not known."
            reading.add(value.problem(cause, f'Did you mean "{guess}"?' if guess else ""))
        elif market not in ("", SPOT, ON_DEMAND):
            remedy = f"Write TYPE, TYPE:{SPOT} or TYPE:{ON_DEMAND}."
            reading.add(value.problem(f"{quoted(market)} is no market.", remedy))
        elif isinstance((pod := by_name[name].pod).data, dict):
            selector = put(pod, "nodeSelector", _without_types(reading, pod["nodeSelector"]))
            put(selector, TYPE_LABEL, value)


def _without_types(reading: Reading, selector: Value) -> Value:
    kept = {each.key: each for each in selector if not str(each.key).endswith("instance-type")}
    for each in (each for each in selector if each.key not in kept):
        reading.excuse(each, "another instance type is given in its place")
    return Value(kept, "", selector.source, selector.line, selector.column)


def read_machines(reading: Reading, manifest: Manifest, pools: Sequence[Pool]) -> dict[str, Any]:
    """Note each group's offering, and return the fields of ClusterSpec that are about machines."""
    packing = {}
    for group, pool in zip(manifest.groups, pools, strict=True):
        labels: dict[str, list[Value]] = {}
        for key, values in group.node_requirements():
            labels.setdefault(key, values)
        size = pod_size(manifest, group)
        requests = {
            name: amount
            for key, amount in size.items()
            if _PACKED.fullmatch(name := key.removeprefix("requests.")) and "limits." not in key
        }
        pinned = _take_type(reading, labels)
        offering = _offering(reading, group, pinned, labels, requests)
        if pinned is None:
            described = repr((sorted(_as_texts(labels)), sorted(size.items())))
            offering = dataclasses.replace(offering, description=described)
        reading.offerings[pool.name] = offering
        if _annotations(manifest, group)["karpenter.sh/do-not-disrupt"].raw in ("", "false"):
            reading.evictable.append(pool.name)
        if pinned is None or (machine := find_machine(pinned.raw[:100])) is None:
            continue
        kind = _machine_type(reading, group, offering, machine, requests)
        if why := shortfall(kind, requests):
            cause = f"a pod of {quoted(pool.name)} {why}. It stays Pending."
            reading.doom("unfit-pod", pinned.problem(cause, "Ask for less, or a larger type."))
            if group is manifest.head:
                continue  # the commands warn of a finding and go on, which needs a head
        packing[pool.name] = Packing(
            machine_type=kind, requests=requests, labels=_as_texts(labels), read=pool.ray_resources
        )
    parts = (each for group in manifest.groups for each in within(group.spec))
    is_karpenters = any("karpenter." in f"{each.key} {each.raw}" for each in parts)
    return {
        "packing": packing,
        "node_autoscaler": KARPENTER if is_karpenters else CLUSTER_AUTOSCALER,
    }


def _annotations(manifest: Manifest, group: KubeRayGroup) -> Value:
    return (group.spec if manifest.is_chart else group.spec["template"]["metadata"])["annotations"]


def _as_texts(labels: Mapping[str, list[Value]]) -> frozenset[str]:
    return frozenset(
        f"{key}={sorted(each.raw for each in values)}"
        for key, values in labels.items()
        if not key.endswith(_ON_ANY_MACHINE)
    )


def _take(reading: Reading, labels: dict[str, list[Value]], key: str) -> list[Value]:
    """Remove a label, and mark it as used along with the rule of affinity that it stands in."""
    for value in labels[key]:
        listed = value.parent if value.parent and value.parent.key == "values" else None
        reading.use(listed.parent if listed and listed.parent else value)
    return labels.pop(key)


def _take_type(reading: Reading, labels: dict[str, list[Value]]) -> Value | None:
    """The one instance type to which a group is pinned. A team's own label may name one too."""
    for key, values in labels.items():
        names = {each.raw for each in values}
        if key.endswith("instance-type") and len(names) == 1:
            name = values[0].raw[:100]
            is_type = key.endswith("kubernetes.io/instance-type") or find_machine(name)
            if name and is_type and not find_placeholder(name):
                return _take(reading, labels, key)[0]
    return None


def _offering(
    reading: Reading,
    group: KubeRayGroup,
    pinned: Value | None,
    labels: dict[str, list[Value]],
    requests: Mapping[str, int],
) -> Offering:
    def values_of(suffix: str) -> list[str]:
        return [each.raw for key in labels if key.endswith(suffix) for each in labels[key]]

    said = [
        each
        for key in [*filter(_NAMES_MARKET.search, labels)]
        for each in _take(reading, labels, key)
    ]
    markets = [market_named(reading.text(each, "")) for each in said]
    # Of the markets that a pod allows, Karpenter tries spot before on demand.
    market = SPOT if SPOT in markets else next(iter(markets), ON_DEMAND)
    machine = find_machine(pinned.raw[:100]) if pinned else None
    # Outside AWS, GPUs can be attached to a type that has none. Only the pod tells how many.
    may_add = machine is not None and not machine.gpus and machine.cloud != "aws"
    added = requests.get(GPU_DEVICE, 0) // 1000 if may_add else 0
    added_model = gpu_model("".join(values_of("accelerator")[:1])) if added else ""
    regions = values_of("kubernetes.io/region")
    return Offering(
        instance_type=pinned.raw if pinned else "",
        market=reading.machines.get(group.name, "").partition(":")[2] or market,
        region=regions[0] if len(regions) == 1 else "",
        zones=tuple(values_of("kubernetes.io/zone")),
        gpus=added or (machine.gpus if machine else 0),
        gpu_model=added_model or (machine.gpu_model if machine else ""),
        has_added_gpus=bool(added),
    )


def _machine_type(
    reading: Reading,
    group: KubeRayGroup,
    offering: Offering,
    machine: InstanceType,
    requests: Mapping[str, int],
) -> MachineType:
    """The system's share is what Karpenter reckons on AWS (instancetype/types.go)."""
    cpus, most_pods = machine.cpus, _most_pods(machine.cpus)
    memory = machine.memory_bytes or _usual_memory_bytes(offering.instance_type, cpus)
    size = {"cpu": cpus, "memory": memory, GPU_DEVICE: math.ceil(offering.gpus), "pods": most_pods}
    size["aws.amazon.com/neuroncore"] = machine.neuron_cores
    size["aws.amazon.com/neuron"] = size["aws.amazon.com/neurondevice"] = machine.neuron_cores // 2
    whole = {name: round(amount * 1000) for name, amount in size.items() if amount}
    cpu_share = 0.06 + 0.01 * (cpus > 1) + 0.005 * min(max(cpus - 2, 0), 2)
    shares = {"CPU": cpu_share + 0.0025 * max(cpus - 4, 0)}
    shares["memory"] = _memory_share_bytes(memory, most_pods)
    shares |= reading.reserved
    room = {
        name: max(amount - round(shares.get(RAY_NAME_OF.get(name, ""), 0) * 1000), 0)
        for name, amount in whole.items()
    }
    # Where the room is only our estimate, it must not be what keeps a single pod Pending.
    most = dict.fromkeys(requests.keys() - size.keys(), math.inf)
    if "memory" not in reading.reserved:
        least_share = _memory_share_bytes(memory, min(most_pods, _FEWEST_PODS))
        most["memory"] = (memory - least_share) * 1000 if machine.memory_bytes else math.inf
    if shares_gpus(group):
        most[GPU_DEVICE] = math.inf
    for name, amount in requests.items():
        if room.get(name, 0) < amount <= most.get(name, 0):
            room[name] = amount
    apart = group.pod["affinity"]["podAntiAffinity"][
        "requiredDuringSchedulingIgnoredDuringExecution"
    ]
    if any(term["topologyKey"].raw == "kubernetes.io/hostname" for term in apart):
        room["pods"] = 1000
    return MachineType(offering.name, whole, room)


def _most_pods(cpus: float) -> int:
    """As for AWS's m5 family. It goes by network interfaces, which our table does not have."""
    return 29 if cpus <= 2 else 58 if cpus <= 8 else 234 if cpus <= 48 else 737


def _memory_share_bytes(memory_bytes: float, pods: int) -> int:
    """The machine's overhead, the kubelet's reserve, and its threshold for evictions."""
    return (math.ceil(0.075 * memory_bytes / _MIB) + 255 + 11 * pods + 100) * _MIB


def _usual_memory_bytes(instance_type: str, cpus: float) -> int:
    """For a type of which only the CPUs are known, by its class on GCP or Azure."""
    is_large = re.search(r"mem-|^Standard_E", instance_type)
    gib_per_cpu = 8 if is_large else 2 if re.search(r"highcpu|^Standard_F", instance_type) else 4
    return int(cpus * gib_per_cpu * 2**30)
