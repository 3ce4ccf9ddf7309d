"""`fakecluster compare`."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from fakecluster.cli.metrics_output import MetricsOutput, metrics_options
from fakecluster.cli.options import Axis, announce, setting_options, settings_at
from fakecluster.cli.pool_options import pool_option, pools_source
from fakecluster.cli.replay_options import (
    ReplayOptions,
    check_outputs,
    place_options,
    print_lines,
    read_compared,
    replay_options,
)
from fakecluster.cli.run import write_files
from fakecluster.cli.step_trace_output import StepTraceOutput, step_trace_options
from fakecluster.errors import InputError, Problem
from fakecluster.spec.settings import RunSettings

if TYPE_CHECKING:
    from fakecluster.analysis.expectations import Expectation
    from fakecluster.formats.clusters import ClusterFile
    from fakecluster.tools.replay.scenario import Scenario

MAX_RUNS = 10_000
_EDITS = ("overrides", "variables", "machines")  # the settings that can change a machine


@click.command("compare")
@click.argument("cluster_files", metavar="CLUSTER...", nargs=-1)
@click.option("--workload", required=True, metavar="FILE", help="Anything that `run` takes.")
@pool_option
@setting_options(RunSettings, as_axes=True)
@click.option("--seeds", type=click.IntRange(min=1), default=1, metavar="N", help="Runs a row.")
@click.option(
    "--ray",
    "rays",
    multiple=True,
    metavar="RAY,...",
    help="Run on these Rays, and say where their decisions differ: releases such as 2.55.1, "
    "other Pythons, or installed.",
)
@replay_options
@place_options
@click.option("--save", metavar="FOLDER", help="Save each row's first run, as 1.json and so on.")
@metrics_options("FOLDER", "Write the metrics of each row's first run, as 1.om and so on.")
@step_trace_options
@click.option("--csv", "csv_file", metavar="FILE", help="Write the rows as CSV; - is stdout.")
@click.option("--report", metavar="FILE", help="Write the comparison as one HTML page.")
@click.option("--json", "as_json", is_flag=True, help="Print the rows as JSON.")
def command(
    cluster_files: tuple[str, ...],
    workload: str,
    pool_flags: tuple[str, ...],
    settings: dict[Axis, list[Any]],
    seeds: int,
    rays: tuple[str, ...],
    replay: ReplayOptions,
    place: dict[str, Any],
    save: str | None,
    metrics: MetricsOutput,
    step_trace: str | None,
    step_trace_format: str | None,
    csv_file: str | None,
    report: str | None,
    as_json: bool,
) -> None:
    """Replay a workload under several settings, and set cost against wait.

    Each option that ends in ,... takes several values, such as --idle-timeout 1m,10m. Every
    combination is a row. After an interruption, the same command resumes where it stopped.
    """
    from fakecluster.formats.clusters import cluster_source
    from fakecluster.report.comparison import complaints, unmet_expectations
    from fakecluster.tools.replay.comparison import compare
    from fakecluster.tools.replay.many import call_in_child
    from fakecluster.tools.replay.rays import INSTALLED, find_ray
    from fakecluster.tools.replay.scenario import read_work

    if bool(cluster_files) == bool(pool_flags):
        raise click.UsageError("Give cluster files, or else --pool.")
    if as_json and csv_file == "-":
        raise InputError(Problem("--csv", "--json also prints to stdout.", "Name a file."))
    inputs = [*cluster_files, workload, *replay.price_files]
    check_outputs([None if csv_file == "-" else csv_file, report], inputs)
    named = list(dict.fromkeys(name.strip() for each in rays for name in each.split(",")))
    if named and place["address"]:
        raise InputError(Problem("--ray", "the nodes of --address run their own Ray."))
    count = (
        seeds
        * (len(cluster_files) or 1)
        * (len(named) or 1)
        * math.prod(map(len, settings.values()))
    )
    if count > MAX_RUNS:
        cause = f"{count:,} runs pass the limit of {MAX_RUNS:,}."
        raise InputError(Problem("compare", cause, "Use fewer values or seeds."))

    sources = {path: cluster_source(path) for path in dict.fromkeys(cluster_files)}
    sources = sources or {"--pool": pools_source(pool_flags)}
    axes = dict(sorted(settings.items(), key=lambda each: each[0][0] != "autoscaler"))  # outermost
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    cases = list(itertools.product(sources, points))
    files = read_compared([(sources[path], settings_at(point)) for path, point in cases])
    announce(files)
    priced = [*_as_written(files[0], points[0], axes), *files]
    quotes = replay.price_book(priced).quotes(priced)[-len(files) :]
    scenarios, expectations = replay.scenarios(files, quotes, read_work(workload))
    choices = [find_ray(name, "--ray") for name in named or [INSTALLED]]
    if named:
        scenarios = [
            dataclasses.replace(each, python=ray.python, environment=ray.environment)
            for each in scenarios
            for ray in choices
        ]
    cases = [case for case in cases for _ in choices]
    traces = [
        StepTraceOutput(step_trace and f"{step_trace}/{number}", step_trace_format, each.work)
        for number, each in enumerate(scenarios, start=1)
    ]
    for folder in filter(None, (save, metrics.path)):
        os.makedirs(folder, exist_ok=True)

    rows = compare(scenarios, seeds, named, **place)
    for number, ((path, point), scenario) in enumerate(zip(cases, scenarios, strict=True)):
        label = {"cluster": path, "autoscaler": scenario.spec.autoscaler, **_label(point, settings)}
        label |= {"ray": named[number % len(named)]} if named else {}
        unmet = unmet_expectations(rows[number], expectations)
        rows[number] = {"settings": label, **rows[number], "unmet_expectations": unmet}
        if save or step_trace or metrics.path:
            saved = save and f"{save}/{number + 1}.json"
            own = dataclasses.replace(
                metrics, path=metrics.path and f"{metrics.path}/{number + 1}.om"
            )
            outputs = saved, traces[number], own
            rows[number]["notes"] += call_in_child(scenario, replay_to_files, scenario, *outputs)
    _write(rows, expectations, scenarios[0].work.name, csv_file, report, as_json)
    if found := complaints(rows, expectations):
        print_lines("\n".join(found), err=True)
        click.get_current_context().exit(1)


def _as_written(
    first: ClusterFile, point: Mapping[Axis, Any], axes: Mapping[Axis, list[Any]]
) -> list[ClusterFile]:
    """The first file without the edits that are swept, to whose machines pools' prices belong.

    The list is empty if there are no such edits, or if the file cannot be read without them.
    """
    swept = [axis for axis in axes if axis[0] in _EDITS and len(axes[axis]) > 1]
    kept = {axis: value for axis, value in point.items() if axis not in swept}
    try:
        return read_compared([(first.source, settings_at(kept))]) if swept else []
    except InputError:
        return []


def _label(point: Mapping[Axis, Any], axes: Mapping[Axis, list[Any]]) -> dict[str, Any]:
    """The settings of a row, by the headings of their columns."""
    from fakecluster.formats.documents import resolve_scalar

    label = {}
    for (name, key), value in point.items():
        if name == "overrides":
            label[str(key)] = resolve_scalar(value)
        elif name == "boot_s":
            label[f"{key}.boot_s" if key else name] = value
        elif name == "order" or len(axes[name, key]) > 1:
            heading = "cluster_name" if name == "cluster" else name  # "cluster" is the file
            label[f"{name}.{key}" if key else heading] = value
    return label


def replay_to_files(
    scenario: Scenario, save: str | None, traces: StepTraceOutput, metrics: MetricsOutput
) -> list[str]:
    """Run it again for what is too large to cache. Returns notes for the user."""
    from fakecluster.tools.replay.runner import Replay

    run = Replay(scenario, keep_statuses=save is not None, metrics=(log := metrics.new_log()))
    write_files(run.play(), save, None)
    metrics.write(log)
    return traces.write(run.gangs.values())


def _write(
    rows: list[dict[str, Any]],
    expectations: list[Expectation],
    title: str,
    csv_file: str | None,
    report: str | None,
    as_json: bool,
) -> None:
    from fakecluster.report import comparison
    from fakecluster.report.figures import assumptions_text
    from fakecluster.report.files import write_atomically

    if csv_file not in (None, "-"):
        write_atomically(str(csv_file), comparison.comparison_csv(rows))
    if report:
        comparison.write_comparison_page(report, title, rows, expectations)
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    elif csv_file == "-":
        click.echo(comparison.comparison_csv(rows), nl=False)
        click.echo(assumptions_text(comparison.all_assumptions(rows)), err=True)
    else:
        click.echo(comparison.comparison_text(rows))
    for note in comparison.all_notes(rows):
        print_lines(f"note: {note}", err=True)
