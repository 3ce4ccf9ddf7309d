"""`fakecluster review`."""

from __future__ import annotations

import dataclasses
import json
from typing import TYPE_CHECKING

import click

from fakecluster.cli.compare import pool_names, replay_missing, with_boot_times
from fakecluster.cli.options import ClusterOptions, load_cluster, run_options
from fakecluster.cli.replay_options import ReplayOptions, print_lines, replay_options
from fakecluster.errors import InputError, Problem
from fakecluster.formats.values import quoted
from fakecluster.record.explanation import some_of
from fakecluster.report.progress import showing_progress
from fakecluster.spec.workload import Workload

if TYPE_CHECKING:
    from fakecluster.analysis.expectations import Expectation
    from fakecluster.formats.clusters import ClusterFile
    from fakecluster.tools.replay.scenario import Scenario
    from fakecluster.tools.review.plan import Plan


@click.command("review")
@click.argument("old")
@click.argument("new")
@click.option("--workload", metavar="FILE", help="Also replay this, before and after.")
@run_options
@replay_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--markdown", is_flag=True, help="Print a comment for a pull request.")
def command(
    old: str,
    new: str,
    workload: str | None,
    options: ClusterOptions,
    replay: ReplayOptions,
    as_json: bool,
    markdown: bool,
) -> None:
    """Say what a change to a cluster file does.

    Exits with 1 if NEW has a finding of `check` that OLD has not, fails a workload that OLD
    finishes, or does not meet an --expect.

    \b
      git show main:cluster.yaml | fakecluster review - cluster.yaml --price prices.yaml
    """
    from fakecluster.tools.replay.scenario import read_work
    from fakecluster.tools.review import plan_report as report
    from fakecluster.tools.review.plan import make_plan

    if as_json and markdown:
        raise click.UsageError("Give --json or --markdown, not both.")
    if workload is None and replay != ReplayOptions(prices=replay.prices):
        raise click.UsageError("--expect and the options that choose jobs need --workload.")
    unbooted = dataclasses.replace(options, boot_s={})  # a pool may be in only one of the files
    files = [_load(old, unbooted, quiet=True), _load(new, unbooted, quiet=False)]
    pools = {pool for file in files for pool in pool_names(file)}
    boots = {pool: [boot_s] for pool, boot_s in options.boot_s.items()}
    before, after = (next(with_boot_times(file, boots, pools))[1] for file in files)
    prices, work = replay.usd_per_hour(pools), read_work(workload) if workload else None
    specs = [before.spec, after.spec]
    expectations = replay.parsed_expectations(pools, work) if work else []
    scenarios = [
        replay.scenario(file, work, prices, specs, seed=options.seed)
        for file in (before, after)
        if work
    ]
    jobs = work if isinstance(work, Workload) else None
    with showing_progress(lambda: "trying work on both clusters"):
        plan = make_plan(before, after, prices, jobs, options.seed)
    if scenarios:
        _add_replays(plan, scenarios, expectations)
    if as_json:
        click.echo(json.dumps(report.as_json(plan), indent=2))
    else:
        print_lines(report.as_markdown(plan) if markdown else report.as_text(plan))
    click.get_current_context().exit(int(not plan.ok))


def _load(path: str, options: ClusterOptions, quiet: bool) -> ClusterFile:
    file = load_cluster(path, options, quiet=quiet)
    if file.other_clusters and not options.cluster:
        others = some_of([quoted(name) for name in file.other_clusters])
        cause = f"the file has several clusters, and a change to {others} would go unseen."
        raise InputError(Problem(file.name, cause, "Name one with --cluster."))
    return file


def _add_replays(plan: Plan, scenarios: list[Scenario], expectations: list[Expectation]) -> None:
    from fakecluster.report.comparison import all_notes
    from fakecluster.tools.replay.comparison import Case, Comparison
    from fakecluster.tools.replay.journal import Journal, default_folder

    journal = Journal(default_folder())
    comparison = Comparison([Case({}, scenario) for scenario in scenarios], 1, journal)
    replay_missing(comparison, None, None)
    journal.forget(comparison.scenarios)
    plan.rows = before, after = comparison.rows()
    plan.notes += [note for note in all_notes(plan.rows) if note not in plan.notes]
    for name, row in (("old", before), ("new", after)):
        if row["failure"]:
            is_new = row is after and not before["failure"]
            what = row["failure"].partition("\n")[0]
            (plan.unmet if is_new else plan.notes).append(f"With the {name} file: {what}")
    run = after["runs"][0]
    plan.unmet += filter(
        None, (each.complaint(run, run["unpriced_pools"]) for each in expectations)
    )
