"""What `fakecluster explain` prints."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fakecluster.formats.values import printable
from fakecluster.record.run import Assumption
from fakecluster.report.figures import aligned, assumptions_text, format_duration
from fakecluster.tools.check.placing import Launch, Outcome


def as_json(outcome: Outcome, assumptions: Sequence[Assumption]) -> dict[str, Any]:
    explanation = outcome.explanation.as_dict()
    return {
        "placed": outcome.placed_after_s is not None,
        "placed_after_s": outcome.placed_after_s,
        "autoscaler": outcome.autoscaler,
        "workers_before": outcome.workers_before,
        "work": [
            {**vars(each), "placed": each.pools.total(), "pools": dict(each.pools)}
            for each in outcome.placements
        ],
        "launches": [dataclasses.asdict(launch) for launch in outcome.launches],
        "pending": explanation["pending"],
        "machines": explanation["machines"],
        "assumptions": [dataclasses.asdict(each) for each in assumptions],
        "notes": explanation["notes"],
    }


def as_text(outcome: Outcome, assumptions: Sequence[Assumption]) -> str:
    work = [
        (
            each.description,
            f"{each.pools.total():,} of {each.wanted:,}",
            _span([each.first_s, each.last_s]) or "never",
            _counts(each.pools),
        )
        for each in outcome.placements
    ]
    explanation = outcome.explanation
    sections = (
        _verdict(outcome),
        aligned([("Work", "Placed", "After", "On"), *work]),
        _launch_table(outcome.launches),
        str(explanation) if explanation.pending else explanation.machines_text(),
        "" if explanation.pending else "\n".join(explanation.notes),
        assumptions_text(assumptions),
    )
    return "\n\n".join(filter(None, sections))


def _verdict(outcome: Outcome) -> str:
    after_s = outcome.placed_after_s
    if after_s is not None:
        verdict = (
            f"All placed after {format_duration(after_s)}" if after_s else "All placed at once"
        )
    elif any(each.pools for each in outcome.placements):
        verdict = "Only part of the work can be placed at one time"
    else:
        verdict = "Never placed"
    before = _counts(outcome.workers_before) or "no workers"
    return f"{verdict} (autoscaler {outcome.autoscaler or 'off'}, starting with {before})."


def _launch_table(launches: Sequence[Launch]) -> str:
    if not launches:
        return "Nothing is launched."
    rows = [("Pool", "Launches", "Requested after", "Ready after", "")]
    for pool in dict.fromkeys(launch.pool for launch in launches):
        own = [launch for launch in launches if launch.pool == pool]
        removed = sum(launch.terminated_s is not None for launch in own)
        rows.append(
            (
                pool,
                f"{len(own):,}",
                _span(launch.launched_s for launch in own),
                _span(launch.ready_s for launch in own) or "never",
                f"{removed:,} removed again" if removed else "",
            )
        )
    return aligned(rows)


def _span(times_s: Iterable[float | None]) -> str:
    known = sorted(time_s for time_s in times_s if time_s is not None)
    return " to ".join(dict.fromkeys(map(format_duration, known[:1] + known[-1:])))


def _counts(by_pool: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {printable(pool)}" for pool, count in by_pool.items())
