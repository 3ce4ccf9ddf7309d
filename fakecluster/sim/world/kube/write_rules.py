"""The invariants on what the autoscaler writes to the RayCluster and its pods."""

from __future__ import annotations

from collections.abc import Iterator

from fakecluster.record.kubernetes import ApiWrite
from fakecluster.record.violations import RAY
from fakecluster.sim.world.audit import Report
from fakecluster.sim.world.kube.api import ApiServer
from fakecluster.sim.world.kube.pods import Manifest, size_of
from fakecluster.sim.world.resources import UNIT
from fakecluster.sim.world.world import World


def watch_writes(world: World, api: ApiServer, report: Report) -> None:
    def check(write: ApiWrite) -> None:
        for rule, found in _broken_rules(world, api, write):
            report(rule, f"The autoscaler {found}.", RAY)

    api.on_write.append(check)


def _broken_rules(world: World, api: ApiServer, write: ApiWrite) -> Iterator[tuple[str, str]]:
    if write.status == 422 and not world.faults:
        yield "writes_are_valid", f"sent a patch of {write.path} that Kubernetes refuses"
    if write.status != 200 or not isinstance(write.body, list):
        return
    if write.path.endswith("/resize"):
        yield from _of_a_resize(world, api, write.path.split("/")[1])
        return
    groups = list(api.groups.values())
    for operation in write.body:
        match operation["path"].split("/")[2:]:
            case ["workerGroupSpecs", index, "replicas"]:
                yield from _of_replicas(groups[int(index)])
            case ["workerGroupSpecs", index, "scaleStrategy"]:
                yield from _of_deletions(api, groups[int(index)])


def _of_replicas(group: Manifest) -> Iterator[tuple[str, str]]:
    wrote = f'wrote replicas={group["replicas"]} to group "{group["groupName"]}", which has'
    if group["replicas"] > group["maxReplicas"]:
        yield "replicas_within_maximum", f"{wrote} maxReplicas={group['maxReplicas']}"
    if group["replicas"] < group["minReplicas"]:
        yield "replicas_within_minimum", f"{wrote} minReplicas={group['minReplicas']}"


def _of_deletions(api: ApiServer, group: Manifest) -> Iterator[tuple[str, str]]:
    names, where = group["scaleStrategy"].get("workersToDelete", []), group["groupName"]
    for name in names:
        wrote = f'put {name} in the workersToDelete of group "{where}"'
        if name in api.pods and api.pods[name].pool.name != where:
            yield "deletes_own_pods", f"{wrote}, to which it does not belong"
        if names.count(name) > 1:
            yield "ended_once", f"{wrote} twice"


def _of_a_resize(world: World, api: ApiServer, name: str) -> Iterator[tuple[str, str]]:
    pod = api.pods[name]
    caps, before = world.spec.resize_caps.get(pod.pool.name, {}), size_of(pod.granted)
    for resource, amount in size_of(pod.wanted).items():
        wrote = f"resized {name} to {amount:g} {resource}"
        if amount > max(caps.get(resource, 0), before[resource]):
            yield "resizes_within_bounds", f"{wrote}, past its group's maximum"
        total = pod.machine.node.capacity.total.get(resource, 0) / UNIT if pod.machine else 0
        if amount < min(before[resource], total):
            yield "resizes_within_bounds", f"{wrote}, while Ray has {total:g} there"
