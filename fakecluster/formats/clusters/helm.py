"""Values for KubeRay's `ray-cluster` chart, read as the chart would render them."""

from __future__ import annotations

from typing import Any

from fakecluster.formats.clusters.detect import Found
from fakecluster.formats.clusters.kuberay import read_ray_cluster
from fakecluster.formats.clusters.kuberay_groups import HEAD_GROUP, KubeRayGroup
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.clusters.trees import (
    DefaultValue,
    fill_defaults,
    first_present,
    from_plain,
    nothing_at,
    put,
    within,
)
from fakecluster.formats.values import Value
from fakecluster.spec.pools import ClusterSpec

_GROUP_KEYS = "resources rayStartParams nodeSelector"
_WORKER_KEYS = "disabled groupName replicas minReplicas maxReplicas numOfHosts"
_POD_KEYS = "resourceClaims containerEnv containerName initArgs labels image"
_RETIRED_KEYS = {"miniReplicas": "minReplicas", "maxiReplicas": "maxReplicas"}


def _pod(memory: str) -> dict[str, Any]:
    return {"resources": {part: {"cpu": "1", "memory": memory} for part in ("limits", "requests")}}


# Those of the chart at KubeRay's commit feeaf72.
_CHART_DEFAULTS = {
    "image": {"repository": "rayproject/ray", "tag": "2.52.0"},
    "head": _pod("5Gi"),
    "worker": {"groupName": "workergroup", "replicas": 1, "minReplicas": 1, "maxReplicas": 5}
    | _pod("1Gi"),
    "additionalWorkerGroups": {
        "smallGroup": {"disabled": True, "replicas": 0, "minReplicas": 0, "maxReplicas": 5}
        | _pod("1Gi")
    },
}


def add_defaults(values: Value) -> None:
    fill_defaults(values, _CHART_DEFAULTS, deep=True)


def read_values(reading: Reading, found: Found) -> ClusterSpec | None:
    values = reading.section(found.body, "head worker additionalWorkerGroups", "workers")
    head = reading.section(
        values["head"],
        f"{_GROUP_KEYS} enableInTreeAutoscaling autoscalerOptions rayVersion",
        _POD_KEYS,
    )
    additional = sorted(reading.entries(values["additionalWorkerGroups"]).items())
    for _, group in additional:
        if isinstance(group.data, dict) and group["resources"].data in (None, {}):
            put(group, "resources", from_plain(_pod("1Gi")["resources"], group, DefaultValue))
    named = [(reading.text(values["worker"]["groupName"], ""), values["worker"]), *additional]
    workers = [
        _worker_group(reading, name, group, values)
        for name, group in named
        if not group.absent and not reading.flag(group["disabled"], False)
    ]
    for _, group in named:
        if reading.flag(group["disabled"], False):
            reading.excuse(group, "its group is disabled")
    reading.use(*(each for each in within(values) if each.absent))  # null removes a default
    image = first_present(head["image"], values["image"])
    return read_ray_cluster(
        reading,
        found,
        options_holder=head,
        head=_group(HEAD_GROUP, head, values),
        workers=workers,
        head_image=f"{image['repository'].raw}:{reading.text(image['tag'], '')}",
    )


def _worker_group(reading: Reading, name: str, group: Value, values: Value) -> KubeRayGroup:
    reading.section(group, f"{_GROUP_KEYS} {_WORKER_KEYS}", " ".join([_POD_KEYS, *_RETIRED_KEYS]))
    for retired, current in _RETIRED_KEYS.items():
        if retired in group:
            cause = f"the chart no longer reads {retired}."
            reading.warn(group[retired].key_problem(cause, f'Did you mean "{current}"?'))
    if (maximum := group["maxReplicas"]).data == 0:
        cause = "the chart takes a maxReplicas of 0 for unset, so this group has no maximum."
        reading.warn(maximum.problem(cause, "To have no workers, set disabled: true."))
        del group.data["maxReplicas"]
        reading.used.add(maximum)
    if group["numOfHosts"].data == 0:  # the chart takes this for unset too
        reading.use(group.data.pop("numOfHosts"))
    for key in ("idleTimeoutSeconds", "suspend"):
        if key in group:
            cause = f"the chart does not pass a group's {key} on to the RayCluster."
            reading.warn(group.data.pop(key).key_problem(cause))
    if "priority" in group:
        del group.data["priority"]  # here it is the pod's, not the autoscaler's
    return _group(name, group, values)


def _group(name: str, group: Value, values: Value) -> KubeRayGroup:
    start_params = group["rayStartParams"]
    if isinstance(old_params := group["initArgs"].data, dict):  # the chart's earlier name for them
        if start_params.absent:
            start_params = group["initArgs"]
        elif isinstance(start_params.data, dict):
            for key, value in old_params.items():
                put(start_params, key, value)
    # The chart's labels and resources are the pod's and the container's, never Ray's.
    nothing = nothing_at(group)
    return KubeRayGroup(
        name=name,
        spec=group,
        start_params=start_params,
        container=group,
        sidecars=list(group["sidecarContainers"]),
        resize_policy=nothing,
        pod=group,
        env=[*values["common"]["containerEnv"], *group["containerEnv"]],
        ray_resources=nothing,
        ray_labels=nothing,
    )
