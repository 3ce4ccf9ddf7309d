"""What `fakecluster review` prints."""

from __future__ import annotations

import dataclasses
import html
import math
import re
from typing import Any

from tabulate import tabulate

from fakecluster.formats.values import printable
from fakecluster.report.comparison import comparison_table
from fakecluster.report.figures import aligned
from fakecluster.tools.review.plan import NEW_FINDING, Plan, hourly

_SIDES = ("before", "after")
_MARKS = {"pool-added": "+", "pool-removed": "-", "no-longer-fits": "!", NEW_FINDING: "!"}
# An underscore within a word is no emphasis.
_MARKUP = re.compile(r"[\\`*\[\]|~#!$]|(?<![^\W_])_|_(?![^\W_])")
_LINKED = re.compile(r"@|:(?=//)|(?<=\bwww)\.")  # GitHub would notify a user, or make a link


def as_json(plan: Plan) -> dict[str, Any]:
    most = (None if usd == math.inf else usd for usd in plan.most_usd_per_hour)
    runs = ({key: row[key] for key in (*row["spread"], "failure")} for row in plan.rows)
    return {
        "ok": plan.ok,
        "changes": [dataclasses.asdict(change) for change in plan.changes],
        "max_usd_per_hour": dict(zip(_SIDES, most, strict=True)),
        "workload": dict(zip(_SIDES, runs, strict=False)) or None,
        "unmet": plan.unmet,
        "notes": plan.notes,
    }


def as_text(plan: Plan) -> str:
    changes = (f"  {_MARKS.get(each.code, '~')} {_one_line(each.text)}" for each in plan.changes)
    sections = (
        "\n".join([_title(plan), *changes]),
        _unchanged_cost(plan),
        aligned(_table(plan)) if plan.rows else "",
        "\n".join(plan.unmet),
        "\n".join(f"note: {_one_line(note)}" for note in plan.notes),
    )
    return "\n\n".join(filter(None, sections))


def as_markdown(plan: Plan) -> str:
    def item(text: str, is_grave: bool) -> str:
        return f"- **{_plain(text)}**" if is_grave else f"- {_plain(text)}"

    table = [[_plain(cell) for cell in row] for row in _table(plan)] if plan.rows else []
    sections = (
        f"### {_plain(_title(plan))}",
        "\n".join(item(each.text, _MARKS.get(each.code) == "!") for each in plan.changes),
        _plain(_unchanged_cost(plan)),
        tabulate(table, "firstrow", "github", disable_numparse=True) if table else "",
        "\n".join(item(text, True) for text in plan.unmet),
        "\n".join(item(f"Note: {note}", False) for note in plan.notes),
    )
    return "\n\n".join(filter(None, sections))


def _title(plan: Plan) -> str:
    count = len(plan.changes)
    what = f"{count:,} change{'s' * (count > 1)}" if count else "No changes"
    return f"{what} from {_one_line(plan.files[0])} to {_one_line(plan.files[1])}"


def _unchanged_cost(plan: Plan) -> str:
    now = plan.most_usd_per_hour[1]
    is_told = now is None or any(change.code == "max-cost" for change in plan.changes)
    return "" if is_told else f"The most that it can cost: {hourly(now or 0)}."


def _table(plan: Plan) -> list[list[str]]:
    rows = [
        {**row, "settings": {"Workload": side}} for side, row in zip(_SIDES, plan.rows, strict=True)
    ]
    headings, cells = comparison_table(rows)
    return [headings, *cells]


def _one_line(text: str) -> str:
    return printable(text, 2000)


def _plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    escaped = _MARKUP.sub(r"\\\g<0>", html.escape(_one_line(text.strip()), quote=False))
    return _LINKED.sub("\\g<0>\u200b", escaped).replace("\u200b", "&#8203;")
