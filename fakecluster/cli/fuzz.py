"""`fakecluster fuzz`: random pools, work and faults, against the invariants or another Ray."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import math
import sys
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from fakecluster.cli.options import load_cluster
from fakecluster.errors import InputError, Problem
from fakecluster.rayside import versions
from fakecluster.report.progress import showing_progress
from fakecluster.spec.pools import AUTOSCALERS
from fakecluster.spec.units import parse_duration_s

if TYPE_CHECKING:
    from fakecluster.tools.fuzz.clusters import Subject
    from fakecluster.tools.fuzz.scenarios import Scenarios
    from fakecluster.tools.fuzz.search import Budget, Finding

Say = Callable[[str], object]
_DEFAULT_CASES = 50


@click.command()
@click.argument("file", required=False)
@click.option("--kuberay", is_flag=True, help="Draw only RayClusters, and no plain pools.")
@click.option(
    "--against",
    metavar="RAY",
    help="Compare the decisions with those of another Ray: a release, or another Python.",
)
@click.option(
    "--cases",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"Scenarios on each autoscaler.  [default: {_DEFAULT_CASES}, or no limit with --time]",
)
@click.option(
    "--time", "time_s", type=parse_duration_s, metavar="DURATION", help="Stop after this, as in 5m."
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
    file: str | None,
    kuberay: bool,
    against: str | None,
    cases: int | None,
    time_s: float | None,
    autoscaler: str | None,
    seed: int,
    as_json: bool,
) -> None:
    """Search random scenarios for broken invariants, or for what another Ray decides otherwise.

    With a cluster FILE, the work and the faults are drawn for that cluster.
    A finding is shrunk and printed as a pytest test. Exits with 1 on a fault of the simulator, or
    on one of Ray that is not yet known; with --against, only if decisions differ.
    """
    from fakecluster.tools.fuzz.scenarios import Scenarios
    from fakecluster.tools.fuzz.search import Budget

    if time_s == 0:
        raise InputError(Problem("--time", "no case can run in no time.", "Give more, as in 5m."))
    subject = _subject(file, kuberay)
    if subject.spec is not None:
        autoscaler = autoscaler or subject.spec.autoscaler
    sources = [
        Scenarios(each, seed, subject) for each in ([autoscaler] if autoscaler else AUTOSCALERS)
    ]
    budget = Budget(cases or (None if time_s else _DEFAULT_CASES), time_s or math.inf)
    # Ray prints its warnings to stdout, so that is diverted while it runs.
    say = functools.partial(click.echo, file=sys.stderr if as_json else sys.stdout)
    run = _search if against is None else functools.partial(_compare, against)
    result, has_failed = run(sources, budget, say)
    if as_json:
        click.echo(json.dumps({"seed": seed, "ray": versions.installed(), **result}, indent=2))
    if has_failed:
        raise click.exceptions.Exit(1)


def _subject(path: str | None, only_kuberay: bool) -> Subject:
    from fakecluster.tools.fuzz.clusters import Subject

    if path is None:
        return Subject(only_kuberay)
    if only_kuberay or path == "-":
        raise click.UsageError("Give a file that the printed tests can open, or --kuberay.")
    file = load_cluster(path, {})
    if not file.spec.pools:
        raise InputError(Problem(file.name, "the cluster has no worker pool to scale."))
    return Subject(path=path, spec=file.spec)


def _search(sources: Sequence[Scenarios], budget: Budget, say: Say) -> tuple[dict[str, Any], bool]:
    from fakecluster.tools.fuzz.search import Search
    from fakecluster.tools.fuzz.written_test import MODULE_NAME

    def on_new(finding: Finding) -> None:
        failure = finding.failure
        where = f"Ray {versions.installed()}, autoscaler {finding.autoscaler}"
        title = f"{failure.rule} {failure.where}".strip() + f", at fault: {failure.at_fault}"
        if finding.test:
            say(f"{_comment(failure.message)}\n{finding.test}")
        else:
            say(_comment(f"{title}\n{where}, seed {sources[0].seed}, case {finding.number}\n\n"))

    search = Search(sources, budget, on_new)
    with (
        showing_progress(lambda: f"{search.cases_run.total():,} cases"),
        contextlib.redirect_stdout(sys.stderr),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", module=MODULE_NAME)  # the file's, said already
        search.run()
    findings = list(search.findings.values())
    for version in (source.autoscaler for source in sources):
        own = [finding for finding in findings if finding.autoscaler == version]
        say(f"{version}: {_cases(search.cases_run[version])}; {_account(own)}")
    result = {"cases": search.cases_run, "findings": list(map(_as_dict, findings))}
    return result, not all(finding.known_as for finding in findings)


def _account(findings: Sequence[Finding]) -> str:
    from fakecluster.record.violations import SIMULATOR

    known: dict[str, int] = {}
    for finding in (each for each in findings if each.known_as):
        known[finding.known_as] = max(known.get(finding.known_as, 0), finding.cases)
    ours = sum(finding.failure.at_fault == SIMULATOR for finding in findings)
    new = sum(not finding.known_as for finding in findings) - ours
    counts = f"faults of the simulator: {ours}; new of Ray: {new}; known of Ray: {len(known)}"
    return "\n".join([counts, *(f"  {cases:>5,}  {title}" for title, cases in known.items())])


def _compare(
    other: str, sources: Sequence[Scenarios], budget: Budget, say: Say
) -> tuple[dict[str, Any], bool]:
    from fakecluster.tools.fuzz.against import comparing
    from fakecluster.tools.replay.rays import RayChoice, find_ray

    def on_first(autoscaler: str, number: int) -> None:
        say(_comment(f"Decisions differ: autoscaler {autoscaler}, seed {seed}, case {number}"))

    seed, difference, test = sources[0].seed, None, None
    with comparing(RayChoice(), find_ray(other, "--against"), budget) as found:
        ours, theirs = found.releases()
        say(_comment(f"The installed Ray {ours} against Ray {theirs} ({other})"))
        oldest = min(map(versions.release, (ours, theirs)))
        subject = dataclasses.replace(sources[0].subject, release=oldest)
        with showing_progress(lambda: f"{found.cases_run.total():,} cases"):
            found.run([dataclasses.replace(each, subject=subject) for each in sources], on_first)
            if found.differing:
                difference, test = found.example()
                say(f"{_comment(f'The smallest example differs first {difference}.')}\n\n{test}")
    hours = {"node_hours": found.worker_s, "waiting_hours": found.waited_s}
    totals = {
        name: {"installed": round(pair[0] / 3600, 3), "other": round(pair[1] / 3600, 3)}
        for name, pair in hours.items()
    }
    for version, count in found.cases_run.items():
        say(f"{version}: decisions differ in {found.differing[version]:,} of {_cases(count)}")
    say(f"Node-hours: {_change(totals['node_hours'])}")
    say(f"Hours that work waited: {_change(totals['waiting_hours'])}")
    differing = {version: found.differing[version] for version in found.cases_run}
    result = {"against": theirs, "cases": found.cases_run, "differing": differing, **totals}
    return {**result, "difference": difference, "test": test}, bool(found.differing)


def _change(total: Mapping[str, float]) -> str:
    ours, theirs = total["installed"], total["other"]
    share = f" ({ours / theirs - 1:+.1%})" if theirs else ""
    return f"{ours:,.2f} on the installed Ray, {theirs:,.2f} on the other{share}"


def _comment(text: str) -> str:
    return textwrap.indent(text.rstrip(), "# ", lambda _: True)


def _cases(count: int) -> str:
    return f"{count:,} case{'s' * (count != 1)}"


def _as_dict(finding: Finding) -> dict[str, Any]:
    return {
        "autoscaler": finding.autoscaler,
        "case": finding.number,
        "rule": finding.failure.rule,
        "at_fault": finding.failure.at_fault,
        "known_as": finding.known_as or None,
        "cases": finding.cases,
        "message": finding.failure.message,
        "test": finding.test,
    }
