"""The options that `run` and `compare` share, and the scenario that they describe."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click

from fakecluster.cli.parameters import DURATION, Command, Option, bundled
from fakecluster.errors import InputError, Problem, unknown_name
from fakecluster.formats.values import printable, quoted
from fakecluster.spec.units import is_amount

if TYPE_CHECKING:
    from fakecluster.analysis.expectations import Expectation
    from fakecluster.formats.clusters import ClusterFile
    from fakecluster.spec.pools import ClusterSpec
    from fakecluster.spec.workload import Workload
    from fakecluster.tools.replay.scenario import Scenario, Script


@dataclass(frozen=True)
class ReplayOptions:
    """What the options said. Each of `prices` is POOL=USD or a file's name."""

    prices: tuple[str, ...] = ()
    expectations: tuple[str, ...] = ()
    strict: bool = False
    targets: tuple[str, ...] = ()
    cpus_per_task: dict[str, float] = field(default_factory=dict)
    from_s: float = 0
    until_s: float | None = None
    ignore_memory: bool | None = None
    skip_oversized: bool | None = None
    exact: bool = False

    @property
    def price_files(self) -> list[str]:
        return [given for given in self.prices if "=" not in given or os.path.isfile(given)]

    def usd_per_hour(self, pools: Collection[str]) -> dict[str, float]:
        """A pool's own --price wins over a file, which may also list other pools."""
        from fakecluster.formats.prices import parse_usd, read_prices

        files = self.price_files
        for path in files:
            if path != "-" and not os.path.exists(path):
                remedy = "Write POOL=USD_PER_HOUR, such as gpu=3.06, or the path of a price file."
                raise InputError(Problem("--price", f"there is no file {quoted(path)}.", remedy))
        prices = {price.pool: price.usd_per_hour for path in files for price in read_prices(path)}
        problems = []
        for given in self.prices:
            if given not in files:
                pool, _, usd = given.rpartition("=")
                try:
                    if pool not in pools:
                        raise unknown_name("pool", pool, pools)
                    prices[pool] = parse_usd(usd)
                except ValueError as error:
                    problems.append(Problem("--price", printable(str(error), 1000)))
        if problems:
            raise InputError(*problems)
        return prices

    def parsed_expectations(
        self, pools: Collection[str], work: Workload | Script
    ) -> list[Expectation]:
        from fakecluster.analysis.expectations import parse_expectation

        deployments = [traffic.deployment for traffic in getattr(work, "traffic", ())]
        return [parse_expectation(text, pools, deployments) for text in self.expectations]

    def scenario(
        self,
        cluster: ClusterFile,
        work: Workload | Script,
        prices: dict[str, float],
        others: Sequence[ClusterSpec] = (),
        **rest: Any,
    ) -> Scenario:
        """Raises an InputError if the work does not suit the cluster or the options.

        `others` are the clusters that this one is compared with.
        """
        from fakecluster.tools.replay.scenario import Scenario, Script
        from fakecluster.tools.replay.selection import Selection
        from fakecluster.tools.replay.timed_faults import faults_for
        from fakecluster.tools.replay.traffic import with_service

        spec = cluster.spec.with_prices(prices)
        choices = {each.name: getattr(self, each.name) for each in dataclasses.fields(Selection)}
        selection = Selection(**choices)
        if not isinstance(work, Script):
            if work.traffic and selection != Selection():
                cause = "traffic is replayed whole."
                raise InputError(
                    Problem(work.name, cause, "Leave out the options that choose jobs.")
                )
            work = with_service(selection.applied_to(work, spec), cluster.service, cluster.name)
            work = faults_for(work, spec, others)
        elif selection != Selection() or self.strict or rest.get("order", "fifo") != "fifo":
            cause = "a script decides for itself what runs, and in which order."
            raise InputError(Problem(work.name, cause, "Leave out the options for declared jobs."))
        name = os.path.basename(cluster.name)
        return Scenario(
            cluster_name=name, spec=spec, work=work, strict=self.strict, exact=self.exact, **rest
        )


def _task_cpus(
    _: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, float]:
    cpus = {}
    for text in given:
        task, _equals, number = text.rpartition("=")
        cpus[task] = click.FLOAT(number, option)
        if not (task and is_amount(cpus[task])):
            raise click.BadParameter(f"write TASK=CPUS, not {text!r}.")
    return cpus


_OPTIONS: list[Option] = [
    click.option(
        "--price",
        "prices",
        multiple=True,
        metavar="POOL=USD|FILE",
        help="What a node costs an hour, or a file of such prices. Repeatable.",
    ),
    click.option(
        "--expect",
        "expectations",
        multiple=True,
        metavar="CONDITION",
        help="Exit with 1 unless it holds, such as 'makespan<45m', 'cost<12' or 'wait.p95<2m'. "
        "Repeatable.",
    ),
    click.option("--strict", is_flag=True, help="Let no job overtake one that does not fit."),
    click.option(
        "--target",
        "targets",
        multiple=True,
        metavar="JOB",
        help="Run only this job and what it needs. Repeatable.",
    ),
    click.option(
        "--task-cpus",
        "cpus_per_task",
        multiple=True,
        metavar="TASK=CPUS",
        callback=_task_cpus,
        help="The CPUs of every job of one kind. Repeatable.",
    ),
    click.option(
        "--from",
        "from_s",
        default="0",
        metavar="TIME",
        type=DURATION,
        help="Leave out the jobs that arrive earlier, and start the clock here.",
    ),
    click.option(
        "--until",
        "until_s",
        metavar="TIME",
        type=DURATION,
        help="Leave out the jobs that arrive from then on.",
    ),
    click.option(
        "--ignore-memory/--keep-memory",
        default=None,
        help="Drop the jobs' memory requests.  [default: for a trace, if no pool states memory]",
    ),
    click.option(
        "--skip-oversized/--keep-oversized",
        default=None,
        help="Leave out jobs that fit no pool, instead of failing.  [default: for a trace]",
    ),
    click.option(
        "--exact", is_flag=True, help="Take no short cut: run quiet ticks, and send each request."
    ),
]


def replay_options(command: Command) -> Command:
    """Add the options, which reach the command as `replay`."""
    names = (each.name for each in dataclasses.fields(ReplayOptions))
    return bundled(command, _OPTIONS, "replay", ReplayOptions, names)


def check_outputs(outputs: list[str | None], inputs: list[str]) -> None:
    """Refuse at once a file that could not be written at the end, or would replace another."""
    from fakecluster.report.files import check_writable

    named = [path for path in outputs if path is not None]
    for number, path in enumerate(named):
        check_writable(path, [*inputs, *named[:number]])


def print_lines(text: str, *, err: bool = False) -> None:
    """Print text that holds users' names, without anything that a terminal would obey."""
    click.echo("\n".join(printable(line, 10_000) for line in text.split("\n")), err=err)
