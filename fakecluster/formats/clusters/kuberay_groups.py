"""One group of a RayCluster: checked here, where positions are known, and converted by Ray."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fakecluster.formats.clusters import tpus
from fakecluster.formats.clusters.instance_types import InstanceType
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.clusters.trees import first_present
from fakecluster.formats.values import Value, printable, quoted
from fakecluster.rayside.core.conversion import kuberay_node_type
from fakecluster.spec.pools import UNBOUNDED, Pool
from fakecluster.spec.quantities import QUANTITY

HEAD_GROUP = "headgroup"
_TPU_ACCELERATOR = "cloud.google.com/gke-tpu-accelerator"
_TPU_TOPOLOGY = "cloud.google.com/gke-tpu-topology"


@dataclass(frozen=True, kw_only=True)
class KubeRayGroup:
    """Where a manifest, or the chart's values, keep the parts of a group."""

    name: str
    spec: Value  # holds replicas, minReplicas and the like
    start_params: Value
    container: Value  # that of Ray
    sidecars: Sequence[Value]
    resize_policy: Value
    pod: Value  # holds nodeSelector, affinity, restartPolicy and volumes
    env: Sequence[Value]  # the variables of its Ray container
    ray_resources: Value
    ray_labels: Value

    @property
    def restart_policy(self) -> Value:
        return self.pod["restartPolicy"]

    @property
    def container_resources(self) -> Value:
        return self.container["resources"]

    @property
    def volume_mounts(self) -> Value:
        return self.container["volumeMounts"]

    def node_requirements(self) -> Iterator[tuple[str, list[Value]]]:
        """Yields each label that the pod's machine must have, with the values that will do."""
        yield from ((str(entry.key), [entry]) for entry in self.pod["nodeSelector"])
        required = self.pod["affinity"]["nodeAffinity"]
        required = required["requiredDuringSchedulingIgnoredDuringExecution"]
        terms = [
            {
                rule["key"].raw: list(rule["values"])
                for rule in term["matchExpressions"]
                if rule["operator"].raw == "In"
            }
            for term in required["nodeSelectorTerms"]
        ]
        for key in terms[0] if terms else ():
            if all(key in term for term in terms):  # a machine need meet only one term
                yield key, [value for term in terms for value in term[key]]

    def variable(self, name: str) -> Value | None:
        return next((entry for entry in self.env if entry["name"].raw == name), None)


def read_group(
    reading: Reading, group: KubeRayGroup, *, is_head: bool, is_scaling: bool
) -> tuple[Pool, dict[str, Any]]:
    """The pool, and the group as the API server would hold it, cut to what Ray reads."""
    problems_before = len(reading.problems)
    normal = _node_fields(reading, group, is_head, is_scaling)
    settings: dict[str, Any] = {}
    if not is_head:
        scaling, settings = _scaling_fields(reading, group)
        normal = {"groupName": group.name, **scaling, **normal}
    resources: dict[str, float] = {}
    if len(reading.problems) == problems_before:
        resources = _convert(reading, group, normal, is_head)
    machine = InstanceType(resources.get("CPU", 0), resources.get("GPU", 0))
    labels = normal.get("labels", {})
    return reading.pool(
        group.name, group.spec, resources, machine, labels=labels, **settings
    ), normal


def _scaling_fields(reading: Reading, group: KubeRayGroup) -> tuple[dict[str, Any], dict[str, Any]]:
    spec = group.spec
    hosts = reading.count(spec["numOfHosts"], 1, minimum=1)
    least = reading.setting(f"{group.name}.min_workers", spec["minReplicas"])
    most = reading.setting(f"{group.name}.max_workers", spec["maxReplicas"])

    def in_replicas(value: Value, default: int) -> int:
        count = reading.count(value, None)
        if count is None or value.parent is spec:
            return default if count is None else count
        if count % hosts:  # the common settings count nodes
            reading.reject(value, f"a multiple of {hosts}, the group's numOfHosts")
        return count // hosts

    minimum, maximum = reading.ordered(
        least, in_replicas(least, 0), most, in_replicas(most, UNBOUNDED)
    )
    # As the operator's GetWorkerGroupDesiredReplicas does.
    replicas = min(max(reading.count(spec["replicas"], 0), minimum), maximum)
    fields: dict[str, Any] = {
        "replicas": replicas,
        "minReplicas": minimum,
        "maxReplicas": maximum,
        "numOfHosts": hosts,
        "scaleStrategy": {},
    }
    for key, least_allowed in (("idleTimeoutSeconds", 0), ("priority", -UNBOUNDED)):
        if (number := reading.count(spec[key], None, least_allowed)) is not None:
            fields[key] = number
    if reading.flag(spec["suspend"], False):
        fields["suspend"], replicas = True, 0
        reading.notes.append(f"{quoted(group.name)} is suspended, so KubeRay gives it no pods.")
    return fields, {
        "min_workers": minimum * hosts,
        "max_workers": maximum * hosts,
        "initial_workers": replicas * hosts,
        "idle_timeout_s": fields.get("idleTimeoutSeconds"),
        "priority": fields.get("priority", 0),
    }


def _node_fields(
    reading: Reading, group: KubeRayGroup, is_head: bool, is_scaling: bool
) -> dict[str, Any]:
    params = reading.section(group.start_params, "num-cpus num-gpus memory resources", "labels")
    container = reading.section(group.container_resources, "limits requests", "claims")
    for amounts in (container["limits"], container["requests"]):
        reading.section(amounts, "cpu memory", "gpu")

    declared = {}
    for name, entry in reading.entries(group.ray_resources).items():
        reading.check_resource_name(entry)
        declared[name] = read_quantity(reading, reading.required(entry, "Give an amount."))
    start_params: dict[str, str] = {}
    amounts_used: list[Value] = []
    # Only what Ray would use must be valid: a placeholder that something outranks is harmless.
    for resource, param, suffix in (
        ("CPU", "num-cpus", "cpu"),
        ("GPU", "num-gpus", "gpu"),
        ("memory", "memory", "memory"),
        ("TPU", "", "google.com/tpu"),
    ):
        if resource in declared:
            continue
        if param and not params[param].absent:
            start_params[param] = str(reading.count(params[param], 0))
        elif suffix == "gpu":
            both = [*container["limits"], *container["requests"]]
            amounts_used += [each for each in both if str(each.key).endswith(suffix)]
        else:
            amounts_used.append(
                first_present(container["limits"][suffix], container["requests"][suffix])
            )
            if resource == "CPU" and amounts_used[-1].absent:
                if is_scaling:
                    _refuse_without_cpu(reading, group)
                else:
                    start_params[param], reading.are_sizes_known = "1", False
                    what = f"{quoted(group.name)} has no CPU count, so Ray takes the machine's"
                    reading.notes.append(f"{what}. It is simulated with one.")
    if not declared and not params["resources"].absent:
        start_params["resources"] = _custom_resources(reading, params["resources"])

    # The API server sorts keys, which decides between two kinds of GPU.
    quantities: dict[str, dict[str, str]] = {"limits": {}, "requests": {}}
    for amount in sorted(amounts_used, key=lambda each: str(each.key)):
        if not amount.absent and amount.parent and amount.parent.key in quantities:
            quantities[str(amount.parent.key)][str(amount.key)] = read_quantity(reading, amount)
    pod: dict[str, Any] = {
        "containers": [{"name": "ray-head" if is_head else "ray-worker", "resources": quantities}]
    }
    selectors = (group.pod["nodeSelector"][key] for key in (_TPU_ACCELERATOR, _TPU_TOPOLOGY))
    if selector := {each.key: reading.text(each, "") for each in selectors if not each.absent}:
        pod["nodeSelector"] = selector
    is_unset = group.restart_policy.data == ""  # as the chart's own values have it
    policies = ("Always", "OnFailure", "Never")
    if not is_unset and (policy := reading.choice(group.restart_policy, policies)):
        pod["restartPolicy"] = policy
    if (grace_s := reading.count(group.pod["terminationGracePeriodSeconds"], None)) is not None:
        pod["terminationGracePeriodSeconds"] = grace_s
    optional = {"resources": declared, "labels": reading.labels(group.ray_labels)}
    return {
        "rayStartParams": start_params,
        **{key: mapping for key, mapping in optional.items() if mapping},
        "template": {"spec": pod},
    }


def _refuse_without_cpu(reading: Reading, group: KubeRayGroup) -> None:
    container = group.container_resources
    parts = (container, container["limits"], container["requests"])
    if any(isinstance(part.data, str) for part in parts):
        return  # already refused, for not being a mapping
    cause = f"group {quoted(group.name)} has no CPU count: no num-cpus, cpu limit or cpu request."
    remedy = "Set rayStartParams.num-cpus, or resources.limits.cpu on its Ray container."
    reading.add(container.problem(cause, remedy))


def read_quantity(reading: Reading, value: Value) -> str:
    text = reading.text(value, "0").strip()
    if type(value.data) in (int, float) and not QUANTITY.fullmatch(text):
        text = str(value.data)  # another of YAML's spellings, such as 1_000
    if not QUANTITY.fullmatch(text):
        reading.reject(value, "a Kubernetes quantity, such as 2, 500m or 4Gi")
    return text


def _custom_resources(reading: Reading, value: Value) -> str:
    """Ray wants JSON inside a second pair of quotes, which the container's shell removes."""
    reading.used.add(value)
    try:
        parsed = json.loads(value.raw[1:-1].replace("\\", ""))
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict) or not all(
        type(amount) is int and 0 <= amount < 2**63 for amount in parsed.values()
    ):
        reading.reject(value, r"""whole amounts in this form: '"{\"Custom\": 1}"'""")
    return value.raw


def _convert(
    reading: Reading, group: KubeRayGroup, normal: dict[str, Any], is_head: bool
) -> dict[str, float]:
    normal = copy.deepcopy(normal)
    selector = normal["template"]["spec"].get("nodeSelector", {})
    # Named here, because Ray's releases differ on it.
    generation = tpus.GENERATION_BY_GKE_ACCELERATOR.get(selector.pop(_TPU_ACCELERATOR, ""))
    try:
        resources: dict[str, float] = kuberay_node_type(normal, is_head=is_head)["resources"]
    except ValueError as error:
        cause = f"Ray refuses group {quoted(group.name)}: {printable(str(error), 400)}"
        place = first_present(group.ray_labels, group.spec)
        reading.add(place.problem(cause, "Correct the group, as the real autoscaler would fail."))
        return {}
    if "TPU" in resources and generation and _TPU_TOPOLOGY in selector:
        if slice_type := tpus.slice_type(generation, selector[_TPU_TOPOLOGY]):
            resources = tpus.head_resource(slice_type) | resources
        else:
            reading.reject(group.pod["nodeSelector"][_TPU_TOPOLOGY], "a topology such as 2x2x4")
    return resources
