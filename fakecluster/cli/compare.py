"""`fakecluster compare`."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from fakecluster.cli.options import SETTINGS, ClusterOptions, load_cluster, source_options
from fakecluster.cli.parameters import DURATION, split_pair
from fakecluster.cli.replay_options import (
    ReplayOptions,
    check_outputs,
    print_lines,
    replay_options,
)
from fakecluster.errors import InputError, Problem, unknown_name
from fakecluster.job_order.queue import ORDERS
from fakecluster.report.progress import showing_progress
from fakecluster.spec.pools import AUTOSCALERS

if TYPE_CHECKING:
    from fakecluster.formats.clusters import ClusterFile
    from fakecluster.tools.replay.comparison import Comparison

BootTimes = dict[str | None, list[float]]  # by pool, with None for all pools
MAX_RUNS = 10_000
K = TypeVar("K")
V = TypeVar("V")


def _listed(text: str) -> list[str]:
    """The values between commas. A list or a mapping in brackets is one value."""
    parts = [text] if text.startswith(("{", "[")) else text.split(",")
    return list(dict.fromkeys(part.strip() for part in parts))


def _choices(known: Sequence[str]) -> Callable[[click.Context, click.Parameter, Any], list[str]]:
    def parse(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
        names = _listed(",".join(given)) if given else []
        return [click.Choice(known).convert(name, option, context) for name in names]

    return parse


def _gathered(pairs: Iterable[tuple[K, Iterable[V]]]) -> dict[K, list[V]]:
    """A key that is given again adds its values, as if they had followed a comma."""
    values: dict[K, list[V]] = {}
    for key, more in pairs:
        values[key] = list(dict.fromkeys([*values.get(key, ()), *more]))
    return values


def _overrides(
    _: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, list[str]]:
    pairs = (split_pair(text, option) for text in given)
    return _gathered((key, _listed(values)) for key, values in pairs)


def _boot_times(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> BootTimes:
    parts = (text.rpartition("=") for text in given)
    return _gathered(
        (pool or None, [DURATION(time, option) for time in _listed(times)])
        for pool, _, times in parts
    )


@click.command("compare")
@click.argument("cluster_files", metavar="CLUSTER...", nargs=-1, required=True)
@click.option("--workload", required=True, metavar="FILE", help="Anything that `run` takes.")
@source_options
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE,...",
    callback=_overrides,
    help=f"The values to try for {SETTINGS}. Repeatable.",
)
@click.option(
    "--autoscaler",
    "autoscalers",
    multiple=True,
    metavar="v1,v2",
    callback=_choices(AUTOSCALERS),
    help="Which autoscalers to run.  [default: the file's]",
)
@click.option(
    "--order",
    "orders",
    multiple=True,
    metavar=",".join(ORDERS),
    callback=_choices(ORDERS),
    help="Which ready job starts first.  [default: fifo]",
)
@click.option(
    "--boot",
    "boot_times",
    multiple=True,
    metavar="[POOL=]TIME,...",
    callback=_boot_times,
    help="How long nodes take to start. Repeatable.  [default: 60s]",
)
@click.option("--seeds", type=click.IntRange(min=1), default=1, metavar="N", help="Runs a row.")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="The first seed.")
@replay_options
@click.option(
    "--processes", type=click.IntRange(min=1), metavar="N", help="Runs at once.  [default: cores]"
)
@click.option("--address", metavar="HOST:PORT", help="Spread the runs over this real Ray cluster.")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Keep finished runs here for later comparisons, too.",
)
@click.option("--csv", "csv_file", metavar="FILE", help="Write the rows as CSV; - is stdout.")
@click.option("--report", metavar="FILE", help="Write the comparison as one HTML page.")
@click.option("--json", "as_json", is_flag=True, help="Print the rows as JSON.")
def command(
    cluster_files: tuple[str, ...],
    workload: str,
    options: ClusterOptions,
    overrides: dict[str, list[str]],
    autoscalers: list[str],
    orders: list[str],
    boot_times: BootTimes,
    seeds: int,
    seed: int,
    replay: ReplayOptions,
    processes: int | None,
    address: str | None,
    keep: Path | None,
    csv_file: str | None,
    report: str | None,
    as_json: bool,
) -> None:
    """Replay a workload under several settings, and set cost against wait.

    --set, --autoscaler, --order and --boot take several values with commas, such as
    --set idle_timeout_minutes=1,10. Every combination is a row. After an interruption, the same
    command resumes where it stopped.
    """
    from fakecluster.report.comparison import complaints
    from fakecluster.tools.replay.comparison import Case, Comparison
    from fakecluster.tools.replay.journal import Journal, default_folder
    from fakecluster.tools.replay.scenario import read_work

    if as_json and csv_file == "-":
        raise InputError(Problem("--csv", "--json also prints to stdout.", "Name a file."))
    inputs = [*cluster_files, workload, *replay.price_files]
    check_outputs([None if csv_file == "-" else csv_file, report], inputs)
    axes = [cluster_files, autoscalers, orders, *overrides.values(), *boot_times.values()]
    if (count := seeds * math.prod(len(axis) or 1 for axis in axes)) > MAX_RUNS:
        cause = f"{count:,} runs pass the limit of {MAX_RUNS:,}."
        raise InputError(Problem("compare", cause, "Use fewer values or seeds."))

    clusters = list(_clusters(cluster_files, options, overrides, autoscalers))
    pools = {pool for _, cluster in clusters for pool in pool_names(cluster)}
    work, prices = read_work(workload), replay.usd_per_hour(pools)
    expectations = replay.parsed_expectations(pools, work)
    specs = [cluster.spec for _, cluster in clusters]
    cases = [
        Case(
            settings | boots | ({"order": order} if orders else {}),
            replay.scenario(booted, work, prices, specs, order=order, seed=seed),
        )
        for settings, cluster in clusters
        for boots, booted in with_boot_times(cluster, boot_times, pools)
        for order in orders or ["fifo"]
    ]
    journal = Journal(keep or default_folder())
    comparison = Comparison(cases, seeds, journal)
    replay_missing(comparison, processes, address)
    rows = comparison.rows()
    _write(rows, work.name, csv_file, report, as_json)
    if keep is None:
        journal.forget(comparison.scenarios)
    if found := complaints(rows, expectations):
        print_lines("\n".join(found), err=True)
        click.get_current_context().exit(1)


def _combinations(axes: Mapping[Any, Sequence[Any]]) -> Iterator[dict[Any, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def pool_names(cluster: ClusterFile) -> list[str]:
    return [pool.name for pool in (cluster.spec.head, *cluster.spec.pools)]


def _clusters(
    paths: Sequence[str],
    options: ClusterOptions,
    overrides: Mapping[str, list[str]],
    autoscalers: list[str],
) -> Iterator[tuple[dict[str, Any], ClusterFile]]:
    """Each file under each combination of --set and --autoscaler, with those settings."""
    from fakecluster.formats.clusters import cluster_source
    from fakecluster.formats.documents import resolve_scalar

    for path in dict.fromkeys(paths):
        source = cluster_source(path)
        versions: Sequence[str | None] = autoscalers or [None]
        variants = itertools.product(versions, _combinations(overrides))
        for number, (version, values) in enumerate(variants):
            chosen = ClusterOptions(options.variables, values, options.cluster, version)
            cluster = load_cluster(source, chosen, quiet=number > 0)
            settings = {"cluster": path, "autoscaler": cluster.spec.autoscaler}
            yield settings | {key: resolve_scalar(text) for key, text in values.items()}, cluster


def with_boot_times(
    cluster: ClusterFile, boot_times: BootTimes, pools: set[str]
) -> Iterator[tuple[dict[str, float], ClusterFile]]:
    """A pool's own time wins, and applies to the clusters that have that pool."""
    for pool in boot_times:
        if pool is not None and pool not in pools:
            raise InputError(Problem("--boot", str(unknown_name("pool", pool, pools))))
    for boots in _combinations(boot_times):
        booted = cluster
        for pool in (None, *pool_names(cluster)):
            if pool in boots:
                booted = booted.with_boot(boots[pool], pool)
        yield {f"{pool}.boot_s" if pool else "boot_s": s for pool, s in boots.items()}, booted


def replay_missing(comparison: Comparison, processes: int | None, address: str | None) -> None:
    from fakecluster.tools.replay import workers

    missing, total = comparison.missing(), len(comparison.scenarios)
    if comparison.results:
        click.echo(f"note: resuming; {len(comparison.results)} of {total} runs are done.", err=True)
    try:
        with showing_progress(lambda: f"{len(comparison.results):,} of {total:,} runs are done"):
            if address and missing:
                workers.replay_on_ray(missing, address, comparison.add)
            else:
                workers.replay_locally(missing, processes or workers.usable_cores(), comparison.add)
    except KeyboardInterrupt:
        if comparison.results and not comparison.journal_error:
            kept = f"{len(comparison.results)} of {total} runs are kept"
            click.echo(f"\n{kept}: the same command resumes.", err=True)
        raise
    finally:
        if error := comparison.journal_error:
            click.echo(f"warning: finished runs could not be kept: {error}", err=True)


def _write(
    rows: list[dict[str, Any]], title: str, csv_file: str | None, report: str | None, as_json: bool
) -> None:
    from fakecluster.report import comparison
    from fakecluster.report.files import write_atomically

    if csv_file not in (None, "-"):
        write_atomically(str(csv_file), comparison.comparison_csv(rows))
    if report:
        comparison.write_comparison_page(report, title, rows)
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    elif csv_file == "-":
        click.echo(comparison.comparison_csv(rows), nl=False)
    else:
        click.echo(comparison.comparison_text(rows))
    for note in comparison.all_notes(rows):
        print_lines(f"note: {note}", err=True)
