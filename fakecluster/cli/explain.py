"""`fakecluster explain`."""

from __future__ import annotations

import json

import click

from fakecluster.cli.options import load_cluster, setting_options
from fakecluster.cli.replay_options import print_lines
from fakecluster.cli.work_options import EXAMPLES, work_options
from fakecluster.report.progress import showing_progress
from fakecluster.spec.settings import ClusterSettings
from fakecluster.tools.work import Work


@click.command("explain")
@click.argument("file")
@work_options
@setting_options(ClusterSettings)
@click.option(
    "--status", metavar="FILE", help="Explain this pasted `ray status` instead; - is stdin."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every launch.")
def command(
    file: str, work: Work | None, status: str | None, settings: ClusterSettings, as_json: bool
) -> None:
    """Say what a cluster launches for some work, or why it never will.

    The cluster starts with each pool at its minimum, and is given all the work at once. Exits
    with 0 if all of it is placed, and with 1 if not. With --status, it says why each demand in
    the paste is pending and why each node stays, and exits with 1 if anything is pending.
    kubectl's output and the autoscaler's errors in the same paste count as evidence.

    \b
      fakecluster explain cluster.yaml --task CPU=4,GPU=1 --count 3
      fakecluster explain cluster.yaml --bundle GPU=1 --count 4 --strategy STRICT_SPREAD
      ray status -v | fakecluster explain cluster.yaml --status -
    """
    from fakecluster.tools.check import placing_report as report
    from fakecluster.tools.check.placing import PlacingTrial
    from fakecluster.tools.replay.assumptions import of_launches

    if status is not None:
        if work is not None:
            raise click.UsageError("--status has its own demands. Leave out --task and --bundle.")
        _explain_paste(file, status, settings, as_json)
        return
    if work is None:
        raise click.UsageError(f"{EXAMPLES} Or give --status FILE for a pasted `ray status`.")
    cluster = load_cluster(file, settings)
    trial = PlacingTrial(cluster.spec, work, settings.get("seed", 0))
    with showing_progress(trial.describe_progress):
        outcome = trial.run()
    assumptions = list(of_launches(cluster, {launch.pool for launch in outcome.launches}))
    if as_json:
        click.echo(json.dumps(report.as_json(outcome, assumptions), indent=2))
    else:
        print_lines(report.as_text(outcome, assumptions))
    if outcome.placed_after_s is None:
        click.get_current_context().exit(1)


def _explain_paste(file: str, status: str, settings: ClusterSettings, as_json: bool) -> None:
    from fakecluster.formats.pasted_status import read_pasted_status
    from fakecluster.tools.check.incident import explain_incident

    if file == status == "-":
        raise click.UsageError("Only one of the cluster and the status can be standard input.")
    cluster, pasted = load_cluster(file, settings), read_pasted_status(status)
    incident = explain_incident(cluster, pasted, is_version_given="autoscaler" in settings)
    if as_json:
        click.echo(json.dumps(incident.as_dict(), indent=2))
    else:
        print_lines(str(incident))
    if not incident.is_all_clear:
        click.get_current_context().exit(1)
