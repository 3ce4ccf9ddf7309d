"""fakecluster schedule: compare deadline- and price-aware workflow policies."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from fakecluster.cli.parameters import DURATION, Parsed
from fakecluster.errors import InputError, Problem
from fakecluster.scheduling.workflows.centres import Vm

if TYPE_CHECKING:
    from fakecluster.scheduling.workflows.baselines import Policy
    from fakecluster.scheduling.workflows.study import Study

MAX_SEEDS = 10_000


def _numbers(text: str, separator: str, example: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.split(separator)))
    except ValueError:
        numbers = ()
    if len(numbers) != len(example.split(separator)):
        raise ValueError(f"{text!r} is not of the form {example}")
    return numbers


_VM = Parsed(lambda text: Vm(*_numbers(text, ":", "2:0.5")), "SPEED:KW")
_ALPHAS = Parsed(lambda text: _numbers(text, ",", "0.2,0.5,0.3"), "A,B,C")


@click.command("schedule")
@click.argument("workflows", nargs=-1, metavar="[WORKFLOW]...")
@click.option(
    "--policy",
    "policies",
    multiple=True,
    metavar="NAME",
    help="random, earliest-finish, heft, cheapest-on-time or learned. Repeatable; default all.",
)
@click.option("--weights", metavar="FILE", help="Your own weights for the learned policy.")
@click.option("--seed", default=0, show_default=True, help="The first seed.")
@click.option(
    "--seeds",
    type=click.IntRange(1, MAX_SEEDS),
    default=5,
    show_default=True,
    metavar="N",
    help="How many seeds to average over.",
)
@click.option("--prices", metavar="FILE", help="A CSV of hour and each centre's USD per kWh.")
@click.option("--vm", "vms", type=_VM, multiple=True, help="A VM for every centre. Repeatable.")
@click.option(
    "--recipe",
    "recipes",
    multiple=True,
    metavar="NAME",
    help="montage, epigenomics or genome, from the wfcommons extra. Repeatable.",
)
@click.option("--max-tasks", type=int, help="In a generated workflow: 30, or 60 for recipes.")
@click.option("--arrivals-per-hour", type=float, help="The mean rate of workflows; default 3.")
@click.option("--duration", "duration_s", type=DURATION, help="Of the arrivals; default 24h.")
@click.option("--slot", "slot_s", type=DURATION, help="Between two batches; default 10m.")
@click.option("--rho", type=float, help="A deadline's slack, as a share of the workflow's span.")
@click.option("--alphas", type=_ALPHAS, help="The weights of slack, work and contention.")
@click.option("--beta", type=float, help="The weight of a bottleneck layer.")
@click.option("--task-order", metavar="NAME", help="upward-rank, earliest-start or sub-deadline.")
@click.option("--json", "as_json", is_flag=True, help="Print every run as JSON.")
@click.option("--report", metavar="FILE", help="Draw the comparison in one offline HTML page.")
def command(
    policies: tuple[str, ...],
    weights: str | None,
    seed: int,
    seeds: int,
    prices: str | None,
    vms: tuple[Vm, ...],
    as_json: bool,
    report: str | None,
    **settings: Any,
) -> None:
    """Compare deadline- and price-aware workflow policies, on cost and missed deadlines.

    Each WORKFLOW is a WfFormat file. With none, and no --recipe, workflows are generated.
    --rho, --alphas, --beta and --task-order are drawn from the seed unless they are given.
    """
    from fakecluster.report.files import check_writable
    from fakecluster.report.progress import showing_progress
    from fakecluster.scheduling.workflows import report as words
    from fakecluster.scheduling.workflows.baselines import BUILT_IN
    from fakecluster.scheduling.workflows.side_by_side import compare

    if report is not None:
        check_writable(report, filter(None, (*settings["workflows"], prices, weights)))
    names = [name.strip().lower() for given in policies for name in given.split(",")]
    done: list[None] = []
    try:
        study, own = _read_inputs(prices, vms, weights, settings)
        with showing_progress(lambda: f"{len(done):,} of {seeds:,} seeds are done"):
            comparison = compare(
                study,
                names or BUILT_IN,
                range(seed, seed + seeds),
                own=own,
                on_seed=lambda: done.append(None),
            )
    except InputError as error:
        raise InputError(*map(_at_option, error.problems)) from None
    for note in words.comparison_notes(comparison):
        click.echo(f"Note: {note}", err=True)
    if report is not None:
        words.write_comparison_page(report, comparison, study.system)
        click.echo(f"Wrote {report}.", err=True)
    click.echo(json.dumps(comparison) if as_json else words.comparison_text(comparison))


def _read_inputs(
    prices: str | None, vms: tuple[Vm, ...], weights: str | None, settings: dict[str, Any]
) -> tuple[Study, dict[str, Policy]]:
    """The study and the policies read from files, or else the problems of them all."""
    from fakecluster.scheduling.workflows.defaults import VMS, default_system
    from fakecluster.scheduling.workflows.learned import read_policy
    from fakecluster.scheduling.workflows.study import Study

    problems: list[Problem] = []

    @contextlib.contextmanager
    def collecting() -> Iterator[None]:
        try:
            yield
        except InputError as error:
            problems.extend(error.problems)

    given = {name: value for name, value in settings.items() if value is not None}
    with collecting():
        given["system"] = default_system(prices, vms or VMS)
    with collecting():
        study = Study(**given)
    with collecting():
        own: dict[str, Policy] = {} if weights is None else {"learned": read_policy(weights)}
    if problems:
        raise InputError(*problems)
    return study, own


def _at_option(problem: Problem) -> Problem:
    """A study's problems name its settings, which the user knows as options."""
    options = {parameter.name: parameter.opts[0] for parameter in command.params}
    if os.path.lexists(problem.source):  # a file that happens to be named like a setting
        return problem
    return dataclasses.replace(problem, source=options.get(problem.source, problem.source))
