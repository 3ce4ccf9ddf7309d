"""`fakecluster diff`: random scenarios on real Ray and on the simulator."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from fakecluster.tools.diff.verdict import Verdict


@click.command()
@click.option(
    "--seeds",
    type=click.IntRange(min=1),
    default=5,
    metavar="N",
    help="How many scenarios to run. Each takes about a minute.  [default: 5]",
)
@click.option(
    "--seed",
    "first_seed",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="The first scenario's seed.  [default: 0]",
)
@click.option(
    "--cache",
    "cache_folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Keep real Ray's results here, and use those that are there.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the verdicts as JSON.")
def command(seeds: int, first_seed: int, cache_folder: Path | None, as_json: bool) -> None:
    """Run random scenarios on the simulator and on real Ray, and compare.

    It starts real Ray processes on this machine. After each step it compares outcomes, objects,
    nodes, labels and pending demands. A scenario agrees if some run of the simulator does all
    that real Ray did. Exits with 1 if a scenario differs, or if none agrees.
    """
    from fakecluster.backends.real import environment
    from fakecluster.tools.cache import Cache

    cache = Cache.create(cache_folder) if cache_folder else None
    verdicts = []
    with contextlib.ExitStack() as undo:
        undo.callback(environment.prepare())
        from fakecluster.backends.real.backend import RealBackend
        from fakecluster.backends.simulated import SimulatedBackend
        from fakecluster.tools.diff.verdict import AGREES, DIFFERS, RACED, compare

        for seed in range(first_seed, first_seed + seeds):
            with contextlib.redirect_stdout(sys.stderr):  # Ray prints its warnings
                verdicts.append(compare(seed, RealBackend, SimulatedBackend, cache))
            click.echo(_account(verdicts[-1]), err=as_json)

    results = Counter(verdict.result for verdict in verdicts)
    counts = {result: results[result] for result in (AGREES, DIFFERS, RACED)}
    if as_json:
        scenarios = [dataclasses.asdict(verdict) for verdict in verdicts]
        click.echo(json.dumps({"counts": counts, "scenarios": scenarios}, indent=2))
    else:
        steps = sum(len(verdict.steps) for verdict in verdicts)
        click.echo(
            f"\n{seeds} scenario{'s' * (seeds > 1)}, {steps} steps: {counts[AGREES]} agree, "
            f"{counts[DIFFERS]} differ, {counts[RACED]} raced on real Ray."
        )
    if counts[DIFFERS] or not counts[AGREES]:
        raise click.exceptions.Exit(1)


def _account(verdict: Verdict) -> str:
    lines = [f"seed {verdict.seed}: {verdict.result}"]
    if verdict.differences:
        lines.append(f"  {verdict.cluster}")
        steps = verdict.steps[: verdict.differences[0].step]
        lines += [f"  {number}. {step}" for number, step in enumerate(steps, start=1)]
        for difference in verdict.differences:
            lines += [
                f"  {difference.what}",
                f"    real:      {difference.real}",
                f"    simulated: {difference.simulated}",
            ]
        lines.append(f"  That is the closest of {verdict.simulator_runs} runs of the simulator.")
        lines.append(f"  Replay: fakecluster diff --seed {verdict.seed} --seeds 1")
    return "\n".join(lines)
