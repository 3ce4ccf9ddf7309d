"""`fakecluster check`."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from fakecluster.cli.main import BAD_INPUT
from fakecluster.cli.options import setting_options
from fakecluster.cli.replay_options import print_lines
from fakecluster.errors import InputError
from fakecluster.spec.pools import AUTOSCALERS
from fakecluster.spec.settings import ClusterSettings
from fakecluster.tools.check.findings import CODES, FINDING

if TYPE_CHECKING:
    from fakecluster.tools.check.checking import Checked


@click.command("check")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@setting_options(ClusterSettings)
@click.option(
    "--ignore",
    "ignored",
    multiple=True,
    type=click.Choice(CODES),
    metavar="CODE",
    help=f"Leave out one kind of finding: {', '.join(CODES)}. Repeatable.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, also for bad input.")
def command(
    files: tuple[str, ...], settings: ClusterSettings, ignored: tuple[str, ...], as_json: bool
) -> None:
    """Check that every pool scales up and back down.

    It tries both autoscalers, unless --autoscaler names one, and also looks for limits that
    defeat each other. Exits with 0 if all is well, 1 for findings, and 2 if a file is bad.
    """
    from fakecluster.tools.check import checking_report as report

    results = []
    for path in dict.fromkeys(files):
        for checked in _results(path, settings, ignored):
            results.append(checked)
            if not (as_json or checked.problems):
                print_lines(report.as_text(checked) + "\n" * (len(files) > 1))
    if as_json:
        click.echo(json.dumps(report.as_json(results), indent=2))
    problems = dict.fromkeys(problem for checked in results for problem in checked.problems)
    for problem in problems:
        print_lines(str(problem), err=True)
    has_findings = any(checked.of_level(FINDING) for checked in results)
    click.get_current_context().exit(BAD_INPUT if problems else int(has_findings))


def _results(path: str, settings: ClusterSettings, ignored: tuple[str, ...]) -> Iterator[Checked]:
    """Of the cluster that --cluster names, or else of each one in the file."""
    from fakecluster.formats.clusters import cluster_names, cluster_source, read_with_settings
    from fakecluster.tools.check.checking import Checked, check_cluster

    versions = [version] if (version := settings.get("autoscaler")) else AUTOSCALERS
    try:
        source = cluster_source(path)
    except InputError as error:
        yield Checked(path, problems=error.problems)
        return
    names = [] if "cluster" in settings else cluster_names(source, settings.get("variables", {}))
    for name in names if len(names) > 1 else [settings.get("cluster")]:
        try:
            file = read_with_settings(source, {**settings, "cluster": name} if name else settings)
        except InputError as error:
            yield Checked(source.name, name, problems=error.problems)
        else:
            checked = check_cluster(file, versions, ignored, settings.get("seed", 0))
            yield dataclasses.replace(checked, cluster=name)
