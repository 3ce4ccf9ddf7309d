"""What `fakecluster review` prints."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tabulate import tabulate

from fakecluster.errors import Problem
from fakecluster.formats.values import printable, quoted
from fakecluster.report import github
from fakecluster.report.comparison import comparison_table
from fakecluster.report.figures import (
    ASSUMPTION_HEADINGS,
    aligned,
    assumption_rows,
    assumptions_text,
)
from fakecluster.tools.review import applying
from fakecluster.tools.review.changes import EDIT, FAILING, REFUSED_EDIT, Change
from fakecluster.tools.review.plan import Plan
from fakecluster.tools.review.sizes import hourly

_SIDES = ("before", "after")
_DISRUPTIVE = ("no-longer-fits", applying.NEW_CLUSTER, applying.REPLACED, applying.STOPPED)
_MARKS = {
    **dict.fromkeys(("cluster-added", "pool-added"), "+"),
    **dict.fromkeys(("cluster-removed", "pool-removed"), "-"),
    **dict.fromkeys((*FAILING, *_DISRUPTIVE), "!"),
}


@dataclass
class Review:
    """A plan for each cluster that was compared, and the problems of those that could not be."""

    plans: list[Plan] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    base: str | None = None  # what --base said

    @property
    def ok(self) -> bool:
        return not self.problems and all(plan.ok for plan in self.plans)


def as_json(review: Review) -> dict[str, Any]:
    plans = review.plans
    figures = [_figures(plan) for plan in plans]
    unknown: dict[str, Any] = {
        "max_usd_per_hour": dict.fromkeys(_SIDES),
        "cost_leaves_out_head": False,
    }
    unknown |= {"workload": None, "assumptions": []}
    return {
        "ok": review.ok,
        "changes": [_change_json(plan, change) for plan in plans for change in plan.changes],
        **(figures[0] if len(plans) == 1 else unknown),
        "unmet": [text for plan in plans for text in plan.unmet],
        "notes": [
            f"{_where(plan)}: {note}" if len(plans) > 1 else note
            for plan in plans
            for note in plan.notes
        ],
        "clusters": [
            {"file": plan.file, "cluster": plan.cluster, "ok": plan.ok, **own}
            for plan, own in zip(plans, figures, strict=True)
        ],
        "problems": [dataclasses.asdict(problem) for problem in review.problems],
    }


def as_text(review: Review) -> str:
    sections: list[str] = []
    for plan in _worth_telling(review):
        lines = [_title(plan)]
        for heading, changes in _parts(plan):
            lines += [f"{heading}:"] * bool(heading)
            lines += (f"  {_mark(each)} {printable(each.text, 2000)}" for each in changes)
        sections += (
            "\n".join(lines),
            _unchanged_cost(plan),
            aligned(_table(plan)) if plan.rows else "",
            assumptions_text(plan.assumptions),
            "\n".join(plan.unmet),
            "\n".join(f"note: {printable(note, 2000)}" for note in plan.notes),
        )
    return "\n\n".join(filter(None, sections)) or _nothing_changed(review)


def as_markdown(review: Review) -> str:
    """What fails comes first, since a long comment is cut short."""
    sections = [github.bad_input(review.problems)]
    for plan in sorted(_worth_telling(review), key=lambda plan: plan.ok):
        sections.append(f"### {github.plain(_title(plan))}")
        for heading, changes in _parts(plan):
            items = (github.bullets([each.text], bold=_mark(each) == "!") for each in changes)
            sections += (heading and f"#### {heading}", "\n".join(items))
        assumed = assumption_rows(plan.assumptions)
        sections += (
            github.plain(_unchanged_cost(plan)),
            _markdown_table(_table(plan)) if plan.rows else "",
            _markdown_table([ASSUMPTION_HEADINGS, *assumed]) if assumed else "",
            github.bullets(plan.unmet, bold=True),
            github.bullets(f"Note: {note}" for note in plan.notes),
        )
    return github.comment(sections) or f"### {github.plain(_nothing_changed(review))}"


def _markdown_table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[github.plain(cell) for cell in row] for row in rows]
    return tabulate(cells, "firstrow", "github", disable_numparse=True)


def as_annotations(review: Review) -> Iterator[str]:
    """Errors for what fails, warnings for what disrupts, and notices for what is not judged."""
    for problem in review.problems:
        yield github.annotation("error", "bad input", problem)
    for plan in review.plans:
        for text in plan.unmet:
            yield github.annotation("error", "unmet", Problem(plan.file, text))
        for change in plan.changes:
            level = "error" if change.code in FAILING else "warning"
            if change.code not in (*FAILING, *_DISRUPTIVE):
                if change.judged:
                    continue
                level = "notice"
            place = change.place or Problem(plan.file, "")
            problem = dataclasses.replace(place, cause=change.text, remedy="")
            yield github.annotation(level, change.code, problem)


def _worth_telling(review: Review) -> Sequence[Plan]:
    """Of several clusters, those of which there is something to say."""
    told = [plan for plan in review.plans if plan.changes or plan.rows or plan.unmet]
    return told or (() if review.problems else review.plans)


def _nothing_changed(review: Review) -> str:
    return "" if review.problems else f"No cluster file has changed since {review.base}"


def _parts(plan: Plan) -> Iterator[tuple[str, list[Change]]]:
    """The changes under their headings: first what they do, and then the edits themselves."""
    parts: dict[str, list[Change]] = {"": [], "When it is applied": [], "Edits": []}
    for change in sorted(plan.changes, key=lambda each: each.code == EDIT and each.judged):
        is_applying = change.code in (*applying.CODES, REFUSED_EDIT)
        heading = "Edits" if change.code == EDIT else "When it is applied" * is_applying
        parts[heading].append(change)
    return ((heading, changes) for heading, changes in parts.items() if changes)


def _mark(change: Change) -> str:
    return _MARKS.get(change.code, "~" if change.judged else "?")


def _where(plan: Plan) -> str:
    return printable(plan.file, 2000) + (
        f", cluster {quoted(plan.cluster)}" if plan.cluster else ""
    )


def _title(plan: Plan) -> str:
    count, old, new = len(plan.changes), plan.pair.old, plan.pair.new
    what = f"{count:,} change{'s' * (count > 1)}" if count else "No changes"
    if unjudged := sum(not change.judged for change in plan.changes):
        what += f" ({unjudged:,} not judged)"
    if old and new:
        return f"{what} from {printable(old.source.name, 2000)} to {_where(plan)}"
    return f"{what} in {_where(plan)}"


def _unchanged_cost(plan: Plan) -> str:
    now = plan.most_usd_per_hour[1]
    is_told = now is None or any(change.code == "max-cost" for change in plan.changes)
    return "" if is_told else f"The {plan.cost_caption}: {hourly(now or 0)}."


def _table(plan: Plan) -> list[list[str]]:
    rows = [
        {**row, "settings": {"Workload": side}} for side, row in zip(_SIDES, plan.rows, strict=True)
    ]
    headings, cells = comparison_table(rows)
    return [headings, *cells]


def _figures(plan: Plan) -> dict[str, Any]:
    most = (None if usd == math.inf else usd for usd in plan.most_usd_per_hour)
    others = "cost_leaves_out_head", "failure"
    runs = ({key: row[key] for key in (*row["spread"], *others)} for row in plan.rows)
    return {
        "max_usd_per_hour": dict(zip(_SIDES, most, strict=True)),
        "cost_leaves_out_head": plan.leaves_out_head,
        "workload": dict(zip(_SIDES, runs, strict=False)) or None,
        "assumptions": [dataclasses.asdict(each) for each in dict.fromkeys(plan.assumptions)],
    }


def _change_json(plan: Plan, change: Change) -> dict[str, Any]:
    fields = {name: getattr(change, name) for name in ("code", "pool", "text", "key", "judged")}
    line = change.place.line if change.place else None
    return {**fields, "file": plan.file, "cluster": plan.cluster, "line": line}
