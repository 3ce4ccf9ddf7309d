"""One workload under several settings and seeds."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from fakecluster.analysis.summary import mean_and_spread
from fakecluster.tools.replay.many import Result, run_many
from fakecluster.tools.replay.scenario import Scenario


def compare(scenarios: Sequence[Scenario], seeds: int = 1, **where: Any) -> list[dict[str, Any]]:
    """A row for each scenario, run with `seeds` seeds from its own up. See `run_many`."""
    runs = [
        dataclasses.replace(each, settings={**each.settings, "seed": each.seed + number})
        for each in scenarios
        for number in range(seeds)
    ]
    results = iter(run_many(runs, **where))
    return [_row({each.seed + n: next(results) for n in range(seeds)}) for each in scenarios]


def _row(by_seed: Mapping[int, Result]) -> dict[str, Any]:
    """The means over the seeds. `jobs` are those of the first."""
    results = list(by_seed.values())
    means, spread = mean_and_spread([result["summary"] for result in results])
    runs = [
        {"seed": seed, **result["summary"], **{n: result[n] for n in ("unpriced_pools", "failure")}}
        for seed, result in by_seed.items()
    ]
    return {
        **means,
        "spread": spread,
        "runs": runs,
        "notes": list(dict.fromkeys(note for result in results for note in result["notes"])),
        "failure": next((run["failure"] for run in runs if run["failure"]), None),
        "jobs": results[0]["jobs"],
    }
