"""The options with which `explain` and `submit` are given work."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import click

from fakecluster.cli.options import Command, parse_pairs
from fakecluster.spec.training import STRATEGIES
from fakecluster.trials.work import MAX_BUNDLES, MAX_TASKS, Work, parse_bundle, parse_task

EXAMPLES = "Give --task CPU=4,GPU=1 for tasks, or --bundle GPU=1 for a placement group."


class Parsed(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """An option's text as `parse` reads it. Its ValueError is the message."""

    name = "text"

    def __init__(self, parse: Callable[[str], object]) -> None:
        self._parse = parse

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


_OPTIONS: list[Callable[[Command], Command]] = [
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

    @functools.wraps(command)
    def with_options(*args: Any, **kwargs: Any) -> Any:
        names = ("tasks", "bundles", "strategy", "count", "labels")
        given = {name: value for name in names if (value := kwargs.pop(name))}
        return command(*args, work=_checked(given) if given else None, **kwargs)

    decorated: Command = with_options
    for add_option in reversed(_OPTIONS):
        decorated = add_option(decorated)
    return decorated


def _checked(given: dict[str, Any]) -> Work:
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
