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
from fakecluster.record.run import Assumption
from fakecluster.report.figures import WITHOUT_HEAD
from fakecluster.spec.pools import ClusterSpec
from fakecluster.spec.workload import Workload
from fakecluster.tools.replay.assumptions import of_prices
from fakecluster.tools.replay.pricing import PriceBook, with_quotes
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

_NAMES_IMAGE = re.compile(r"(^|[._])(image(_uri|\.tag|\.repository)?|ImageId|sourceImage)$")


@dataclass
class Plan:
    """Pairs are before and after. `rows` are a comparison's, and `unmet` what fails in them."""

    pair: Pair
    changes: list[Change] = field(default_factory=list)
    most_usd_per_hour: tuple[float | None, float | None] = (None, None)
    leaves_out_head: bool = False  # of those costs, since it has no price
    assumptions: list[Assumption] = field(default_factory=list)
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
    def cost_caption(self) -> str:
        return "most that it can cost" + WITHOUT_HEAD * self.leaves_out_head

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
    prices: PriceBook,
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
    plan: Plan, old: ClusterFile | None, new: ClusterFile | None, prices: PriceBook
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
    _priced(plan, old, new, prices)


def _compare(
    plan: Plan,
    old: ClusterFile,
    new: ClusterFile,
    edits: Sequence[Edit],
    prices: PriceBook,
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
    old_spec, new_spec = _priced(plan, old, new, prices)
    was, now = plan.most_usd_per_hour
    if was is not None and now is not None and not math.isclose(was, now):
        text = f"the {plan.cost_caption} goes from {hourly(was)} to {hourly(now)}"
        plan.changes.append(Change("max-cost", None, text))
    if edits:
        sides = applying.Side(before, old, old_spec), applying.Side(after, new, new_spec)
        plan.changes += applying.effects(*sides, placed)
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


def _priced(
    plan: Plan, old: ClusterFile | None, new: ClusterFile | None, prices: PriceBook
) -> list[ClusterSpec]:
    """Each version that there is, with its prices. The plan gets the most that each can cost."""
    files = [file for file in (old, new) if file]
    specs, notes = [], []
    for file, quotes in zip(files, prices.quotes(files), strict=True):
        specs.append(spec := with_quotes(file.spec, quotes))
        if most_usd_per_hour(spec) is not None:
            plan.assumptions += of_prices(file, quotes, spec.pool_names)
            plan.leaves_out_head |= spec.head.usd_per_hour is None
        elif prices.lists:
            names = ", ".join(unpriced(spec) or [spec.head.name])
            notes.append(f"No price for {names}, so the most that it can cost is unknown.")
        notes += (quote.note for quote in quotes.values() if quote.note)
    plan.notes += dict.fromkeys(notes)
    plan.most_usd_per_hour = (
        most_usd_per_hour(specs[0]) if old else None,
        most_usd_per_hour(specs[-1]) if new else None,
    )
    return specs


def _new_notes(old: ClusterFile | None, new: ClusterFile) -> list[str]:
    known = {*old.notes, *(warning.cause for warning in old.warnings)} if old else set()
    fatal = [problem for _, problem in new.fatal]
    said = (*new.notes, *(warning.cause for warning in new.warnings if warning not in fatal))
    return [note for note in said if note not in known]
