"""What a pod asks of Kubernetes: whether that is allowed, and whether its machine has it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from fakecluster.formats.clusters.instance_types import InstanceType, find_machine
from fakecluster.formats.clusters.kuberay_groups import KubeRayGroup
from fakecluster.formats.clusters.manifest import Manifest, Rule
from fakecluster.formats.clusters.placeholders import find_placeholder
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.clusters.trees import from_plain
from fakecluster.formats.values import Value, printable, quoted
from fakecluster.spec.machines import GPU_DEVICE, format_amount
from fakecluster.spec.quantities import parse_quantity

_SHARED = ("cpu", "memory", "ephemeral-storage")  # a request of these may be below the limit
# KubeRay's defaults for the containers that it adds.
_AUTOSCALER = {"limits": {"cpu": "500m", "memory": "512Mi"}}
_SUBMITTER = {
    "limits": {"cpu": "1", "memory": "1Gi"},
    "requests": {"cpu": "500m", "memory": "200Mi"},
}
Size = Counter[str]  # by "requests.cpu", "limits.memory" and so on, in thousandths


def thousandths(value: Value) -> int | None:
    """A quantity in Kubernetes' finest unit, or None if the value is no quantity."""
    text = str(value.data) if type(value.data) in (int, float) else value.raw.strip()
    try:
        return None if text.endswith("K") else round(parse_quantity(text) * 1000)
    except ValueError:
        return None


def wrong_resources(manifest: Manifest) -> Iterator[Rule]:
    """What Kubernetes refuses of a container (ValidateResourceRequirements)."""
    pods = [_containers(manifest, group) for group in manifest.groups]
    for running, initial in (*pods, _submitter(manifest)):
        for resources in (*running, *initial):
            yield from _wrong_amounts(resources)


def _wrong_amounts(resources: Value) -> Iterator[Rule]:
    limits, requests = resources["limits"], resources["requests"]
    for entry in (*limits, *requests):
        key, amount = str(entry.key), thousandths(entry)
        if entry.absent or find_placeholder(f"{key} {entry.raw}"):
            continue
        name, is_device = printable(key), "/" in key and "kubernetes.io/" not in key
        limit = thousandths(limits[key])
        if not ("/" in key or key in _SHARED or key.startswith("hugepages-")):
            yield (
                entry,
                f"it knows no resource {quoted(key)}",
                f"Write one such as cpu or {GPU_DEVICE}.",
            )
        elif amount is None:
            yield entry, f"{name} is {entry.shown}", "Write a quantity, such as 2, 500m or 4Gi."
        elif is_device and amount % 1000:
            yield entry, f"{name} is {entry.shown}, and devices are whole", "Write a whole number."
        elif key not in _SHARED and (limits[key].absent or limit not in (None, amount)):
            yield entry, f"the request of {name} has no equal limit", "Give it under limits too."
        elif limit is not None and amount > limit:
            cause = (
                f"the request of {name} is {entry.shown}, above the limit of {limits[key].shown}"
            )
            yield entry, cause, "Lower the request, or raise the limit."


def _containers(manifest: Manifest, group: KubeRayGroup) -> tuple[list[Value], list[Value]]:
    """The `resources` of the containers that run together, and of those that run before them."""
    initial = list(group.pod["initContainers"])
    beside = [*group.sidecars, *(c for c in initial if c["restartPolicy"].raw == "Always")]
    running = [group.container_resources, *(each["resources"] for each in beside)]
    if group is manifest.head and manifest.is_scaling:
        own = manifest.spec["autoscalerOptions"]["resources"]
        running.append(from_plain(_AUTOSCALER, own) if own.absent else own)
    return running, [each["resources"] for each in initial if each not in beside]


def _submitter(manifest: Manifest) -> tuple[list[Value], list[Value]]:
    job = manifest.job
    if job.absent or job["submissionMode"].raw not in ("", "K8sJobMode"):
        return [], []
    containers = job["submitterPodTemplate"]["spec"]["containers"]
    return [each["resources"] for each in containers] or [from_plain(_SUBMITTER, job)], []


def pod_size(manifest: Manifest, group: KubeRayGroup) -> Size:
    """What the scheduler and a quota count for one pod of the group."""
    return _size(*_containers(manifest, group))


def submitter_size(manifest: Manifest) -> Size:
    """The size of the pod that submits a RayJob. It is empty if there is none."""
    return _size(*_submitter(manifest))


def _size(running: Sequence[Value], initial: Sequence[Value]) -> Size:
    def of(resources: Value) -> Size:
        limits, requests = (
            {e.key: x for e in resources[part] if (x := thousandths(e)) is not None}
            for part in ("limits", "requests")
        )
        parts = {"limits": limits, "requests": limits | requests}
        return Counter({f"{part}.{n}": x for part in parts for n, x in parts[part].items()})

    size = sum(map(of, running), Counter(pods=1000 * bool(running)))
    for resources in initial:
        size |= of(resources)
    return size


def judge_machines(reading: Reading, manifest: Manifest) -> None:
    """Find each pod that may have one of several instance types, and is too large for them all."""
    for group in (each for each in manifest.groups if each.name not in reading.machines):
        size = pod_size(manifest, group)
        for key, names in group.node_requirements():
            machines = [find_machine(name.raw[:100]) for name in names]
            if (
                key.endswith("instance-type")
                and len({name.raw for name in names}) > 1
                and all(machines)
            ):
                capacities = [_capacity(x, shares_gpus(group)) for x in filter(None, machines)]
                _judge_fit(reading, group, size, names, capacities)


def shares_gpus(group: KubeRayGroup) -> bool:
    """Whether its labels tell of machines that count more GPUs than they have."""
    return any(re.search("shar|partition|mig|plugin", key) for key, _ in group.node_requirements())


def _capacity(machine: InstanceType, are_gpus_shared: bool) -> dict[str, float]:
    has: dict[str, float] = {"cpu": machine.cpus}
    if machine.memory_bytes:
        has["memory"] = machine.memory_bytes
    # Outside AWS, GPUs can be attached to a type that has none.
    if (machine.gpus or machine.cloud == "aws") and not are_gpus_shared:
        has[GPU_DEVICE] = max(machine.gpus, bool(machine.gpus))
    return {name: amount * 1000 for name, amount in has.items()}


def _judge_fit(
    reading: Reading,
    group: KubeRayGroup,
    size: Size,
    names: Sequence[Value],
    capacities: Sequence[Mapping[str, float]],
) -> None:
    lacks = [[n for n, x in has.items() if size[f"requests.{n}"] > x] for has in capacities]
    fills = [
        [n for n, x in has.items() if size[f"requests.{n}"] == x and n != GPU_DEVICE]
        for has in capacities
    ]
    opening, remedy = f"a pod of {quoted(group.name)} requests", "Ask for less, or a larger type."
    if all(lacks):
        name = lacks[-1][0]
        asked, has = (
            format_amount(name, x) for x in (size[f"requests.{name}"], capacities[-1][name])
        )
        cause = f"{opening} {asked} of {name}, and {names[-1].shown} has {has}. It stays Pending."
        reading.doom("unfit-pod", names[-1].problem(cause, remedy))
    elif all(lack or fill for lack, fill in zip(lacks, fills, strict=True)):
        place, fill = next(pair for pair in zip(names, fills, strict=True) if pair[1])
        cause = f"{opening} all the {fill[0]} of {place.shown}, and a node usually reserves some."
        reading.warn(place.problem(cause, remedy))
