"""`fakecluster run`."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from fakecluster.cli.metrics_output import MetricsOutput, metrics_options
from fakecluster.cli.options import load_cluster, setting_options
from fakecluster.cli.pool_options import pool_option, pools_source, which_pools
from fakecluster.cli.replay_options import ReplayOptions, check_outputs, print_lines, replay_options
from fakecluster.cli.step_trace_output import StepTraceOutput, step_trace_options
from fakecluster.report.files import write_atomically
from fakecluster.report.progress import showing_progress
from fakecluster.spec.settings import RunSettings

if TYPE_CHECKING:
    from fakecluster.record.run import RunRecord


@click.command("run")
@click.argument("words", nargs=-1, metavar="[CLUSTER] WORKLOAD [-- SCRIPT_ARGUMENTS...]")
@pool_option
@setting_options(RunSettings)
@replay_options
@click.option("--save", metavar="FILE", help="Save the run, for `fakecluster status FILE --at`.")
@click.option("--report", metavar="FILE", help="Write the run as one HTML page.")
@metrics_options("FILE", "Write the autoscaler's metrics, as OpenMetrics.")
@step_trace_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every job.")
def command(
    words: tuple[str, ...],
    pool_flags: tuple[str, ...],
    settings: RunSettings,
    replay: ReplayOptions,
    save: str | None,
    report: str | None,
    metrics: MetricsOutput,
    step_trace: str | None,
    step_trace_format: str | None,
    as_json: bool,
) -> None:
    """Replay a workload: makespan, waiting time and cost.

    CLUSTER is a cluster file. WORKLOAD is a Ray script (.py), YAML with `jobs` or `serve`, a job
    table (CSV), the output of `ray list tasks --detail --format json`, Alibaba's pod list or a
    WfFormat workflow. The run goes on until the cluster has scaled back down.
    Work that can never run is explained, and exits with 1.

    Without CLUSTER, any workload runs on the pools of --pool. With neither, a script gets the
    node that its ray.init() describes, or else a default cluster.
    """
    from fakecluster.analysis.summary import caveats, job_rows, summarize
    from fakecluster.report.figures import run_notes, run_text
    from fakecluster.tools.replay.runner import Replay
    from fakecluster.tools.replay.scenario import read_work

    cluster_file, workload, arguments = split_words(words, bool(pool_flags))
    check_outputs(
        [save, report, metrics.path], [cluster_file or workload, workload, *replay.price_files]
    )
    metrics_log = metrics.new_log()
    file = load_cluster(cluster_file or pools_source(pool_flags), settings)
    is_default = cluster_file is None and not pool_flags
    work = read_work(workload, arguments)
    quotes = replay.price_book([file]).quotes([file])
    [scenario], expectations = replay.scenarios([file], quotes, work, is_default)
    step_traces = StepTraceOutput(step_trace, step_trace_format, scenario.work)

    run = Replay(scenario, keep_statuses=save is not None, metrics=metrics_log)
    diverted = _stdout_to_stderr() if as_json else contextlib.nullcontext()
    with showing_progress(run.describe_progress), diverted:
        record = run.play()

    summary, notes = summarize(record) | caveats(record), run_notes(record)
    unpriced = summary["unpriced_pools"]
    complaints = [text for each in expectations if (text := each.complaint(summary, unpriced))]
    try:
        if as_json:
            more = {"notes": notes, "failure": record.failure, "unmet_expectations": complaints}
            click.echo(json.dumps({**summary, **more, "jobs": job_rows(record)}, indent=2))
        else:
            click.echo(run_text(summary, record))
    finally:  # a closed pipe must not lose the files, nor a full disk the figures
        write_files(record, save, report)
        metrics.write(metrics_log)
        notes += step_traces.write(run.gangs.values())
    if cluster_file is None and run.used_given_cluster:
        click.echo(f"note: {which_pools(pool_flags)}", err=True)
    for note in (*notes, *run.timing_notes()):
        print_lines(f"note: {note}", err=True)
    for failure in filter(None, (record.failure, *complaints)):
        print_lines(failure, err=True)
    if record.failure or complaints:
        click.get_current_context().exit(1)


def split_words(words: tuple[str, ...], has_pools: bool) -> tuple[str | None, str, tuple[str, ...]]:
    """The cluster file, the workload and the script's arguments."""
    if words and (words[0].lower().endswith(".py") or (has_pools and len(words) == 1)):
        return None, words[0], words[1:]
    if len(words) < 2:
        raise click.UsageError("Missing argument 'WORKLOAD'.")
    if has_pools:
        raise click.UsageError("--pool takes the place of a cluster file. Leave out one of them.")
    return words[0], words[1], words[2:]


def write_files(record: RunRecord, save: str | None, report: str | None) -> None:
    from fakecluster.formats.run_file import run_file_text

    if save:
        write_atomically(save, run_file_text(record))
    if report:
        from fakecluster.report.run_page import run_page

        run_page(record).write(report)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep what a script and its subprocesses print out of the JSON."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)
