"""What the operator starts a pod's Ray with (pod.go), where Ray's converter reads otherwise."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from fakecluster.formats.clusters.kuberay_groups import KubeRayGroup
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.values import printable, quoted
from fakecluster.spec.units import number_or_nan

_GPU = re.compile(r"gpu$|nvidia\.com/mig-\d+g\.\d+gb$")
# The operator passes the first on. Ray counts the cores of a device: two on Inferentia2 and Trn1.
_NEURON_CORES = {
    "aws.amazon.com/neuroncore": 1,
    "aws.amazon.com/neuron": 2,
    "aws.amazon.com/neurondevice": 2,
}


def pod_resources(
    reading: Reading, group: KubeRayGroup, believed: Mapping[str, float]
) -> dict[str, float] | None:
    """None if a pod has just what the autoscaler believes."""
    actual, declared = dict(believed), [str(entry.key) for entry in group.ray_resources]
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
    unknown = ", ".join(f"{n}={x:g}" for n, x in actual.items() if believed.get(n) != x)
    if unknown:
        cause = (
            f"a pod of {quoted(group.name)} has {printable(unknown, 200)}, which the autoscaler "
            "does not read. Running pods take such work, but no pod is added for it."
        )
        remedy = "State it in the group's resources, in Ray's spelling, such as CPU or GPU."
        reading.warn(group.spec.problem(cause, remedy))
    return actual if actual != believed else None
