"""`fakecluster check`."""

from __future__ import annotations

import dataclasses
import json
import os

import click

from fakecluster.cli.main import BAD_INPUT
from fakecluster.cli.options import setting_options
from fakecluster.cli.output_options import Output, output_options
from fakecluster.cli.replay_options import print_lines
from fakecluster.spec.settings import ClusterSettings
from fakecluster.tools.check.findings import CODES, FINDING


@click.command("check")
@click.argument("paths", nargs=-1, required=True, metavar="FILE_OR_FOLDER...")
@setting_options(ClusterSettings)
@click.option(
    "--ignore",
    "ignored",
    multiple=True,
    type=click.Choice(CODES),
    metavar="CODE",
    help=f"Leave out one kind of finding: {', '.join(CODES)}. Repeatable.",
)
@click.option(
    "--skip-others", is_flag=True, help="Pass over files that hold no cluster, as in a folder."
)
@output_options
def command(
    paths: tuple[str, ...],
    settings: ClusterSettings,
    ignored: tuple[str, ...],
    skip_others: bool,
    output: Output,
) -> None:
    """Check that every pool scales up and back down.

    It tries both autoscalers, unless --autoscaler names one, and also looks for limits that
    defeat each other. Exits with 0 if all is well, 1 for findings, and 2 if a file is bad.
    """
    from fakecluster.tools.check import checking_report, survey_report
    from fakecluster.tools.check.survey import Survey

    has_folder = any(map(os.path.isdir, paths))
    survey, results = Survey(settings, ignored), []
    for checked in survey.results(paths, skip_others):
        results.append(checked)
        if output.is_text and not checked.problems:
            print_lines(checking_report.as_text(checked) + "\n" * (has_folder or len(paths) > 1))
    unchecked = list(dict.fromkeys(survey.unchecked))
    if output.as_json:
        left_out = {"unchecked": [dataclasses.asdict(problem) for problem in unchecked]}
        click.echo(json.dumps(checking_report.as_json(results) | left_out, indent=2))
    elif output.markdown:
        click.echo(survey_report.as_markdown(results, unchecked))
    else:
        for problem in unchecked:
            print_lines(str(problem))
        if has_folder:
            click.echo(survey_report.summary(results, unchecked))
    problems = survey_report.problems_of(results)
    for problem in problems:
        print_lines(str(problem), err=True)
    output.annotate(survey_report.as_annotations(results, unchecked))
    has_findings = any(checked.of_level(FINDING) for checked in results)
    click.get_current_context().exit(BAD_INPUT if problems else int(has_findings))
