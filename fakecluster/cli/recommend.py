"""`fakecluster recommend`."""

from __future__ import annotations

import importlib.util
import json
import os
from typing import TYPE_CHECKING, Any

import click

from fakecluster.cli.compare import replay_to_files
from fakecluster.cli.metrics_output import MetricsOutput, metrics_options
from fakecluster.cli.options import load_cluster, setting_options
from fakecluster.cli.parameters import DURATION, split_pair
from fakecluster.cli.pool_options import pool_option, pools_source
from fakecluster.cli.replay_options import (
    ReplayOptions,
    check_outputs,
    place_options,
    print_lines,
    replay_options,
)
from fakecluster.cli.run import split_words
from fakecluster.cli.step_trace_output import StepTraceOutput, step_trace_options
from fakecluster.errors import InputError, Problem
from fakecluster.spec.settings import RunSettings, as_flag

if TYPE_CHECKING:
    from fakecluster.formats.source import Source

MAX_TRIALS = 1000
# The options that stand for an edit of the cluster file.
_IN_THE_FILE = (
    "overrides",
    "machines",
    "autoscaler",
    "idle_timeout_s",
    "max_workers",
    "upscaling_speed",
)


@click.command("recommend")
@click.argument("words", nargs=-1, metavar="CLUSTER WORKLOAD [-- SCRIPT_ARGUMENTS...]")
@click.option(
    "--try",
    "tries",
    multiple=True,
    metavar="KEY=A,B|LOW..HIGH",
    callback=lambda _, option, given: [split_pair(text, option) for text in given],
    help="Vary only this, such as gpu.idle_timeout=1m..30m, gpu.instance_type=A,B, "
    "Model.max_replicas=2..8, or a key of --set. Repeatable.",
)
@click.option("--write", metavar="FILE", help="Write the cluster file with the new values.")
@click.option(
    "--trials",
    type=click.IntRange(2, MAX_TRIALS),
    metavar="N",
    help="The most settings to try.  [default: 18 for each that varies, and at least 60]",
)
@click.option("--time", "time_s", type=DURATION, help="Try no more settings after this long.")
@pool_option
@setting_options(RunSettings)
@replay_options
@place_options
@click.option("--save", metavar="FILE", help="Save the run of the recommended settings.")
@metrics_options("FILE", "Write the metrics of that run, as OpenMetrics.")
@step_trace_options
@click.option("--report", metavar="FILE", help="Write one HTML page, with the trade-offs.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every trial.")
def command(
    words: tuple[str, ...],
    tries: list[tuple[str, str]],
    write: str | None,
    trials: int | None,
    time_s: float | None,
    pool_flags: tuple[str, ...],
    settings: RunSettings,
    replay: ReplayOptions,
    place: dict[str, Any],
    save: str | None,
    metrics: MetricsOutput,
    step_trace: str | None,
    step_trace_format: str | None,
    report: str | None,
    as_json: bool,
) -> None:
    """Find the cheapest settings that meet every --expect.

    Without --try it varies each pool's idle timeout, minimum and maximum, and each deployment's
    replicas, target and delays. The winner is checked on samples that the search did not use. If
    nothing meets the expectations, it shows the nearest result and exits with 1. After an
    interruption, the same command resumes.
    """
    cluster_file, workload, arguments = split_words(words, bool(pool_flags))
    if not (cluster_file or pool_flags):
        raise click.UsageError("Give a cluster file, or else --pool.")
    if not replay.expectations:
        raise click.UsageError("Say what must hold, such as --expect 'wait.p95<5m'.")
    if importlib.util.find_spec("sklearn") is None:
        remedy = "Install fakecluster with its extra: pip install 'path/to/clone[recommend]'"
        raise InputError(Problem("recommend", "the search needs scikit-learn.", remedy))

    from fakecluster.report.recommendation import recommendation_text, write_recommendation_page
    from fakecluster.tools.recommend.advice import Adviser
    from fakecluster.tools.recommend.search import Budget
    from fakecluster.tools.replay.many import Runs, call_in_child
    from fakecluster.tools.replay.scenario import read_work

    inputs = [workload, *replay.price_files]
    check_outputs([write], inputs)  # it may be the cluster file itself
    check_outputs([save, report, metrics.path], [*filter(None, (cluster_file, write)), *inputs])
    file = load_cluster(cluster_file or pools_source(pool_flags), settings)
    prices = replay.price_book([file])
    work = read_work(workload, arguments)
    [today], expectations = replay.scenarios([file], prices.quotes([file]), work)
    traces = StepTraceOutput(step_trace, step_trace_format, today.work)

    with Runs(**place) as runs:
        adviser = Adviser(today, expectations, prices, tries, runs)
        advice, best = adviser.advise(Budget(trials, time_s))
        if flags := ", ".join(as_flag(name) for name in _IN_THE_FILE if name in settings):
            advice["notes"].append(f"The figures also rest on {flags}, which is not in the file.")
        try:
            click.echo(json.dumps(advice, indent=2) if as_json else recommendation_text(advice))
        finally:  # a closed pipe must not lose the files
            if write and advice["met"]:
                _write(write, best.cluster, file.source)
            if report:
                write_recommendation_page(report, today.work.name, advice)
            if save or step_trace or metrics.path:
                advice["notes"] += call_in_child(best, replay_to_files, best, save, traces, metrics)
    for note in advice["notes"]:
        print_lines(f"note: {note}", err=True)
    if not advice["met"]:
        problems = (advice["best"]["failure"], *advice["best"]["unmet_expectations"])
        unwritten = f"{write} was not written." if write else None
        print_lines("\n".join(filter(None, (*problems, unwritten))), err=True)
        click.get_current_context().exit(1)


def _write(path: str, new: Source, old: Source) -> None:
    """Write the new text, unless that would undo what somebody has saved during the search."""
    from fakecluster.formats.clusters import cluster_source
    from fakecluster.report.files import write_atomically

    is_in_place = (
        os.path.exists(path) and os.path.exists(old.name) and os.path.samefile(path, old.name)
    )
    if is_in_place and cluster_source(path).text != old.text:
        remedy = "Run the command again, or make the changes above by hand."
        raise InputError(Problem(path, "it was edited during the search, and is kept.", remedy))
    write_atomically(path, new.as_saved())
