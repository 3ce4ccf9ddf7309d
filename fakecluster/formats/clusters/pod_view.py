"""What the operator starts a pod's Ray with (pod.go), where Ray's converter reads otherwise."""

from __future__ import annotations

import math
import re

from fakecluster.formats.clusters import tpus
from fakecluster.formats.clusters.instance_types import find_machine, gpu_model
from fakecluster.formats.clusters.kuberay_groups import KubeRayGroup
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.clusters.running_node import checked_store_size, note_running_node
from fakecluster.spec.pools import Pool, default_store_bytes
from fakecluster.spec.quantities import QUANTITY, parse_quantity
from fakecluster.spec.units import number_or_nan

_GPU = re.compile(r"gpu$|nvidia\.com/mig-\d+g\.\d+gb$")
# The operator passes the first on. Ray counts the cores of a device: two on Inferentia2 and Trn1.
_NEURON_CORES = {
    "aws.amazon.com/neuroncore": 1,
    "aws.amazon.com/neuron": 2,
    "aws.amazon.com/neurondevice": 2,
}
_NAMES_A_GPU = re.compile(r"accelerator$|gpu[-._/]?(product|name|type|class|model)$")


def note_pod(reading: Reading, group: KubeRayGroup, pool: Pool) -> None:
    actual, declared = pool.ray_resources, [str(entry.key) for entry in group.ray_resources]
    for name in filter(actual.__contains__, declared):
        own = {"cpu": "CPU", "memory": "memory"}.get(name.lower())
        if meant := own or (_GPU.search(name.lower()) and "GPU"):
            actual[meant] = math.ceil(actual.pop(name))
    has_gpu_count = any(_GPU.search(name.lower()) for name in declared)
    has_gpu_count |= "num-gpus" in group.start_params or "GPU" in actual
    for limit in sorted(group.container_resources["limits"], key=lambda each: str(each.key)):
        if 0 < (amount := number_or_nan(limit.raw)) < 2**31:
            if _GPU.search(str(limit.key)) and not has_gpu_count:
                actual["GPU"], has_gpu_count = math.ceil(amount), True
            elif cores := _NEURON_CORES.get(str(limit.key)):
                actual.setdefault("neuron_cores", cores * math.ceil(amount))
    models = {
        values[0]: (key, _model(key, values[0].raw))
        for key, values in group.node_requirements()
        if len(values) == 1
    }
    # An instance type says more than the model: the reader of machines accounts for it.
    reading.use(*(at for at, (key, name) in models.items() if name and "instance-type" not in key))
    model = next((name for _, name in models.values() if name), "")
    note_running_node(reading, pool, group.spec, actual, model=model)
    _note_store(reading, group, pool)
    _account_for_containers(reading, group)


def _note_store(reading: Reading, group: KubeRayGroup, pool: Pool) -> None:
    """Ray sizes its object store by the container's limit, even if it is told another `memory`."""
    stated = group.start_params["object-store-memory"]
    limit = group.container_resources["limits"]["memory"].raw
    if not stated.absent:
        try:
            size_bytes = checked_store_size(reading, stated, int(stated.raw.strip("\"' ")))
        except ValueError:
            reading.report(stated, "a value that only a shell can work out", "object-store-memory")
        else:
            reading.store_bytes[pool.name] = size_bytes or 0
    elif QUANTITY.fullmatch(limit) and parse_quantity(limit) != pool.ray_resources.get("memory"):
        reading.store_bytes[pool.name] = default_store_bytes(parse_quantity(limit))


def _account_for_containers(reading: Reading, group: KubeRayGroup) -> None:
    for entry in (entry for sidecar in group.sidecars for entry in sidecar):
        if entry.key != "resources":
            reading.excuse(entry, "no Ray runs in that container")
    words = (each.raw for key in ("command", "args") for each in group.container[key])
    starts_ray_itself = any("ray start" in word for word in words)
    overrides = group.variable("RAY_OVERRIDE_RESOURCES") or group.variable("RAY_OVERRIDE_LABELS")
    if starts_ray_itself or overrides or group.pod["resourceClaims"].data:
        reading.are_sizes_known = False


def _model(key: str, value: str) -> str:
    if generation := tpus.GENERATION_BY_GKE_ACCELERATOR.get(value):
        return f"TPU-{generation.upper()}"
    if key.endswith("instance-type") and (machine := find_machine(value[:100])):
        return machine.detected_model
    return gpu_model(value) if _NAMES_A_GPU.search(key[-100:]) else ""
