"""The annotation that lets v2 resize pods in place, and what Ray asks of the groups it names."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from fakecluster.errors import Problem
from fakecluster.formats.clusters.kuberay_groups import KubeRayGroup, read_quantity
from fakecluster.formats.clusters.manifest import Manifest
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.clusters.releases import Release, warn_unless_v2_reads
from fakecluster.formats.values import Value, printable, quoted
from fakecluster.rayside import versions
from fakecluster.spec.quantities import parse_quantity

_KEY = "ray.io/ippr"
_FIRST_RAY = (2, 56)
_FORM = 'Write {"groups": {"NAME": {"max-cpu": 8, "max-memory": "16Gi", "resize-timeout": 60}}}.'
_EVERY_ROUND = "so every round of the autoscaler fails."
Caps = dict[str, dict[str, float]]  # by group


def read_resizing(
    reading: Reading,
    manifest: Manifest,
    normal: Sequence[dict[str, Any]],
    version: str,
    pinned: Release | None,
) -> tuple[dict[str, str], Caps]:
    """The RayCluster's annotations, and how far each group's pods may grow.

    `normal` are the groups as the API server holds them. Those that may grow get what Ray reads.
    """
    annotation = manifest.annotations[_KEY]
    if not annotation.data:
        return {}, {}
    reading.used.add(annotation)
    if not isinstance(annotation.data, str):
        reading.reject(annotation, "JSON as text, as every annotation is text")
        return {}, {}
    is_v2 = manifest.is_scaling and version == "v2"
    warn_unless_v2_reads(reading, annotation, _FIRST_RAY, is_v2, pinned)
    caps: Caps = {}
    problems: list[Problem] = []
    try:
        caps = _parse(annotation.data)
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else printable(str(error), 200)
        problems.append(
            annotation.problem(f"Ray cannot read {_KEY} ({what}), {_EVERY_ROUND}", _FORM)
        )
    groups = {
        group.name: (group, spec) for group, spec in zip(manifest.groups, normal, strict=True)
    }
    for name in caps.keys() - groups.keys():
        reading.warn(annotation.problem(f"{_KEY} names {quoted(name)}, which is no group."))
        del caps[name]
    for name in caps:
        problems += _unfit(groups[name][0])
        _keep_what_ray_reads(reading, *groups[name])
    for problem in problems if is_v2 else ():
        reading.doom("autoscaler-error", problem)
    is_read = versions.release() >= _FIRST_RAY and not problems
    return {_KEY: annotation.data}, caps if is_read else {}


def _parse(text: str) -> Caps:
    caps: Caps = {}
    for name, group in json.loads(text).get("groups", {}).items():
        if not isinstance(group["resize-timeout"], int):
            raise ValueError("resize-timeout must be whole seconds")
        cpus, memory = (parse_quantity(group[key]) for key in ("max-cpu", "max-memory"))
        caps[name] = {"CPU": cpus, "memory": int(memory)}
    return caps


def _unfit(group: KubeRayGroup) -> Iterator[Problem]:
    """What `_build_ippr_group_spec` refuses."""

    def problem(place: Value, what: str, remedy: str) -> Problem:
        return place.problem(f"{quoted(group.name)} may grow, but {what}, {_EVERY_ROUND}", remedy)

    for param in (group.start_params[name] for name in ("num-cpus", "memory")):
        if not param.absent:
            yield problem(param, f"its rayStartParams set {param.key}", "Remove it.")
    requests = group.container_resources["requests"]
    for name in ("cpu", "memory"):
        if requests[name].absent:
            yield problem(requests, f"its Ray container requests no {name}", "Add the request.")
    for policy in group.resize_policy:
        restarts = policy["restartPolicy"].raw not in ("", "NotRequired")
        if restarts and policy["resourceName"].raw in ("cpu", "memory"):
            yield problem(policy, "a resize restarts its container", "Use NotRequired.")


def _keep_what_ray_reads(reading: Reading, group: KubeRayGroup, spec: dict[str, Any]) -> None:
    container = spec["template"]["spec"]["containers"][0]
    for part, amounts in container["resources"].items():
        for stated in (group.container_resources[part][name] for name in ("cpu", "memory")):
            if not stated.absent:
                amounts[str(stated.key)] = read_quantity(reading, stated)
    for name in ("num-cpus", "memory"):
        if name in group.start_params:
            spec["rayStartParams"].setdefault(name, group.start_params[name].raw)
    reading.use(group.resize_policy)
    container["resizePolicy"] = [
        {str(entry.key): entry.raw for entry in policy} for policy in group.resize_policy
    ]
