"""All that a change to a cluster file does."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fakecluster.formats.clusters import ClusterFile
from fakecluster.report.figures import format_usd
from fakecluster.spec.pools import UNBOUNDED, ClusterSpec
from fakecluster.spec.workload import Workload
from fakecluster.tools.check.checking import check_cluster
from fakecluster.tools.check.findings import FINDING, Remark
from fakecluster.tools.review.moved_work import moved_work
from fakecluster.tools.review.settings import Change, changed_settings

NEW_FINDING = "new-finding"


@dataclass
class Plan:
    """Pairs are before and after. `rows` are a comparison's, and `unmet` what fails in them."""

    files: tuple[str, str]
    changes: list[Change]
    most_usd_per_hour: tuple[float | None, float | None]
    notes: list[str]
    rows: Sequence[Mapping[str, Any]] = ()
    unmet: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not (self.unmet or any(change.code == NEW_FINDING for change in self.changes))


def make_plan(
    old: ClusterFile,
    new: ClusterFile,
    prices: Mapping[str, float],
    workload: Workload | None,
    seed: int,
) -> Plan:
    changes = list(changed_settings(old, new))
    orders = [[pool.name for pool in file.spec.pools] for file in (old, new)]
    if changes or orders[0] != orders[1]:  # of two equal pools, v2 takes the first
        changes += moved_work(old, new, workload, seed)
    changes += _changed_findings(_findings(old, seed), _findings(new, seed))
    specs = [file.spec.with_prices(prices) for file in (old, new)]
    was, now = map(most_usd_per_hour, specs)
    if was is not None and now is not None and not math.isclose(was, now):
        text = f"the most that it can cost goes from {hourly(was)} to {hourly(now)}"
        changes.append(Change("max-cost", None, text))
    known = {*old.notes, *(warning.cause for warning in old.warnings)}
    fatal = [problem for _, problem in new.fatal]
    said = (*new.notes, *(warning.cause for warning in new.warnings if warning not in fatal))
    notes = [note for note in said if note not in known]
    if prices and (names := dict.fromkeys(name for spec in specs for name in _unpriced(spec))):
        notes.append(f"No price for {', '.join(names)}, so the most that it can cost is not known.")
    if prices and specs[1].head.usd_per_hour is None:
        notes.append(f"No price for {new.spec.head.name}: counted as costing nothing.")
    return Plan((old.name, new.name), changes, (was, now), notes)


def hourly(usd: float) -> str:
    return "no limit" if usd == math.inf else f"{format_usd(usd)} an hour"


def most_usd_per_hour(spec: ClusterSpec) -> float | None:
    """With the minimums, and then the dearest nodes that the limits allow. None without prices."""
    if _unpriced(spec) or all(pool.usd_per_hour is None for pool in (spec.head, *spec.pools)):
        return None
    usd = spec.head.usd_per_hour or 0.0
    spare = spec.worker_limit - sum(pool.min_workers for pool in spec.pools)
    for pool in sorted(spec.pools, key=lambda pool: -(pool.usd_per_hour or 0)):
        more = max(0, min(spare, pool.max_workers - pool.min_workers))
        spare -= more
        count = pool.min_workers + more if spec.autoscaler else pool.fixed_workers
        if pool.usd_per_hour:
            usd += pool.usd_per_hour * count if count < UNBOUNDED / 2 else math.inf
    return round(usd, 6)


def _unpriced(spec: ClusterSpec) -> list[str]:
    return [
        pool.name
        for pool in spec.pools
        if pool.usd_per_hour is None
        and (pool.max_workers if spec.autoscaler else pool.fixed_workers)
    ]


def _findings(file: ClusterFile, seed: int) -> dict[object, Remark]:
    """A finding stays the same one when only its numbers or its line change."""
    checked = check_cluster(file, [file.spec.autoscaler] if file.spec.autoscaler else [], (), seed)
    return {
        (
            each.code,
            each.pool,
            re.sub(r"\b\d[\d,.]*|defaults to|\bis\b", "", each.problem.cause),
        ): each
        for each in checked.of_level(FINDING)
    }


def _changed_findings(
    before: Mapping[object, Remark], after: Mapping[object, Remark]
) -> Iterator[Change]:
    for each in (after[key] for key in after if key not in before):
        text = " ".join(f"new finding [{each.code}] {each.problem}".split())
        yield Change(NEW_FINDING, each.pool, text)
    for each in (before[key] for key in before if key not in after):
        yield Change("finding-gone", each.pool, f"no longer: [{each.code}] {each.problem.cause}")
