"""What applying an edit does to the cluster that runs the old version.

KubeRay's rules are those of its controllers at commit feeaf72.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.clusters.detect import KUBERAY_KINDS, Found
from fakecluster.formats.values import Value, printable, quoted
from fakecluster.record.explanation import some_of
from fakecluster.spec.pools import ClusterSpec
from fakecluster.tools.review.changes import REFUSED_EDIT, Change
from fakecluster.tools.review.edits import Edit
from fakecluster.tools.review.sizes import side_by_side
from fakecluster.tools.review.stored_spec import (
    UNHASHED_OF_GROUP,
    UNHASHED_OF_POD,
    hashed_part,
    stored,
)

CODES = NOT_APPLIED, IN_PLACE, LATER_PODS, NEW_CLUSTER, REPLACED, STOPPED, UNKNOWN = (
    "not-applied",
    "applied-in-place",
    "later-pods-only",
    "new-cluster",
    "nodes-replaced",
    "nodes-deleted",
    "apply-unknown",
)
_INCREMENTAL = "NewClusterWithIncrementalUpgrade"
_DELETION_DELAY_S = 60
_UNHASHED = re.compile(rf"\.({'|'.join((*UNHASHED_OF_GROUP, *UNHASHED_OF_POD))})(?=$|[.\[])")
# What the operator or the autoscaler reads again in every round. A chart's `priority` is the pod's.
_READ_LIVE = re.compile(
    r"(^|\.)(replicas|minReplicas|maxReplicas|idleTimeoutSeconds|upscalingMode|suspend|disabled"
    r"|(scaleStrategy|idleTerminationOptions|upgradeStrategy)\..*|workerGroupSpecs(\[.*\]\.priority)?)$"
)
# Services, ingresses and network policies are objects of their own.
_NOT_OF_PODS = re.compile(
    r"(spec\.(headGroupSpec\.)?|head\.)?"
    r"(networkPolicy|headService|service|enableIngress|ingress|rayVersion|managedBy)(?!Account)"
)
_OF_A_CHARTS_VALUES = re.compile(r"\.(values|valuesObject|parameters)\b")
_OF_A_JOBS_RUN = re.compile(r"spec\.(rayClusterSpec|entrypoint|runtimeEnvYAML|submitter|metadata)")


@dataclass(frozen=True)
class Side:
    """One version of a cluster: as it is written, as it was read, and with its prices."""

    found: Found
    file: ClusterFile
    spec: ClusterSpec

    @property
    def kind(self) -> str:
        return self.found.owner["kind"].raw

    @property
    def own_spec(self) -> Value:
        """That of the RayCluster, RayJob or RayService."""
        return self.found.owner["spec"]

    @property
    def is_suspended(self) -> bool:
        return self.own_spec["suspend"].data is True


def effects(old: Side, new: Side, edits: Sequence[tuple[Edit, str | None]]) -> list[Change]:
    """Each of `edits` comes with the pool that it is in."""
    if old.file.format == new.file.format == "launcher":
        return list(_of_launcher(old, new))
    if old.file.format == new.file.format == "helm":
        return _refusal(new) or _of_chart(old, new, edits)
    if old.kind not in KUBERAY_KINDS or new.kind not in KUBERAY_KINDS:
        return [_unknown()]
    if whole := _refusal(new) or _of_whole_object(old, new):
        return whole
    if new.kind == "RayService":
        return list(_of_service(old, new, [edit for edit, _ in edits]))
    if new.kind == "RayJob":
        return [_of_job([edit for edit, _ in edits])]
    if new.kind == "RayCronJob":
        text = "nothing reaches the running cluster of a job; jobs that start later have the edit"
        return [Change(NOT_APPLIED, None, text)]
    is_recreated = new.own_spec["upgradeStrategy"]["type"].raw == "Recreate"
    if is_recreated and hashed_part(old.found.body.plain()) != hashed_part(new.found.body.plain()):
        text = "all pods are replaced at once, the head's too, since upgradeStrategy is Recreate"
        return [Change(REPLACED, None, f"{text}. All work on them is lost")]
    return list(_of_live_cluster(old, new, edits))


def _refusal(new: Side) -> list[Change]:
    codes = {code for code, _ in new.file.fatal}
    # Either the edit is refused and nothing changes, or it is taken and its pods are refused.
    if codes & {"refused-by-kubernetes", "refused-by-kueue"}:
        return [_unknown()]
    if "refused-by-operator" not in codes:
        return []
    return [
        Change(NOT_APPLIED, None, "nothing reaches the running cluster: KubeRay refuses the file")
    ]


def _of_whole_object(old: Side, new: Side) -> list[Change]:
    """What comes before any comparison of specs. Empty if there is no such thing."""
    before, after = (side.found.owner["metadata"] for side in (old, new))
    is_other = old.kind != new.kind or not after["name"].raw
    if is_other or any(before[key].raw != after[key].raw for key in ("name", "namespace")):
        return [_other_object(old, new)]
    for was, now in zip(_immutable(old), _immutable(new), strict=True):
        if was.raw and now.raw and was.raw != now.raw:
            text = f"Kubernetes refuses the edit, since {now.path} cannot change"
            return [Change(REFUSED_EDIT, None, text, place=now.problem(""))]
    if new.kind == "RayCronJob" or not (old.is_suspended or new.is_suspended):
        return []
    if not old.is_suspended:
        return [Change(STOPPED, None, "it is suspended, so all pods are deleted, the head's too")]
    if new.is_suspended:
        return [Change(NOT_APPLIED, None, "it stays suspended, and has the edit when it resumes")]
    return [Change(IN_PLACE, None, "it resumes, and all pods start from the new file")]


def _other_object(old: Side, new: Side) -> Change:
    text = (
        "to Kubernetes this is another object, so a new cluster starts beside the old one, "
        f"which stays until it is deleted. {side_by_side(old.spec, new.spec)}"
    )
    return Change(NEW_CLUSTER, None, text)


def _immutable(side: Side) -> tuple[Value, Value]:
    return side.own_spec["managedBy"], side.found.body["gcsFaultToleranceOptions"]["backend"]


def _of_service(old: Side, new: Side, edits: Sequence[Edit]) -> Iterator[Change]:
    """As shouldPrepareNewCluster and shouldUpdateCluster decide."""
    before, after = (hashed_part(side.found.body.plain()) for side in (old, new))
    groups, kept = after["workerGroupSpecs"], len(before["workerGroupSpecs"])
    strategy = new.own_spec["upgradeStrategy"]["type"].raw
    found = []
    if before == after:
        if stored(old.found.body.plain()) != stored(new.found.body.plain()):
            names = _listed(match[1] for edit in edits if (match := _UNHASHED.search(edit.key)))
            text = (
                f"the edit of {names or 'rayClusterConfig'} does not reach the running cluster: "
                "KubeRay ignores it, until a later edit adds a group or replaces the cluster"
            )
            found.append(Change(NOT_APPLIED, None, text))
    elif before == {**after, "workerGroupSpecs": groups[:kept]}:
        text = (
            "groups are added at the end, so the running cluster gets the whole new spec. "
            "That also sets every group back to the file's replicas"
        )
        found.append(Change(IN_PLACE, None, text))
    elif strategy == "None":
        text = "the edit of rayClusterConfig does not reach the running cluster"
        found.append(Change(NOT_APPLIED, None, f"{text}, since upgradeStrategy is None"))
    else:
        yield Change(NEW_CLUSTER, None, _upgrade(old, new, strategy))
        return
    if any(edit.key.startswith("spec.serveConfigV2") and not edit.is_layout for edit in edits):
        found.append(Change(IN_PLACE, None, "Serve's config is sent to the running cluster"))
    yield from found or [_pods_stay()]


def _upgrade(old: Side, new: Side, strategy: str) -> str:
    delay = new.own_spec["rayClusterDeletionDelaySeconds"].raw or _DELETION_DELAY_S
    if strategy == _INCREMENTAL:
        options = new.own_spec["upgradeStrategy"]["clusterUpgradeOptions"]
        surge = options["maxSurgePercent"].raw or 100
        moving = f"Traffic moves in steps, with Serve's capacity up to {surge}% above the usual"
    else:
        moving = "All traffic moves once it is ready; if it finds no machines, both stay"
    unless = "" if strategy else " (unless the operator has ENABLE_ZERO_DOWNTIME=false)"
    return (
        f"a new cluster starts beside the old one{unless}. "
        f"{side_by_side(old.spec, new.spec, starts_at_minimums=strategy == _INCREMENTAL)} "
        f"{moving}. The old one is deleted {delay}s after the move"
    )


def _of_job(edits: Sequence[Edit]) -> Change:
    if not any(_OF_A_JOBS_RUN.match(edit.key) for edit in edits):
        return _pods_stay()
    text = "nothing reaches the running cluster of a job that has started, and it is not run again"
    return Change(NOT_APPLIED, None, f"{text}. Delete the RayJob, and apply it anew")


def _of_chart(old: Side, new: Side, edits: Sequence[tuple[Edit, str | None]]) -> list[Change]:
    """Flux and Argo CD have their own settings around the values, such as the chart's version."""
    if new.kind and not all(_OF_A_CHARTS_VALUES.search(edit.key) for edit, _ in edits):
        return [_unknown()]
    before, after = old.found.body, new.found.body
    if before["fullnameOverride"].raw != after["fullnameOverride"].raw:
        return [_other_object(old, new)]
    if (
        not after["fullnameOverride"].raw
        and before["nameOverride"].raw != after["nameOverride"].raw
    ):
        return [_unknown()]  # whether the object's name changes depends on that of the release
    return list(_of_live_cluster(old, new, edits))


def _of_live_cluster(
    old: Side, new: Side, edits: Sequence[tuple[Edit, str | None]]
) -> Iterator[Change]:
    """A RayCluster's operator adds and removes pods, but never changes one."""
    before, after = ({pool.name for pool in side.spec.pools} for side in (old, new))
    is_chart = new.file.format == "helm"
    inside = [
        (edit.key, pool)
        for edit, pool in edits
        if pool not in before ^ after and (is_chart or edit.key.startswith("spec."))
    ]
    live = [key.rpartition(".")[2] for key, _ in inside if _READ_LIVE.search(key)]
    live += [f"the group {quoted(name)}" for name in sorted(after - before)]
    later = [
        pool for key, pool in inside if not (_READ_LIVE.search(key) or _NOT_OF_PODS.match(key))
    ]
    if not is_chart and stored(old.found.body.plain()) == stored(new.found.body.plain()):
        live, later = [], []
    if live:
        yield Change(IN_PLACE, None, f"the running cluster gets {_listed(live)} at once")
    if later:
        whose = "" if None in later else f" of {_listed(quoted(str(pool)) for pool in later)}"
        text = (
            f"no pod{whose} in the running cluster is changed or replaced: only pods that start "
            f"later have the {'rest of the ' * bool(live)}edit"
        )
        yield Change(LATER_PODS, None, text)
    for name in sorted(before - after):
        text = f"the running cluster keeps the pods of {quoted(name)}: KubeRay does not delete them"
        yield Change(NOT_APPLIED, name, text)
    if not (live or later or before - after):
        yield _pods_stay()


def _unknown() -> Change:
    text = "what applying this does to a cluster that runs is not known here"
    return Change(UNKNOWN, None, text, judged=False)


def _pods_stay() -> Change:
    return Change(NOT_APPLIED, None, "the pods of the running cluster stay as they are")


def _of_launcher(old: Side, new: Side) -> Iterator[Change]:
    """As Ray's _should_create_new_head and the autoscalers' checks of a launch hash decide."""
    before, after = old.found.body, new.found.body
    if _address(before) != _address(after):
        text = "`ray up` starts a new cluster beside the old one, which stays until `ray down`"
        yield Change(NEW_CLUSTER, None, text)
        return
    heads = old.spec.head.name, new.spec.head.name
    if heads[0] != heads[1] or _launch(before, heads[0]) != _launch(after, heads[1]):
        text = "`ray up` replaces the head's machine, and all work on the cluster is lost"
        yield Change(REPLACED, heads[1], text)
    else:
        text = "`ray up` restarts Ray on the running cluster, unless it is given --no-restart"
        yield Change(IN_PLACE, None, text)
    kept = [pool.name for pool in new.spec.pools if pool.name in old.spec.pool_names]
    if outdated := [name for name in kept if _launch(before, name) != _launch(after, name)]:
        names, switch = _listed(map(quoted, outdated)), "disable_launch_config_check"
        if (new.spec.launcher or {}).get(switch, new.spec.autoscaler == "v2"):  # v2's default
            text = f"the autoscaler replaces no worker of {names}: only later ones have the edit"
            yield Change(LATER_PODS, None, text)
        else:
            yield Change(REPLACED, None, f"the autoscaler replaces all workers of {names}")


def _address(config: Value) -> list[str]:
    """What `ray up` finds a cluster's machines by."""
    keys = ("type", "region", "location", "resource_group", "project_id")
    return [config["cluster_name"].raw or "default", *(config["provider"][k].raw for k in keys)]


def _launch(config: Value, pool: str) -> object:
    node_config = config["available_node_types"][pool]["node_config"]
    legacy = "head_node" if pool == "ray-legacy-head-node-type" else "worker_nodes"
    return node_config.plain() or config[legacy].plain() or None, config["auth"].plain() or None


def _listed(names: Iterable[str]) -> str:
    return printable(some_of(list(dict.fromkeys(names))), 400)
