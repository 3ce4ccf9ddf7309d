"""One workload under several settings and seeds."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from fakecluster.analysis.decisions import first_difference
from fakecluster.analysis.summary import mean_and_spread
from fakecluster.tools.replay.many import Result, run_many
from fakecluster.tools.replay.scenario import Scenario


def compare(
    scenarios: Sequence[Scenario], seeds: int = 1, rays: Sequence[str] = (), **where: Any
) -> list[dict[str, Any]]:
    """A row for each scenario, run with `seeds` seeds from its own up. See `run_many`.

    With `rays`, each stretch of that many scenarios differs only in having the Rays of these names.
    """
    runs = [
        dataclasses.replace(each, settings={**each.settings, "seed": each.seed + number})
        for each in scenarios
        for number in range(seeds)
    ]
    results = iter(run_many(runs, **where))
    by_seed = [{each.seed + n: next(results) for n in range(seeds)} for each in scenarios]
    rows = [*map(row_of, by_seed)]
    for number in range(len(rows)) if rays else ():
        if place := number % len(rays):
            pair = number - place, number
            rows[number]["against_first_ray"] = _against_first_ray(
                (rays[0], rays[place]),
                [rows[at] for at in pair],
                [[*by_seed[at].values()] for at in pair],
            )
    return rows


def row_of(by_seed: Mapping[int, Result]) -> dict[str, Any]:
    """The means over the seeds. `jobs` are those of the first."""
    results = list(by_seed.values())
    means, spread = mean_and_spread([result["summary"] for result in results])
    runs = [
        {"seed": seed, **result["summary"], **result["caveats"], "failure": result["failure"]}
        for seed, result in by_seed.items()
    ]
    assumptions = {tuple(each.values()): each for run in runs for each in run["assumptions"]}
    return {
        **means,
        "cost_leaves_out_head": any(run["cost_leaves_out_head"] for run in runs),
        "assumptions": list(assumptions.values()),
        "spread": spread,
        "runs": runs,
        "notes": list(dict.fromkeys(note for result in results for note in result["notes"])),
        "failure": next((run["failure"] for run in runs if run["failure"]), None),
        "jobs": results[0]["jobs"],
    }


def _against_first_ray(
    names: Sequence[str], rows: Sequence[dict[str, Any]], results: Sequence[Sequence[Result]]
) -> dict[str, Any]:
    """What the second of two Rays changes. Each has its row, and its runs."""
    made = ([[(s, what) for s, what in run["decisions"]] for run in runs] for runs in results)
    found = [*filter(None, map(first_difference, *made))]
    hours = [sum(row["node_seconds"].values()) / 3600 for row in rows]
    waits_s = [row["mean_wait_s"] for row in rows]
    return {
        "differing_runs": len(found),
        "first_difference": found[0].describe(*names) if found else None,
        "node_hours_change": round(hours[1] - hours[0], 6),
        "mean_wait_change_s": None if None in waits_s else round(waits_s[1] - waits_s[0], 6),
    }
