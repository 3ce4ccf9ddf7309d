"""What stands between a manifest and its pods, beside KubeRay: a ResourceQuota, and Kueue."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from fakecluster.formats.clusters.manifest import Manifest, Rule
from fakecluster.formats.clusters.pod_sizes import (
    pod_size,
    submitter_size,
    thousandths,
)
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.values import Value, printable, quoted
from fakecluster.spec.machines import format_amount
from fakecluster.spec.pools import UNBOUNDED, Pool

_QUEUE, _ELASTIC = "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/elastic-job"


def kueue_refusals(manifest: Manifest) -> Iterator[Rule]:
    """What Kueue's webhooks refuse of a resource that names a queue."""
    if not (manifest.is_kuberays and manifest.owner["metadata"]["labels"][_QUEUE].raw):
        return
    if manifest.is_scaling and manifest.annotations[_ELASTIC].raw != "true":
        remedy = f'Add the annotation {_ELASTIC}: "true", or turn autoscaling off.'
        yield manifest.spec["enableInTreeAutoscaling"], "only an elastic job may autoscale", remedy
    shuts_down = manifest.job["shutdownAfterJobFinishes"]
    if manifest.kind == "RayJob" and shuts_down.data in (None, False):
        remedy = "Set shutdownAfterJobFinishes to true."
        yield shuts_down, "a queued RayJob must delete its cluster", remedy
    for group in manifest.workers:
        if group.name == "head":
            yield group.spec["groupName"], 'it keeps the name "head" for the head', "Rename it."


def quotas_for(owner: Value, documents: Iterable[Value]) -> list[Value]:
    """The ResourceQuotas of a file that may be in the owner's namespace."""
    namespace = owner["metadata"]["namespace"].raw
    objects = (each for document in documents for each in (document, *document["items"]))
    return [
        each
        for each in objects
        if each["kind"].raw == "ResourceQuota"
        and (not namespace or each["metadata"]["namespace"].raw in ("", namespace))
    ]


def judge_quotas(
    reading: Reading, manifest: Manifest, pools: Sequence[Pool], quotas: Iterable[Value]
) -> None:
    """Find the pods that a quota never admits, and note how many workers it leaves each pool."""
    sizes = {group.name: pod_size(manifest, group) for group in manifest.workers}
    at_rest = pod_size(manifest, manifest.head) + submitter_size(manifest)
    least = {p.name: p.min_workers if manifest.is_scaling else p.fixed_workers for p in pools}
    for name, size in sizes.items():
        at_rest += Counter({key: amount * least[name] for key, amount in size.items()})
    for limit, key, hard in _limits(quotas):
        opening = f"the ResourceQuota allows {format_amount(key, hard)} of {printable(key)}"
        if at_rest[key] > hard:
            cause = f"{opening}, and the fewest pods need {format_amount(key, at_rest[key])}."
            reading.doom("over-quota", limit.problem(cause, "Raise the quota, or ask for less."))
            continue
        for pool, group in zip(pools, manifest.workers, strict=True):
            hosts = reading.count(group.spec["numOfHosts"], 1)
            if not (manifest.is_scaling and (each := sizes[pool.name][key] * hosts)):
                continue
            most = pool.min_workers + (hard - at_rest[key]) // each * hosts
            if most >= pool.max_workers:
                continue
            reading.quota_caps[pool.name] = min(most, reading.quota_caps.get(pool.name, most))
            if most == pool.min_workers:
                cause = f"{opening}, which leaves {quoted(pool.name)} no room beyond {most:,} pods."
                reading.doom("over-quota", limit.problem(cause, "Raise the quota."))
            elif pool.max_workers < UNBOUNDED:
                cause = f"{opening}, so {quoted(pool.name)} stops at {most:,} of its "
                reading.warn(limit.problem(f"{cause}{pool.max_workers:,} pods."))


def _limits(quotas: Iterable[Value]) -> Iterator[tuple[Value, str, int]]:
    """Yields each limit on all pods, with its key in a `Size` and its amount."""
    for spec in (quota["spec"] for quota in quotas):
        for limit in () if spec["scopes"].data or spec["scopeSelector"].data else spec["hard"]:
            key = str(limit.key).removeprefix("count/")
            if key in ("cpu", "memory", "ephemeral-storage") or key.startswith("hugepages-"):
                key = f"requests.{key}"
            if (hard := thousandths(limit)) is not None:
                yield limit, key, hard
