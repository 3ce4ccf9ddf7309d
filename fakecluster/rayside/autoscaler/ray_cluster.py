"""The RayCluster that a spec stands for: its file's manifest, with every later change to it."""

from __future__ import annotations

import copy
from collections.abc import Mapping

import ray

from fakecluster.errors import InputError, Problem
from fakecluster.rayside.core.conversion import kuberay_node_type
from fakecluster.sim.world.kube.operator import SLICE_HEAD
from fakecluster.sim.world.kube.pods import RESIZABLE, Manifest
from fakecluster.spec.pools import ClusterSpec, Pool

MODE_BY_SPEED: Mapping[float, str] = {1: "Conservative", 1000: "Default"}
_HEAD_GROUP = "headgroup"


def render(spec: ClusterSpec) -> Manifest:
    """Raises an InputError for settings that no RayCluster can hold, or that Ray fails on."""
    assert spec.kuberay is not None
    ray_cluster = copy.deepcopy(dict(spec.kuberay))
    body = ray_cluster["spec"]
    body["autoscalerOptions"] |= {
        "idleTimeoutSeconds": spec.idle_timeout_s,
        "upscalingMode": MODE_BY_SPEED.get(spec.upscaling_speed, "Default"),
    }
    problems: list[Problem] = []
    _set_node(body["headGroupSpec"], spec.head, problems, is_head=True)
    in_file = {group["groupName"]: group for group in body["workerGroupSpecs"]}
    body["workerGroupSpecs"] = []
    for pool in spec.pools:
        group = in_file.get(pool.name, {"groupName": pool.name, "numOfHosts": 1})
        _set_scaling(group, pool, problems)
        _set_node(group, pool, problems, is_head=False)
        if pool.name not in in_file:
            group["template"]["spec"]["restartPolicy"] = "Never"
        body["workerGroupSpecs"].append(group)
    if problems:
        raise InputError(*problems)
    return ray_cluster


def _set_scaling(group: Manifest, pool: Pool, problems: list[Problem]) -> None:
    if pool.name == _HEAD_GROUP:
        problems.append(_problem(pool, "Ray keeps this name for the head.", "Choose another."))
    hosts = group["numOfHosts"]
    for key, setting in (
        ("replicas", "initial_workers"),
        ("minReplicas", "min_workers"),
        ("maxReplicas", "max_workers"),
    ):
        nodes = getattr(pool, setting) or 0
        group[key] = nodes // hosts
        if nodes % hosts:
            cause = f"{setting} is {nodes}, but KubeRay scales it by replicas of {hosts} hosts."
            problems.append(_problem(pool, cause, f"Give a multiple of {hosts}."))
    group["scaleStrategy"] = {}
    for key, value in (
        ("idleTimeoutSeconds", pool.idle_timeout_s),
        ("priority", pool.priority or None),
    ):
        group.pop(key, None)
        if value is not None:
            group[key] = value


def _set_node(group: Manifest, pool: Pool, problems: list[Problem], *, is_head: bool) -> None:
    """The file's own words for the resources stay, unless the pool has other resources now."""
    group["labels"] = dict(pool.labels)
    resources = pool.ray_resources
    try:
        if "template" not in group or _comparable(resources) != _comparable(
            kuberay_node_type(group, is_head=is_head)["resources"]
        ):
            group["resources"] = {name: str(amount) for name, amount in resources.items()}
            group["rayStartParams"] = {}
            sizes = {name: resources[ray] for name, ray in RESIZABLE.items() if ray in resources}
            pod = group.setdefault("template", {"spec": {}})["spec"]
            pod["containers"] = [{"resources": {"limits": sizes, "requests": sizes}}]
            pod.pop("nodeSelector", None)
            kuberay_node_type(group, is_head=is_head)
    except ValueError as error:
        cause = f"the KubeRay autoscaler of Ray {ray.__version__} fails on it with {error}."
        remedy = "It would fail on Kubernetes too. Use a newer Ray, or change the group."
        problems.append(_problem(pool, cause, remedy))
    for name, amount in resources.items():
        if amount % 1:
            cause = f"{name} is {amount}, but a RayCluster's resources are whole numbers."
            problems.append(_problem(pool, cause, "Round it."))


def _comparable(resources: Mapping[str, float]) -> dict[str, float]:
    """Ray's releases differ on the name of a slice's head resource."""
    return {name: n for name, n in resources.items() if n and not SLICE_HEAD.fullmatch(name)}


def _problem(pool: Pool, cause: str, remedy: str) -> Problem:
    return Problem(f'group "{pool.name}"', cause, remedy)
