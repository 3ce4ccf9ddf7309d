"""fakecluster steps: find the slow rank and the slow link in a training trace."""

from __future__ import annotations

import json

import click

from fakecluster.steps.diagnosis import THRESHOLD


def _fraction(context: click.Context, option: click.Parameter, value: float) -> float:
    if not 0 < value < 1:  # click's FloatRange lets nan through
        raise click.BadParameter(f"{value:g} is not between 0 and 1. For 5%, write 0.05.")
    return value


@click.command("steps")
@click.argument("path", metavar="DIR")
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
@click.option("--report", metavar="FILE", help="Draw the trace in one offline HTML page.")
@click.option(
    "--threshold",
    default=THRESHOLD,
    show_default=True,
    callback=_fraction,
    help="The share of a step, or of the mean bandwidth, that counts as slow.",
)
def command(path: str, as_json: bool, report: str | None, threshold: float) -> None:
    """Find the slow rank and the slow link in a training trace.

    DIR, or the cluster_analysis_output folder in it, holds cluster_step_trace_time.csv and
    cluster_communication.json, or cluster_analysis.db. DIR may also be one of these files.
    """
    from fakecluster.formats.step_traces.folder import read_trace
    from fakecluster.report.files import check_writable
    from fakecluster.steps import report as words
    from fakecluster.steps.slow_ranks_and_links import diagnose

    loaded = read_trace(path)
    if report is not None:
        check_writable(report, loaded.files)
    for note in loaded.notes:
        click.echo(f"Note: {note}", err=True)
    diagnosis = diagnose(loaded.trace, threshold)
    if report is not None:
        from fakecluster.steps.page import page

        page(diagnosis, path).write(report)
        click.echo(f"Wrote {report}.", err=True)
    click.echo(json.dumps(words.as_json(diagnosis)) if as_json else words.as_text(diagnosis))
