"""One workload under several settings and seeds."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fakecluster.analysis.cost import unpriced_workers
from fakecluster.analysis.summary import mean_and_spread
from fakecluster.tools.replay.child import Result
from fakecluster.tools.replay.journal import Journal, key_of
from fakecluster.tools.replay.scenario import Scenario


@dataclass(frozen=True)
class Case:
    """One row of a comparison: the `settings` that tell it from the others, and what they give."""

    settings: Mapping[str, Any]
    scenario: Scenario


class Comparison:
    """Runs each case with `seeds` seeds, from its own upwards. Equal runs are made once."""

    def __init__(self, cases: Sequence[Case], seeds: int, journal: Journal) -> None:
        self._cases, self._journal = cases, journal
        self._keys: list[dict[int, str]] = []  # for each case, by seed
        self.scenarios: dict[str, Scenario] = {}
        for case in cases:
            key, first = key_of(case.scenario), case.scenario.seed
            self._keys.append({seed: f"{key}-{seed}" for seed in range(first, first + seeds)})
            for seed, run_key in self._keys[-1].items():
                self.scenarios[run_key] = dataclasses.replace(case.scenario, seed=seed)
        self.results = {key: result for key in self.scenarios if (result := journal.get(key))}
        self.journal_error: OSError | None = None

    def missing(self) -> dict[str, Scenario]:
        return {key: run for key, run in self.scenarios.items() if key not in self.results}

    def add(self, key: str, result: Result) -> None:
        self.results[key] = result
        try:
            self._journal.put(key, result)
        except OSError as error:  # only resuming depends on it
            self.journal_error = error

    def rows(self) -> list[dict[str, Any]]:
        """For each case, the means over its seeds. `jobs` are those of its first seed."""
        rows = []
        for case, keys in zip(self._cases, self._keys, strict=True):
            results = {seed: self.results[key] for seed, key in keys.items()}
            means, spread = mean_and_spread([result["summary"] for result in results.values()])
            runs = [
                {
                    "seed": seed,
                    **result["summary"],
                    "unpriced_pools": unpriced_workers(
                        case.scenario.spec, result["summary"]["node_seconds"]
                    ),
                    "failure": result["failure"],
                }
                for seed, result in results.items()
            ]
            notes = dict.fromkeys(note for result in results.values() for note in result["notes"])
            rows.append(
                {
                    "settings": dict(case.settings),
                    **means,
                    "spread": spread,
                    "runs": runs,
                    "notes": list(notes),
                    "failure": next((run["failure"] for run in runs if run["failure"]), None),
                    "jobs": results[case.scenario.seed]["jobs"],
                }
            )
        return rows
