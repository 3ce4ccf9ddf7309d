"""The options with which `explain` and `submit` are given work."""

from __future__ import annotations

from typing import Any

import click

from fakecluster.cli.parameters import Command, Option, Parsed, bundled, parse_pairs
from fakecluster.spec.training import STRATEGIES
from fakecluster.tools.work import MAX_BUNDLES, MAX_TASKS, Work, parse_bundle, parse_task

EXAMPLES = "Give --task CPU=4,GPU=1 for tasks, or --bundle GPU=1 for a placement group."


_OPTIONS: list[Option] = [
    click.option(
        "--task",
        "tasks",
        multiple=True,
        type=Parsed(parse_task),
        metavar="RESOURCES",
        help="A task, such as CPU=4,GPU=1,memory=8GiB. It has one CPU by default. Repeatable.",
    ),
    click.option(
        "--bundle",
        "bundles",
        multiple=True,
        type=Parsed(parse_bundle),
        metavar="RESOURCES",
        help="A bundle of the placement group. Repeatable.",
    ),
    click.option(
        "--strategy",
        type=click.Choice(STRATEGIES, case_sensitive=False),
        metavar="NAME",
        help=f"The group's strategy: {', '.join(STRATEGIES)}.  [default: PACK]",
    ),
    click.option(
        "--count",
        type=click.IntRange(min=1),
        metavar="N",
        help="How many of each task and of each bundle.  [default: 1]",
    ),
    click.option(
        "--label",
        "labels",
        multiple=True,
        metavar="KEY=VALUE",
        callback=parse_pairs,
        help="Only on nodes with this label. VALUE may also be !a, in(a,b) or !in(a,b). "
        "Repeatable.",
    ),
]


def work_options(command: Command) -> Command:
    """Add the options, which reach the command as `work`: None if none of them is given."""
    names = ("tasks", "bundles", "strategy", "count", "labels")
    return bundled(command, _OPTIONS, "work", _checked, names)


def _checked(**values: Any) -> Work | None:
    given = {name: value for name, value in values.items() if value}
    if not given:
        return None
    work = Work(**given)
    if not (work.tasks or work.bundles):
        raise click.UsageError(EXAMPLES)
    if "strategy" in given and not work.bundles:
        raise click.UsageError("--strategy is for a placement group. Give its bundles as --bundle.")
    for shapes, limit, noun in (
        (work.tasks, MAX_TASKS, "tasks"),
        (work.bundles, MAX_BUNDLES, "bundles"),
    ):
        if len(shapes) * work.count > limit:
            raise click.UsageError(f"That is past the limit of {limit:,} {noun}. Lower --count.")
    return work
