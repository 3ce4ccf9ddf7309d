"""`fakecluster explain --status`: the causes behind a pasted status, and what would help."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fakecluster.analysis.explain import explain, fitting
from fakecluster.analysis.explain.pasted import MOST_EQUAL_GROUPS, PastedCluster
from fakecluster.analysis.explain.pasted_pods import PodEvidence
from fakecluster.analysis.explain.pasted_untyped import shows_no_autoscaler
from fakecluster.analysis.explain.shapes import ask_text
from fakecluster.errors import Problem
from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.values import quoted
from fakecluster.record.explanation import NOTHING_TO_EXPLAIN, Explanation, PendingDemand
from fakecluster.record.pasted import PastedStatus
from fakecluster.record.snapshot import TASK, Ask, Snapshot

_AT_A_MAXIMUM = ("pool_max", "cluster_max", "group_too_large", "cannot_spread", "request_too_large")
# For a cause: the setting to look at, if there is one, and the change.
_CHANGES = {
    "unknown_resource": ("", "add a pool whose nodes have {ask}."),
    "too_small": ("", "add a pool whose nodes have {ask}, or ask for less."),
    "busy": ("", "add a pool whose nodes have {ask}."),
    "memory_unknown": ("", "state the memory among the resources of a pool that suits {ask}."),
    "undeclared": ("", "state {ask} among the resources of the pool whose nodes have it."),
    "throttled": ("upscaling_speed", "raise the upscaling speed, so that more nodes boot at once."),
    "launch_failed": ("", "add a pool of another machine type or zone that has {ask}."),
    "no_autoscaler": ("autoscaler", "turn autoscaling on, or add workers that have {ask}."),
}
_NO_ACCESS = re.compile(r"403 Client Error|is forbidden")
_GIVE_ACCESS = "let the head pod's service account get and patch its RayCluster, and list pods."


@dataclass(frozen=True)
class Incident:
    autoscaler: str | None
    explanation: Explanation
    remedies: tuple[Problem, ...]
    shows_demands: bool

    @property
    def is_all_clear(self) -> bool:
        return self.shows_demands and not self.explanation.pending

    def as_dict(self) -> dict[str, Any]:
        found = self.explanation.as_dict()
        return {
            "autoscaler": self.autoscaler,
            **{key: found[key] for key in ("pending", "nodes", "notes")},
            "remedies": [str(remedy) for remedy in self.remedies],
        }

    def __str__(self) -> str:
        remedies = "".join(f"\n  {remedy}" for remedy in self.remedies)
        text = str(self.explanation)
        if not self.shows_demands:
            text = text.replace(NOTHING_TO_EXPLAIN, "What is pending is unknown.", 1)
        return text + (f"\n\nWhat would help{remedies}" if remedies else "")


def explain_incident(file: ClusterFile, status: PastedStatus, is_version_given: bool) -> Incident:
    """Explain a pasted status, for the autoscaler that printed it unless the user named one."""
    notes = list(status.notes)
    shown, stated = status.autoscaler, file.spec.autoscaler
    if stated and not is_version_given and shows_no_autoscaler(status):
        notes.append("No node in the paste has a type, so it is explained as having no autoscaler.")
        file = dataclasses.replace(file, spec=dataclasses.replace(file.spec, autoscaler=None))
    elif shown and stated and shown != stated:
        used = stated if is_version_given else shown
        notes.append(f"The paste is in {shown}'s form, not {stated}'s; it is explained as {used}.")
        file = file.with_autoscaler(used)
    cluster = PastedCluster(status, file.spec, _name_in_pods(file))
    snapshot = cluster.snapshot()
    explanation = explain(snapshot)
    notes += [*cluster.pods.notes(explanation), *cluster.names.disagreements()]
    if file.spec.kuberay and status.booting and not status.pods:
        notes.append("`kubectl describe pod` in the same paste would show what holds a pod up.")
    notes += _blind_spots(status)
    if status.error:
        notes.insert(0, f"The autoscaler has failed with {status.error}")
    remedies = tuple(dict.fromkeys(_remedies(file, snapshot, explanation, cluster.pods)))
    explanation = dataclasses.replace(explanation, notes=tuple(notes))
    return Incident(file.spec.autoscaler, explanation, remedies, "demands" in status.sections)


def _name_in_pods(file: ClusterFile) -> str | None:
    """The name with which KubeRay begins those of the cluster's pods, if the file decides it."""
    name = file.spec.kuberay["metadata"]["name"] if file.spec.kuberay else None
    return None if name == "raycluster" else name  # that stands in for a release's or a template's


def _blind_spots(status: PastedStatus) -> Iterator[str]:
    if not status.alive:
        yield "The paste has no list of nodes, so a pool may be at its maximum unseen."
    elif not status.nodes:
        yield "A paste of `ray status -v` would show what is on each node, and since when it idles."
    if "demands" not in status.sections:
        yield "The paste ends before the demands, so it does not show what is pending."
    if any(count > MOST_EQUAL_GROUPS for _, _, count in status.groups):
        yield f"Of equal placement groups, the first {MOST_EQUAL_GROUPS} are explained."
    if status.autoscaler == "v2" and any(count > 1 for _, _, count in status.groups):
        yield "v2 shows all groups of one strategy with the bundles of one of them."
    yield (
        "A status cannot show names, label selectors, node affinity, or how long a node has "
        "booted. Its counts of demands are lower bounds."
    )


def _remedies(
    file: ClusterFile, snapshot: Snapshot, found: Explanation, pods: PodEvidence
) -> Iterator[Problem]:
    at_a_maximum = []
    for demand in found.pending:
        if change := pods.remedy(demand.cause):
            yield file.problem("", change)
        elif demand.cause.code == "autoscaler_error" and _NO_ACCESS.search(demand.cause.text):
            yield file.problem("", _GIVE_ACCESS)
        elif demand.cause.code in _AT_A_MAXIMUM:
            at_a_maximum.append(demand)
        elif demand.cause.code in _CHANGES:
            setting, change = _CHANGES[demand.cause.code]
            yield file.problem(setting, change.format(ask=ask_text(Ask(demand.resources))))
    yield from _higher_maxima(file, snapshot, at_a_maximum)
    for node in (node for node in found.nodes if node.causes[0].code == "min_workers"):
        text = f"lower the minimum of {quoted(node.pool)}, to let its idle nodes go."
        yield file.problem(f"{node.pool}.min_workers", text)


def _higher_maxima(
    file: ClusterFile, snapshot: Snapshot, demands: list[PendingDemand]
) -> Iterator[Problem]:
    """Suggest maxima that let all the work run at once, each kind on the fewest nodes."""
    spec, more = file.spec, dict[str, float]()
    for demand in demands:
        ask = Ask(demand.resources, count=demand.count)
        holds = {p.name: fitting.how_many_fit(ask, fitting.empty_node(p)) for p in spec.pools}
        if any(holds.values()):
            name = max(holds, key=holds.__getitem__)
            each = 1 if demand.cause.code == "cannot_spread" else holds[name]
            more[name] = more.get(name, 0) + demand.count / each
    are_tasks = all(demand.kind == TASK for demand in demands)
    workers = [machine for machine in snapshot.machines if not machine.is_head]
    for name, count in more.items():
        pool, hosts = spec.pool(name), spec.hosts_per_replica(name)
        needed = math.ceil((sum(m.pool == name for m in workers) + count) / hosts)
        if needed > (now := pool.max_workers // hosts):
            size = f"from {now:,} to {'' if are_tasks else 'at most '}{needed:,}"
            yield file.problem(
                f"{name}.max_workers", f"raise the maximum of {quoted(name)} {size}."
            )
    needed = len(workers) + sum(map(math.ceil, more.values()))
    if more and spec.max_workers is not None and needed > spec.max_workers:
        text = f"raise the cluster's maximum from {spec.max_workers:,} to {needed:,}."
        yield file.problem("max_workers", text)
