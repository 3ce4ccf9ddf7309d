"""What a cluster's settings say by themselves, before any autoscaler runs."""

from __future__ import annotations

from collections.abc import Iterator

from fakecluster.errors import Problem
from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.values import quoted
from fakecluster.record.explanation import some_of
from fakecluster.report.figures import format_duration
from fakecluster.spec.pools import UNBOUNDED, ClusterSpec, Pool
from fakecluster.tools.check.findings import FINDING, NOTE, Remark
from fakecluster.tools.check.scaling import group_of

_LONG_IDLE_TIMEOUT_S = 86400


def spare_workers(spec: ClusterSpec) -> int:
    """How many workers the cluster's maximum allows beyond the pools' minimums."""
    return spec.worker_limit - sum(pool.min_workers for pool in spec.pools)


def why_fixed(file: ClusterFile, pool: Pool) -> str | None:
    """Why the pool is not expected to grow, if it is not."""
    spec = file.spec
    if spec.autoscaler is None:
        return f"fixed at {pool.fixed_workers:,}"
    if group_of(spec, pool).get("suspend"):
        return "suspended"
    if pool.min_workers == pool.max_workers:
        return f"fixed at {pool.min_workers:,}" if pool.max_workers else "switched off"
    if spare_workers(spec) < spec.hosts_per_replica(pool.name):
        return "has no room"
    return "never chosen" if _never_chosen(file, pool) else None


def check_settings(file: ClusterFile) -> Iterator[Remark]:
    """Yields the findings and notes on the settings of a cluster that has an autoscaler."""
    spec = file.spec
    yield from _cluster_maximum(file)
    for pool in spec.pools:
        if not pool.max_workers:
            cause = f"{quoted(pool.name)} has a maximum of 0, so it never launches a node."
            yield Remark(NOTE, "", file.problem(f"{pool.name}.max_workers", cause), pool.name)
        elif pool.max_workers > pool.min_workers and (problem := _never_chosen(file, pool)):
            yield Remark(FINDING, "never-chosen", problem, pool.name)
    yield from _v2_only(file)
    timeouts_s = [
        spec.idle_timeout_s if pool.idle_timeout_s is None else pool.idle_timeout_s
        for pool in spec.pools
        if not why_fixed(file, pool)
    ]
    if (longest_s := max(timeouts_s, default=0)) > _LONG_IDLE_TIMEOUT_S:
        cause = f"an idle worker stays up for as long as {format_duration(longest_s)}."
        yield Remark(NOTE, "", file.problem("idle_timeout_minutes", cause))


def _never_chosen(file: ClusterFile, pool: Pool) -> Problem | None:
    """Why the pool is never launched, if so. Of two equal pools, both can be chosen."""
    opening = f"{quoted(pool.name)} can never be chosen"
    place, machine = file.places[pool.name], file.nodes[pool.name].machine
    is_on_gcp = file.format == "launcher" and machine is not None and machine.cloud == "gce"
    if is_on_gcp and not (place["resources"].data or pool.min_workers):
        cause = f"{opening}: it states no resources, and Ray fills them in only on AWS."
        return place.key_problem(cause, "Write them out, such as resources: {CPU: 4}.")
    amounts = (n for name, n in pool.ray_resources.items() if not name.endswith("memory"))
    if any(amounts) or pool.labels:
        return None
    cause = f"{opening}: it has no CPU, GPU, custom resource or label."
    return place.key_problem(cause, "Give it resources that tasks ask for.")


def _cluster_maximum(file: ClusterFile) -> Iterator[Remark]:
    spec, limit, spare = file.spec, file.spec.worker_limit, spare_workers(file.spec)
    if spec.max_workers is None:
        return
    is_default = file.is_default("max_workers")
    opening = f"the cluster's max_workers {'defaults to' if is_default else 'is'} {limit:,}"
    if spare < 0:
        cause = f"{opening}, but the pools' minimums add up to {limit - spare:,}."
        remedy = f"Ray refuses this. Set max_workers to at least {limit - spare:,}."
        yield Remark(FINDING, "minimums-past-maximum", file.problem("max_workers", cause, remedy))
        return
    growable = [pool for pool in spec.pools if pool.max_workers > pool.min_workers]
    # A pool with no maximum of its own is meant to stop at the cluster's.
    bounded = [
        pool
        for pool in growable
        if not file.is_default(f"{pool.name}.max_workers") and pool.max_workers < UNBOUNDED
    ]
    capped = [pool for pool in bounded if pool.max_workers > limit] if spare else growable
    for pool in capped:
        name, most = quoted(pool.name), pool.min_workers + spare
        needed = limit - most + pool.max_workers
        if spare:
            cause = f"{opening}, so {name} stops at {most:,} of its {pool.max_workers:,} workers."
            remedy = f"Set max_workers to at least {needed:,}, or lower the pool's maximum."
        else:
            cause = f"{opening}, which leaves {name} no room to grow beyond {most:,}."
            remedy = "Raise max_workers, or make the pool's maximum equal its minimum."
        yield Remark(FINDING, "capped-pool", file.problem("max_workers", cause, remedy), pool.name)
    if not capped and sum(pool.max_workers - pool.min_workers for pool in bounded) > spare:
        cause = f"{opening}, so the pools cannot all be at their own maximum at once."
        yield Remark(NOTE, "capped-pool", file.problem("max_workers", cause))


def _v2_only(file: ClusterFile) -> Iterator[Remark]:
    """Yields the settings that v1 ignores: as findings if the cluster runs v1, else as notes."""
    spec = file.spec
    level = FINDING if spec.autoscaler == "v1" else NOTE
    alike: dict[object, list[Pool]] = {}
    for pool in spec.pools:
        if pool.max_workers > pool.min_workers:
            alike.setdefault(frozenset(pool.ray_resources.items()), []).append(pool)
        if level == FINDING and pool.idle_timeout_s not in (None, spec.idle_timeout_s):
            cause = (
                f"v1 ignores the idle timeout of {quoted(pool.name)}, and removes its idle nodes "
                f"after the cluster's {format_duration(spec.idle_timeout_s)}."
            )
            problem = file.problem(pool.name, cause, "Use autoscaler v2, or remove the setting.")
            yield Remark(level, "ignored-by-v1", problem, pool.name)
    for first, *others in alike.values():
        if other := next((pool for pool in others if pool.labels != first.labels), None):
            names = some_of([quoted(pool.name) for pool in (first, *others)])
            cause = (
                f"{names} differ only by their labels, which v1 ignores when it launches: "
                "there, work that selects one of them can wait for ever."
            )
            remedy = "Use autoscaler v2, or give each pool a custom resource to ask for."
            problem = file.problem(other.name, cause, remedy if level == FINDING else "")
            yield Remark(level, "ignored-by-v1", problem, other.name)
