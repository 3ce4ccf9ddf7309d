"""`fakecluster submit`."""

from __future__ import annotations

import dataclasses
import os

import click

from fakecluster.cli.live_options import name_option, tell
from fakecluster.cli.parameters import Parsed
from fakecluster.cli.work_options import EXAMPLES, work_options
from fakecluster.formats.times import parse_run_time_s
from fakecluster.tools.work import Work

_DEFAULT_DURATION_S = 600


@click.command("submit")
@click.argument("workload", required=False, type=click.Path(exists=True, dir_okay=False))
@work_options
@click.option(
    "--for",
    "duration_s",
    type=Parsed(parse_run_time_s),
    metavar="TIME",
    help="How long each task, or the group, runs once it is placed.  [default: 10m]",
)
@click.option("--clear", is_flag=True, help="Withdraw all submitted work, waiting or running.")
@name_option
def command(
    workload: str | None,
    work: Work | None,
    duration_s: float | None,
    clear: bool,
    name: str | None,
) -> None:
    """Add demand to a running cluster.

    Give tasks, the bundles of a placement group, or a WORKLOAD file of declared jobs, whose
    times then count from now.
    """
    if [workload is not None, work is not None, clear].count(True) != 1:
        raise click.UsageError(f"{EXAMPLES} Or else give a workload file alone, or --clear.")
    if work is not None:
        duration_s = _DEFAULT_DURATION_S if duration_s is None else duration_s
        tell(name, "submit", work=dataclasses.asdict(work), duration_s=duration_s)
    elif duration_s is not None:
        raise click.UsageError("--for goes with --task or --bundle.")
    elif workload is None:
        tell(name, "clear")
    elif os.path.isfile(path := os.path.realpath(workload)):
        tell(name, "submit_file", path=path)
    else:
        raise click.UsageError("The cluster reads the workload itself. Save it as a file first.")
