"""All that a change to one cluster does."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.values import quoted
from fakecluster.rayside import versions
from fakecluster.spec.workload import Workload
from fakecluster.tools.replay.rays import INSTALLED, RayChoice
from fakecluster.tools.review import applying
from fakecluster.tools.review.changes import EDIT, FAILING, Change
from fakecluster.tools.review.edits import Accounts, Edit, as_change, edits_between
from fakecluster.tools.review.moved_work import moved_work, work_to_try
from fakecluster.tools.review.pinned import Rays, rays_for
from fakecluster.tools.review.readings import Readings
from fakecluster.tools.review.settings import changed_settings, pool_size
from fakecluster.tools.review.sizes import hourly, most_usd_per_hour, unpriced
from fakecluster.tools.review.trials import changed_findings, try_on
from fakecluster.tools.review.versions import Pair

# The keys that choose a pool's machines, and so their price.
_CHOOSES_MACHINE = re.compile(
    r"\.(nodeSelector|nodeAffinity|InstanceMarketOptions|InstanceType|instance_type|machineType"
    r"|vmSize|market_type|use_spot|preemptible|provisioningModel)\b"
)
_NAMES_IMAGE = re.compile(r"(^|[._])(image(_uri|\.tag|\.repository)?|ImageId|sourceImage)$")


@dataclass
class Plan:
    """Pairs are before and after. `rows` are a comparison's, and `unmet` what fails in them."""

    pair: Pair
    changes: list[Change] = field(default_factory=list)
    most_usd_per_hour: tuple[float | None, float | None] = (None, None)
    notes: list[str] = field(default_factory=list)
    is_read: bool = True  # False if a version is bad input
    rays: Rays = field(default_factory=Rays)
    rows: Sequence[Mapping[str, Any]] = ()
    unmet: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        fails = self.unmet or any(change.code in FAILING for change in self.changes)
        return self.is_read and not fails

    @property
    def file(self) -> str:
        """Its name now, unless it is gone."""
        version = self.pair.new or self.pair.old
        assert version is not None
        return version.source.name

    @property
    def cluster(self) -> str | None:
        """Its name, if a file has several."""
        return next((v.choice for v in (self.pair.new, self.pair.old) if v and v.choice), None)


def make_plan(
    cluster: Readings,
    prices: Mapping[str, float],
    workload: Workload | None,
    rays: Sequence[str] | None,
) -> Plan:
    """`rays` is as for `rays_for`."""
    pair, old, new = cluster.pair, cluster.old, cluster.new
    plan = Plan(pair, notes=[cluster.note] if cluster.note else [], is_read=not cluster.problems)
    edits = _edits(pair)
    if old and new:
        _compare(plan, old, new, edits, prices, workload, rays)
    else:
        _add_one_side(plan, old, new, prices)
        why = f"the {'old' if new else 'new'} file was not simulated"
        plan.changes += (as_change(edit, None, why) for edit in edits)
    if pair.old and pair.new:
        sources = pair.old.source, pair.new.source
        beside = edits_between(*pair.others, sources)
        plan.changes += (as_change(edit, None, "it is outside the cluster") for edit in beside)
        if not (pair.old.whole and pair.new.whole) and sources[0].text != sources[1].text:
            text = "the text differs (not judged: a version cannot be parsed)"
            plan.changes.append(Change(EDIT, None, text, judged=False))
    return plan


def _edits(pair: Pair) -> list[Edit]:
    old, new = pair.old, pair.new
    if not (old and new and old.whole and new.whole):
        return []
    leaves = (old.leaves, new.leaves) if old.found and new.found else (old.whole, new.whole)
    return edits_between(*leaves, (old.source, new.source))


def _add_one_side(
    plan: Plan, old: ClusterFile | None, new: ClusterFile | None, prices: Mapping[str, float]
) -> None:
    """For a cluster that is added or removed, or that has only one version that can be read."""
    pair, file = plan.pair, new or old
    if only := pair.new if pair.old is None else pair.old if pair.new is None else None:
        verb = "added" if pair.old is None else "removed"
        text = f"the cluster {f'{quoted(only.name)} ' if only.name else ''}is {verb}"
        plan.changes.append(Change(f"cluster-{verb}", None, text, judged=file is not None))
        for pool in file.spec.pools if file else ():
            text = f"pool {quoted(pool.name)} is {verb}: {pool_size(pool)}"
            plan.changes.append(Change(f"pool-{verb}", pool.name, text))
    if new and plan.is_read:
        plan.changes += changed_findings({}, try_on(RayChoice(), new, ()).findings)
        plan.notes += _new_notes(None, new)
    was, now = (most_usd_per_hour(f.spec.with_prices(prices)) if f else None for f in (old, new))
    plan.most_usd_per_hour = was, now


def _compare(
    plan: Plan,
    old: ClusterFile,
    new: ClusterFile,
    edits: Sequence[Edit],
    prices: Mapping[str, float],
    workload: Workload | None,
    wanted_rays: Sequence[str] | None,
) -> None:
    before, after = (version and version.found for version in (plan.pair.old, plan.pair.new))
    assert before and after, "a file that has been read can be parsed"
    rays = plan.rays = rays_for(before, after, wanted_rays)
    accounts = Accounts(old, new)
    placed = [(edit, accounts.pool_of(edit)) for edit in edits]
    plan.notes += filter(None, (rays.note, *_new_notes(old, new)))
    plan.changes += changed_settings(old, new)
    orders = [[pool.name for pool in file.spec.pools] for file in (old, new)]
    # Of two equal pools, v2 takes the first.
    may_move = bool(plan.changes) or orders[0] != orders[1] or rays.choices[0] != rays.choices[1]
    if may_move or edits or any(plan.pair.others):
        plan.changes += _tried(old, new, workload, rays, may_move)
    prices = _without_other_machines(plan, prices, placed, {*orders[0], old.spec.head.name}, new)
    sides = [
        applying.Side(found, file, file.spec.with_prices(prices))
        for found, file in ((before, old), (after, new))
    ]
    _add_costs(plan, sides, bool(prices))
    if edits:
        plan.changes += applying.effects(sides[0], sides[1], placed)
    for edit, pool in placed:
        plan.changes.append(_about_ray(edit, pool, rays) or accounts.change_for(edit))


def _about_ray(edit: Edit, pool: str | None, rays: Rays) -> Change | None:
    """For an edit of a release or an image. Only a run on both Rays tells what that does."""
    texts = [value.raw for value in (edit.old, edit.new) if value is not None]
    if any(release in text for release in rays.uncompared for text in texts):
        return as_change(edit, pool, "the two Rays were not compared")
    if edit.holder or not _NAMES_IMAGE.search(edit.key):
        return None
    names = [choice.name.replace(INSTALLED, versions.installed()) for choice in rays.choices]
    rest = {text.replace(name, "") for text, name in zip(texts, names, strict=False)}
    is_only_release = len(texts) == 2 and len(rest) == 1
    return as_change(edit, pool, "" if is_only_release else "what an image holds is not known")


def _tried(
    old: ClusterFile, new: ClusterFile, workload: Workload | None, rays: Rays, may_move: bool
) -> Iterator[Change]:
    """What the simulator shows: where work goes, and what `check` finds."""
    works = work_to_try(old, new, workload) if may_move else []
    before = try_on(rays.choices[0], old, works)
    landed = [(work, pool) for work, (pool, _) in zip(works, before.landings, strict=False) if pool]
    after = try_on(rays.choices[1], new, [work for work, _ in landed])
    trials = ((*was, now) for was, now in zip(landed, after.landings, strict=False))
    yield from moved_work(trials, (old.spec.head.name, new.spec.head.name))
    yield from changed_findings(before.findings, after.findings)


def _without_other_machines(
    plan: Plan,
    prices: Mapping[str, float],
    edits: Sequence[tuple[Edit, str | None]],
    old_pools: set[str],
    new: ClusterFile,
) -> Mapping[str, float]:
    """The prices that hold on both sides. One price cannot be that of two kinds of machine."""
    kept = old_pools.intersection(new.spec.pool_names, prices)
    moved = sorted(kept & {pool for edit, pool in edits if _CHOOSES_MACHINE.search(edit.key)})
    if moved:
        plan.notes.append(
            f"The machines of {', '.join(moved)} change, and --price has one price for both sides, "
            "so what the edit costs is not known."
        )
    return {} if moved else prices


def _add_costs(plan: Plan, sides: Sequence[applying.Side], has_prices: bool) -> None:
    specs = [side.spec for side in sides]
    was, now = map(most_usd_per_hour, specs)
    plan.most_usd_per_hour = was, now
    if was is not None and now is not None and not math.isclose(was, now):
        text = f"the most that it can cost goes from {hourly(was)} to {hourly(now)}"
        plan.changes.append(Change("max-cost", None, text))
    if has_prices and (names := dict.fromkeys(name for spec in specs for name in unpriced(spec))):
        note = f"No price for {', '.join(names)}, so the most that it can cost is not known."
        plan.notes.append(note)
    if has_prices and specs[1].head.usd_per_hour is None:
        plan.notes.append(f"No price for {specs[1].head.name}: counted as costing nothing.")


def _new_notes(old: ClusterFile | None, new: ClusterFile) -> list[str]:
    known = {*old.notes, *(warning.cause for warning in old.warnings)} if old else set()
    fatal = [problem for _, problem in new.fatal]
    said = (*new.notes, *(warning.cause for warning in new.warnings if warning not in fatal))
    return [note for note in said if note not in known]
