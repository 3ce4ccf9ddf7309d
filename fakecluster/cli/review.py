"""`fakecluster review`."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from fakecluster.cli.main import BAD_INPUT
from fakecluster.cli.options import announce, setting_options
from fakecluster.cli.output_options import Output, output_options
from fakecluster.cli.replay_options import ReplayOptions, print_lines, read_compared, replay_options
from fakecluster.errors import InputError, Problem, UnknownName
from fakecluster.formats.values import quoted
from fakecluster.report.progress import showing_progress
from fakecluster.spec.settings import ClusterSettings, RunSettings
from fakecluster.spec.workload import Workload

if TYPE_CHECKING:
    from fakecluster.analysis.expectations import Expectation
    from fakecluster.formats.source import Source
    from fakecluster.tools.replay.scenario import Scenario
    from fakecluster.tools.review.plan import Plan
    from fakecluster.tools.review.plan_report import Review
    from fakecluster.tools.review.readings import Readings


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Keep a bare --ray from taking a file for its value, which always has a comma."""
        words = [
            "--ray=" if word == "--ray" and "," not in following else word
            for word, following in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, words)


@click.command("review", cls=_Command)
@click.argument("paths", nargs=-1, metavar="OLD NEW | --base REF [PATH...]")
@click.option("--base", metavar="REF", help="Review the cluster files that changed since this.")
@click.option("--workload", metavar="FILE", help="Also replay this, before and after.")
@click.option(
    "--ray",
    metavar="[OLD,NEW]",
    help="Run each file on the Ray that it pins, or on these: releases, Pythons, or installed.",
)
@setting_options(RunSettings)
@replay_options
@output_options
def command(
    paths: tuple[str, ...],
    base: str | None,
    workload: str | None,
    ray: str | None,
    settings: RunSettings,
    replay: ReplayOptions,
    output: Output,
) -> None:
    """Say what a change to a cluster file does.

    Exits with 1 if NEW has a finding of `check` that OLD has not, cannot be applied, fails a
    workload that OLD finishes, or does not meet an --expect.

    \b
      fakecluster review old.yaml new.yaml --price prices.yaml
      fakecluster review --base origin/main deploy/ --markdown
    """
    from fakecluster.tools.review import plan_report as report

    if base is None and len(paths) != 2:
        raise click.UsageError("Give OLD and NEW, or else --base.")
    is_about_work = settings.keys() - ClusterSettings.__annotations__.keys() or replay.expectations
    if workload is None and is_about_work:
        raise click.UsageError("--expect and the options that choose jobs need --workload.")
    rays = None if ray is None else [name.strip() for name in ray.split(",") if ray]
    if rays and len(rays) != 2:
        raise click.UsageError("Give --ray alone, or with two Rays: the old file's and the new's.")
    review = report.Review(base=base)
    try:
        clusters = _read(review, paths, settings)
        _add_plans(review, clusters, workload, replay, rays)
    except InputError as error:
        review.problems += error.problems
    except UnknownName as error:
        review.problems.append(Problem("review", str(error)))
    review.problems = list(dict.fromkeys(review.problems))
    if output.as_json:
        click.echo(json.dumps(report.as_json(review), indent=2))
    elif text := report.as_markdown(review) if output.markdown else report.as_text(review):
        print_lines(text)
    for problem in review.problems:
        print_lines(str(problem), err=True)
    output.annotate(report.as_annotations(review))
    click.get_current_context().exit(BAD_INPUT if review.problems else int(not review.ok))


def _read(review: Review, paths: Sequence[str], settings: RunSettings) -> list[Readings]:
    """Both versions of each cluster. What is wrong with single files goes into the review."""
    from fakecluster.formats.clusters import cluster_source
    from fakecluster.tools.review.git import changed_files
    from fakecluster.tools.review.readings import read_pair
    from fakecluster.tools.review.versions import pairs_of

    files: list[tuple[Source | None, Source | None]] = []
    if review.base is None:
        files.append((cluster_source(paths[0]), cluster_source(paths[1])))
    else:
        for file in changed_files(review.base, paths or ["."], settings.get("variables", {})):
            review.problems += file.problems
            files.append((file.old, file.new))
    pairs = pairs_of(files, settings)
    if not pairs and review.base is None:
        raise InputError(Problem(paths[1], f"no cluster is named {quoted(settings['cluster'])}."))
    clusters = [read_pair(pair, settings, read_compared, review.base is not None) for pair in pairs]
    review.problems += (problem for each in clusters for problem in each.problems)
    if files_read := [each.new for each in clusters if each.new and review.base is None]:
        announce(files_read)
    return clusters


def _add_plans(
    review: Review,
    clusters: Sequence[Readings],
    workload: str | None,
    replay: ReplayOptions,
    rays: Sequence[str] | None,
) -> None:
    from fakecluster.tools.replay.scenario import read_work
    from fakecluster.tools.review.plan import make_plan

    work = read_work(workload) if workload else None
    compared = [[each.old, each.new] for each in clusters if each.old and each.new]
    if work and len(compared) > 1:
        cause = f"it is replayed on one cluster, but there are {len(compared)}."
        raise InputError(Problem("--workload", cause, "Name one with --cluster, or its file."))
    files = [file for each in clusters for file in (each.old, each.new) if file]
    # A price may be for a file that is not here.
    prices = replay.price_book(None if review.base is not None or review.problems else files)
    scenarios, expectations = (
        replay.scenarios(compared[0], prices.quotes(compared[0]), work)
        if work and compared
        else ([], [])
    )
    for each in clusters:
        with showing_progress(lambda: f"trying cluster {len(review.plans) + 1} of {len(clusters)}"):
            plan = make_plan(each, prices, work if isinstance(work, Workload) else None, rays)
        if scenarios and each.old and each.new:
            _add_replays(plan, scenarios, expectations)
        elif work and each.pair.new:
            said = plan.unmet if replay.expectations else plan.notes
            said.append("The workload was not replayed: that needs two versions that can be read.")
        review.plans.append(plan)


def _add_replays(plan: Plan, scenarios: list[Scenario], expectations: list[Expectation]) -> None:
    from fakecluster.report.comparison import all_assumptions, all_notes
    from fakecluster.tools.replay.comparison import compare

    scenarios = [
        dataclasses.replace(each, python=ray.python, environment=ray.environment)
        for each, ray in zip(scenarios, plan.rays.choices, strict=True)
    ]
    plan.rows = before, after = [{"settings": {}, **row} for row in compare(scenarios)]
    plan.notes += [note for note in all_notes(plan.rows) if note not in plan.notes]
    plan.assumptions += all_assumptions(plan.rows)
    for name, row in (("old", before), ("new", after)):
        if row["failure"]:
            is_new = row is after and not before["failure"]
            what = row["failure"].partition("\n")[0]
            (plan.unmet if is_new else plan.notes).append(f"With the {name} file: {what}")
    run = after["runs"][0]
    plan.unmet += filter(
        None, (each.complaint(run, run["unpriced_pools"]) for each in expectations)
    )
