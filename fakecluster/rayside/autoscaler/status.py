"""`ray status`, as text and as data, from a real or a simulated GCS."""

from __future__ import annotations

import functools
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import ray
from ray._private import ray_constants
from ray.autoscaler._private.commands import debug_status
from ray.autoscaler.v2 import sdk
from ray.autoscaler.v2 import utils as v2_utils

from fakecluster.record.status import Demand, GroupDemand, Status
from fakecluster.sim.patching.table import BriefPatchTable

ONE_READING = BriefPatchTable()


def status_text(address: str, verbose: bool) -> str:
    """What `ray status` prints."""
    gcs = ray._raylet.GcsClient(address=address)
    # Refreshes Ray's process-wide cache of the version, which debug_status reads.
    v2_utils.is_autoscaler_v2(fetch_from_server=True, gcs_client=gcs)
    report = gcs.internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS.encode())
    error = gcs.internal_kv_get(ray_constants.DEBUG_AUTOSCALING_ERROR.encode())
    return f"{debug_status(report, error, verbose=verbose, address=address)}\n"


def read_status(address: str, verbose: bool) -> Status:
    with ONE_READING.applied():
        text = status_text(address, verbose)
        if v2_utils.is_autoscaler_v2():
            return _from_v2(text, sdk.get_cluster_status(address))
    gcs = ray._raylet.GcsClient(address=address)
    report = gcs.internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS.encode())
    return _from_v1(text, json.loads(report or "{}"))


@ONE_READING.computed("ray.autoscaler.v2.sdk:get_cluster_status")
def _asked_once(*, original: Any) -> object:
    """Texts and data inside the block come from one answer of v2's GCS."""
    return functools.cache(original)


def forget_autoscaler_version() -> None:
    """Ray caches the version for the life of the process; the next cluster may differ."""
    v2_utils.cached_is_autoscaler_v2 = None


def _from_v1(text: str, report: Mapping[str, Any]) -> Status:
    nodes, load = report.get("autoscaler_report", {}), report.get("load_metrics_report", {})
    pending = Counter(pool for _, pool, _ in nodes.get("pending_nodes", ()))
    return Status(
        text=text,
        active_nodes=dict(nodes.get("active_nodes", {})),
        pending_nodes=dict(pending + Counter(nodes.get("pending_launches", {}))),
        pending_demands=_demands(load.get("resource_demand", ())),
        pending_groups=_groups(
            (_demands(group["bundles"]), group["strategy"])
            for group, count in load.get("pg_demand", ())
            for _ in range(count)
        ),
        requested_resources=_demands(load.get("request_demand", ())),
    )


def _from_v2(text: str, status: Any) -> Status:
    def by_pool(nodes: Iterable[Any]) -> Counter[str]:
        return Counter(node.ray_node_type_name for node in nodes)

    def demands(entries: Iterable[Any]) -> tuple[Demand, ...]:
        return _demands((b.bundle, b.count) for entry in entries for b in entry.bundles_by_count)

    pending = by_pool(status.pending_nodes)
    for launch in status.pending_launches:
        pending[launch.ray_node_type_name] += launch.count
    asked = status.resource_demands
    return Status(
        text=text,
        active_nodes=dict(by_pool(status.active_nodes)),
        idle_nodes=dict(by_pool(status.idle_nodes)),
        pending_nodes=dict(pending),
        pending_demands=demands(asked.ray_task_actor_demand),
        pending_groups=_groups(
            (demands([group]), group.strategy) for group in asked.placement_group_demand
        ),
        requested_resources=demands(asked.cluster_constraint_demand),
    )


def _demands(shapes: Iterable[tuple[Mapping[str, float], int]]) -> tuple[Demand, ...]:
    """Merged and sorted, since the order of a protobuf map changes from process to process."""
    counts: Counter[tuple[tuple[str, float], ...]] = Counter()
    for resources, count in shapes:
        counts[tuple(sorted((name, float(amount)) for name, amount in resources.items()))] += count
    return tuple(Demand(dict(shape), count) for shape, count in sorted(counts.items()))


def _groups(groups: Iterable[tuple[tuple[Demand, ...], str]]) -> tuple[GroupDemand, ...]:
    listed = sorted(groups, key=repr)
    distinct = {repr(group): group for group in listed}.values()
    return tuple(GroupDemand(*group, listed.count(group)) for group in distinct)
