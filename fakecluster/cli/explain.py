"""`fakecluster explain`."""

from __future__ import annotations

import json

import click

from fakecluster.cli.options import ClusterOptions, load_cluster, run_options
from fakecluster.cli.progress import showing_progress
from fakecluster.cli.replay_options import print_lines
from fakecluster.cli.work_options import EXAMPLES, work_options
from fakecluster.tools.work import Work


@click.command("explain")
@click.argument("file")
@work_options
@run_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every launch.")
def command(file: str, work: Work | None, options: ClusterOptions, as_json: bool) -> None:
    """Say what a cluster launches for some work, or why it never will.

    The cluster starts with each pool at its minimum, and is given all the work at once. Exits
    with 0 if all of it is placed, and with 1 if not.

    \b
      fakecluster explain cluster.yaml --task CPU=4,GPU=1 --count 3
      fakecluster explain cluster.yaml --bundle GPU=1 --count 4 --strategy STRICT_SPREAD
    """
    from fakecluster.tools.check import placing_report as report
    from fakecluster.tools.check.placing import PlacingTrial

    if work is None:
        raise click.UsageError(EXAMPLES)
    trial = PlacingTrial(load_cluster(file, options).spec, work, options.seed)
    with showing_progress(trial.describe_progress):
        outcome = trial.run()
    if as_json:
        click.echo(json.dumps(report.as_json(outcome), indent=2))
    else:
        print_lines(report.as_text(outcome))
    if outcome.placed_after_s is None:
        click.get_current_context().exit(1)
