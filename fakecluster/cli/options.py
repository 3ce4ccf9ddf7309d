"""Options for every command that takes a cluster file.

@click.command()
@click.argument("file")
@run_options
def command(file: str, options: ClusterOptions) -> None:
    spec = load_cluster(file, options).spec
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import click

from fakecluster.cli.parameters import DURATION, Command, Option, bundled, parse_pairs
from fakecluster.errors import InputError, Problem, UnknownName
from fakecluster.formats.values import printable
from fakecluster.spec import system
from fakecluster.spec.pools import AUTOSCALERS, ClusterSpec

if TYPE_CHECKING:
    from fakecluster.formats.clusters import ClusterFile
    from fakecluster.formats.source import Source

SETTINGS = (
    "max_workers, idle_timeout_minutes, upscaling_speed, POOL.min_workers, POOL.max_workers, "
    "or one of the file's own keys by its dotted path"
)


@dataclass(frozen=True)
class ClusterOptions:
    """What the options said. `boot_s` is by pool, with None for all pools."""

    variables: Mapping[str, str] = field(default_factory=dict)
    overrides: Mapping[str, str] = field(default_factory=dict)
    cluster: str | None = None
    autoscaler: str | None = None
    boot_s: Mapping[str | None, float] = field(default_factory=dict)
    seed: int = 0
    worker_start_s: float | None = None
    install_s: float | None = None


def _boot_times(
    _: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str | None, float]:
    parts = (text.rpartition("=") for text in given)
    return {pool or None: DURATION(time, option) for pool, _, time in parts}


_SOURCE_OPTIONS: list[Option] = [
    click.option(
        "--var",
        "variables",
        multiple=True,
        metavar="NAME=VALUE",
        callback=parse_pairs,
        help="Fill a placeholder, such as $NAME or {{ NAME }}. Repeatable.",
    ),
    click.option("--cluster", metavar="NAME", help="Which cluster, if the file has several."),
]
_FILE_OPTIONS: list[Option] = [
    *_SOURCE_OPTIONS,
    click.option(
        "--set",
        "overrides",
        multiple=True,
        metavar="KEY=VALUE",
        callback=parse_pairs,
        help=f"Override {SETTINGS}. Repeatable.",
    ),
]
_RUN_OPTIONS: list[Option] = [
    *_FILE_OPTIONS,
    click.option(
        "--autoscaler",
        type=click.Choice(AUTOSCALERS),
        help="Run this autoscaler, even if the file has autoscaling off.  [default: the file's]",
    ),
    click.option(
        "--boot",
        "boot_s",
        multiple=True,
        metavar="[POOL=]TIME",
        callback=_boot_times,
        help="How long nodes take to start, such as 90s or gpu=8m. Repeatable.  [default: 60s]",
    ),
    click.option(
        "--worker-start",
        "worker_start_s",
        metavar="TIME",
        type=DURATION,
        help="How long a worker process takes to start. Real ones take about 1s.  [default: 0]",
    ),
    click.option(
        "--install",
        "install_s",
        metavar="TIME",
        type=DURATION,
        help="How long a node takes to install a runtime_env's packages.  [default: 10s]",
    ),
    click.option(
        "--seed",
        type=click.IntRange(min=0),
        metavar="N",
        default=0,
        help="The same seed gives the same run.  [default: 0]",
    ),
]


def source_options(command: Command) -> Command:
    """Add --var and --cluster, which reach the command as `options`."""
    return bundled(command, _SOURCE_OPTIONS, "options", ClusterOptions, ("variables", "cluster"))


def file_options(command: Command) -> Command:
    """Add those and --set, likewise."""
    names = ("variables", "cluster", "overrides")
    return bundled(command, _FILE_OPTIONS, "options", ClusterOptions, names)


def run_options(command: Command) -> Command:
    """Add the file options and those of a run, likewise."""
    names = (each.name for each in dataclasses.fields(ClusterOptions))
    return bundled(command, _RUN_OPTIONS, "options", ClusterOptions, names)


def load_cluster(
    path: str | Source, options: ClusterOptions, *, quiet: bool = False
) -> ClusterFile:
    """Read a cluster file as the options say, and print its notes and warnings to stderr."""
    from fakecluster.formats.clusters import read_cluster

    file = read_cluster(path, options.variables, options.overrides, cluster=options.cluster)
    if options.autoscaler:
        file = file.with_autoscaler(options.autoscaler)
    spec = dataclasses.replace(
        file.spec, worker_start_s=options.worker_start_s, install_s=options.install_s
    )
    file = dataclasses.replace(file, spec=spec)
    # A pool's own time wins, in whatever order they were given.
    for pool in sorted(options.boot_s, key=lambda pool: pool is not None):
        try:
            file = file.with_boot(options.boot_s[pool], pool)
        except UnknownName as error:
            raise InputError(Problem("--boot", printable(str(error), 1000))) from None
    if not quiet:
        for note in file.notes:
            click.echo(f"note: {file.name}: {note}", err=True)
        for warning in file.warnings:
            print_warning(warning)
        _announce_shell(file.spec)
    return file


def _announce_shell(spec: ClusterSpec) -> None:
    """Ray's processes would inherit these, and so does the simulation."""
    from fakecluster.formats.clusters.environment import autoscaler_settings

    names = [name for name in autoscaler_settings(os.environ) if name not in spec.autoscaler_env]
    config = system.obeyed(system.in_environment(os.environ))
    names += [f"RAY_{name}" for name in config if name not in spec.system_config]
    if names:
        given = printable(", ".join(f"{name}={os.environ[name]}" for name in names), 1000)
        click.echo(f"note: taken from your environment: {given}", err=True)


def print_warning(problem: Problem) -> None:
    """Print to stderr something that does not stop the command."""
    click.echo(f"warning: {problem}", err=True)
