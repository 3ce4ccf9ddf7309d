"""Checks that what a file asks to run can run: a RayService's replicas, or a RayJob's driver."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping

from fakecluster.errors import InputError, Problem
from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.clusters.placeholders import find_placeholder
from fakecluster.formats.clusters.trees import within
from fakecluster.formats.values import Value, printable, quoted
from fakecluster.rayside import versions
from fakecluster.record.explanation import some_of
from fakecluster.spec.serving import Deployment
from fakecluster.spec.units import number_or_nan
from fakecluster.tools.check.findings import FINDING, NOTE, Remark
from fakecluster.tools.check.fitting import (
    DETECTED_RESOURCES,
    MOST_BUNDLES,
    Shortfall,
    Wanted,
    try_fitting,
)

_STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")
_PER_NODE = "node:__internal_implicit_resource_"  # as Serve limits its replicas on a node
_LARGER = "Ask for less, or add a worker group that is large enough."
_NO_SCHEMA = "Serve's own schema has not judged serveConfigV2, since ray[serve] is not installed."


def check_entry_point(file: ClusterFile, seed: int) -> Iterator[Remark]:
    if (entry := file.entry_point) is None:
        return
    for shortfall in _try(file, {"the entry point": Wanted(1, [entry.resources])}, seed).values():
        cause = (
            f"the entry point needs {_listed(entry.resources)}, and never starts{_why(shortfall)}."
        )
        yield _remark(_level(file), "unfit-entrypoint", entry.place, cause, _LARGER)


def check_service(file: ClusterFile, seed: int) -> Iterator[Remark]:
    if (config := file.serve_config) is None:
        return
    if file.service.problems:
        level = NOTE if _has_placeholder(config) else FINDING
        yield from (Remark(level, "refused-by-ray", problem) for problem in file.service.problems)
        return
    if not versions.has_serve():
        yield Remark(NOTE, "", Problem(file.name, _NO_SCHEMA))
    else:
        yield from (Remark(FINDING, "refused-by-ray", each) for each in _refusals(file, config))
    pools = (file.spec.head, *(pool for pool in file.spec.pools if pool.max_workers))
    fitting = []
    for deployment in file.service.deployments:
        needs = (_known(need) for need in deployment.needs())
        if need := next((each for each in needs if not file.spec.could_hold(each, pools)), None):
            name = quoted(deployment.key)
            cause = f"a replica of {name} needs {_listed(need)}, and no pod has that."
            yield _remark(_level(file), "unfit-replica", deployment.place, cause, _LARGER)
        else:
            fitting.append(deployment)
    yield from _together(file, fitting, number_or_nan(config["target_capacity"].raw), seed)


def _refusals(file: ClusterFile, config: Value) -> list[Problem]:
    """What Serve's schema refuses of the config, or else Serve itself of a deployment."""
    from fakecluster.rayside.traffic import schema

    problems: dict[Value, Problem] = {}
    for path, message in schema.errors_in(config.plain()):
        place = config
        for step in path:  # pydantic adds steps of its own, such as the member of a union
            place = next((child for child in place if child.key == step), place)
        if not _has_placeholder(place):
            cause = f"Serve refuses {printable('.'.join(map(str, path)) or 'its config', 200)}"
            problems.setdefault(place, place.problem(f"{cause}: {printable(message, 400)}."))
    if problems:
        return list(problems.values())
    refused: list[Problem] = []
    for deployment in file.service.deployments:
        # Unless the file has the actor's options, the code may make it fit any bundle.
        options = {"ray_actor_options": {"num_cpus": 0}, **deployment.options}
        try:
            schema.stand_in_for(dataclasses.replace(deployment, options=options))
        except InputError as error:
            refused += [
                dataclasses.replace(p, cause=printable(p.cause, 400)) for p in error.problems
            ]
    return refused


def _together(
    file: ClusterFile, deployments: list[Deployment], capacity: float, seed: int
) -> Iterator[Remark]:
    """Try all the deployments at their minimums."""
    work, room = {}, MOST_BUNDLES
    for deployment in deployments:
        wanted = _wanted(deployment, capacity)
        if (count := min(wanted.count, room // len(wanted.bundles))) < wanted.count:
            cause = f"{quoted(deployment.key)} is large, so only {count:,} replicas were tried."
            yield _remark(NOTE, "", deployment.place, cause)
        if count:
            work[deployment.key] = dataclasses.replace(wanted, count=count)
            room -= count * len(wanted.bundles)
    shortfalls = _try(file, work, seed)
    unstated = [quoted(each.key) for each in deployments if not each.states_resources]
    for deployment in deployments:
        if shortfall := shortfalls.get(deployment.key):
            code, cause, remedy = _trouble(deployment, shortfall, capacity)
            if unstated:
                remedy += (
                    f" A replica of {some_of(unstated)} is taken to need Serve's default of one "
                    "CPU. If the code asks for less, say so in ray_actor_options."
                )
            yield _remark(_level(file), code, deployment.place, cause, remedy)


def _trouble(deployment: Deployment, shortfall: Shortfall, capacity: float) -> tuple[str, str, str]:
    name, why = quoted(deployment.key), _why(shortfall)
    if not shortfall.placed:
        return "unfit-replica", f"no replica of {name} ever starts{why}.", _LARGER
    placed, least = shortfall.placed * _gang_size(deployment), _least(deployment, capacity)
    cause = f"{name} needs {least:,} replicas, and only {placed:,} can start{why}."
    return "unfit-service", cause, "Raise the group's maxReplicas, or ask for fewer replicas."


def _least(deployment: Deployment, capacity: float) -> int:
    """Its minimum at a `target_capacity`, as get_capacity_adjusted_num_replicas has it."""
    least = deployment.least_replicas
    if not 0 <= capacity < 100:
        return least
    return max(1, math.floor(least * capacity / 100 + 0.5)) if least and capacity else 0


def _gang_size(deployment: Deployment) -> int:
    return min(deployment.count("gang_scheduling_config", "gang_size", default=1) or 1, 10_000)


def _wanted(deployment: Deployment, capacity: float) -> Wanted:
    """Its least replicas. Of one that may have none, a single replica is tried."""
    options, least = deployment.options, _least(deployment, capacity)
    bundles, selectors, strategy = deployment.needs(), deployment.selectors(), None
    if options.get("placement_group_bundles"):
        strategy = options.get("placement_group_strategy", "PACK")
    elif per_node := deployment.count("max_replicas_per_node", default=0):
        bundles[0][_PER_NODE + deployment.key] = math.floor(1e4 / per_node) / 1e4
    if (size := _gang_size(deployment)) > 1:  # the replicas of a gang share one placement group
        bundles, selectors = bundles * size, selectors[: len(bundles)] * size
        strategy = "PACK"
    if strategy is not None and strategy not in _STRATEGIES:  # Serve's schema has the last word
        strategy = "PACK"
    return Wanted(math.ceil(least / size) or 1, bundles, selectors, strategy, stays=least > 0)


def _try(file: ClusterFile, work: Mapping[str, Wanted], seed: int) -> dict[str, Shortfall]:
    if not work or any(code == "autoscaler-error" for code, _ in file.fatal):
        return {}
    try:
        return try_fitting(file, work, seed)
    except InputError:  # the trial of scaling says why Ray refuses the cluster
        return {}


def _known(need: Mapping[str, float]) -> dict[str, float]:
    unknown = ("accelerator_type:", *DETECTED_RESOURCES)
    return {name: amount for name, amount in need.items() if not name.startswith(unknown)}


def _has_placeholder(value: Value) -> bool:
    return any(find_placeholder(each.raw) for each in within(value))


def _level(file: ClusterFile) -> str:
    return FINDING if file.are_sizes_known else NOTE


def _listed(need: Mapping[str, float]) -> str:
    return printable(", ".join(f"{name}={amount:g}" for name, amount in need.items()), 200)


def _why(shortfall: Shortfall) -> str:
    return f": {printable(shortfall.why.rstrip('.'), 600)}" if shortfall.why else ""


def _remark(level: str, code: str, place: Problem, cause: str, remedy: str = "") -> Remark:
    return Remark(level, code, dataclasses.replace(place, cause=cause, remedy=remedy))
