"""`fakecluster fuzz`: random pools, work and faults against the invariants."""

from __future__ import annotations

import contextlib
import json
import sys
import textwrap
import warnings
from typing import TYPE_CHECKING, Any

import click

from fakecluster.cli.options import load_cluster
from fakecluster.errors import InputError, Problem
from fakecluster.report.progress import showing_progress
from fakecluster.spec.pools import AUTOSCALERS

if TYPE_CHECKING:
    from fakecluster.tools.fuzz.clusters import Subject
    from fakecluster.tools.fuzz.search import Counterexample, Search


@click.command()
@click.argument("file", required=False)
@click.option(
    "--kuberay", is_flag=True, help="Draw RayClusters, with multi-host groups, in place of pools."
)
@click.option(
    "--cases",
    type=click.IntRange(min=1),
    default=50,
    metavar="N",
    help="How many scenarios to run on each autoscaler.  [default: 50]",
)
@click.option(
    "--autoscaler",
    type=click.Choice(AUTOSCALERS),
    help="Only this one.  [default: both, or FILE's]",
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Another seed gives other scenarios.  [default: 0]",
)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def command(
    file: str | None, kuberay: bool, cases: int, autoscaler: str | None, seed: int, as_json: bool
) -> None:
    """Search random scenarios for broken invariants.

    With a cluster FILE, the work and the faults are drawn for that cluster.
    A failure is shrunk and printed as a pytest test, with who is at fault. Exits with 1 on a
    fault of the simulator, or on one of Ray that is not yet known.
    """
    from fakecluster.tools.fuzz.search import Search

    subject = _subject(file, kuberay)
    if subject.spec is not None:
        autoscaler = autoscaler or subject.spec.autoscaler
    versions = [autoscaler] if autoscaler else AUTOSCALERS
    searches = [Search(version, cases, seed, subject) for version in versions]
    for search in searches:
        _run(search, cases)
        if not as_json:
            click.echo(_account(search))
    findings = [finding for search in searches for finding in search.findings]
    if as_json:
        counts = {search.autoscaler: search.cases_run for search in searches}
        result = {"seed": seed, "cases": counts, "findings": list(map(_as_dict, findings))}
        click.echo(json.dumps(result, indent=2))
    if not all(finding.known_as for finding in findings):
        raise click.exceptions.Exit(1)


def _subject(path: str | None, is_kuberay: bool) -> Subject:
    from fakecluster.tools.fuzz.clusters import Subject

    if path is None:
        return Subject(is_kuberay)
    if is_kuberay or path == "-":
        raise click.UsageError("Give a file that the printed tests can open, or --kuberay.")
    file = load_cluster(path, {})
    if not file.spec.pools:
        raise InputError(Problem(file.name, "the cluster has no worker pool to scale."))
    return Subject(path=path, spec=file.spec)


def _run(search: Search, cases: int) -> None:
    def progress() -> str:
        doing = "shrinking" if search.is_shrinking else f"{search.cases_run:,} of {cases:,} cases"
        return f"{search.autoscaler}: {doing}"

    with (
        showing_progress(progress),
        contextlib.redirect_stdout(sys.stderr),  # Ray prints warnings
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", module="fuzzed_scenario")  # the file's, said already
        search.run()


def _account(search: Search) -> str:
    from fakecluster.record.violations import SIMULATOR

    lines = []
    for finding in search.findings:
        if not finding.known_as:
            failure = finding.failure
            title = f"{failure.rule}, at fault: {failure.at_fault}, in {_cases(finding.cases)}"
            comment = f"{search.autoscaler}: {title}\n\n{failure.message}"
            lines += [textwrap.indent(comment, "# ", lambda _: True), finding.test]
    ours = sum(f.cases for f in search.findings if f.failure.at_fault == SIMULATOR)
    known = [finding for finding in search.findings if finding.known_as]
    old = sum(finding.cases for finding in known)
    new = sum(finding.cases for finding in search.findings) - ours - old
    lines.append(
        f"{search.autoscaler}: {_cases(search.cases_run)}; {ours:,} with a simulator fault, "
        f"{new:,} with a new fault of Ray, {old:,} with known Ray behaviour"
    )
    for title in dict.fromkeys(finding.known_as for finding in known):
        lines.append(f"  {sum(f.cases for f in known if f.known_as == title):>5,}  {title}")
    return "\n".join(lines)


def _cases(count: int) -> str:
    return f"{count:,} case{'s' * (count != 1)}"


def _as_dict(finding: Counterexample) -> dict[str, Any]:
    return {
        "autoscaler": finding.autoscaler,
        "rule": finding.failure.rule,
        "at_fault": finding.failure.at_fault,
        "known_as": finding.known_as or None,
        "cases": finding.cases,
        "message": finding.failure.message,
        "test": finding.test,
    }
