"""What the commands that replay share: prices, expectations, and making scenarios."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from fakecluster.cli.parameters import Command, bundled
from fakecluster.errors import InputError, Problem, unknown_name
from fakecluster.formats.values import printable, quoted
from fakecluster.spec.settings import RunSettings
from fakecluster.spec.workload import Workload

if TYPE_CHECKING:
    from fakecluster.analysis.expectations import Expectation
    from fakecluster.formats.clusters import ClusterFile
    from fakecluster.formats.source import Source
    from fakecluster.tools.replay.pricing import PriceBook, Quotes
    from fakecluster.tools.replay.scenario import Scenario, Script


def read_compared(wanted: Sequence[tuple[str | Source, RunSettings]]) -> list[ClusterFile]:
    """Read clusters that are to be compared. A pool's setting applies to those that have it."""
    from fakecluster.formats.clusters import read_with_settings

    unset = RunSettings(boot_s={}, machines={})
    files = [read_with_settings(path, given | unset) for path, given in wanted]
    pools = {name for file in files for name in file.spec.pool_names}
    for number, (file, (_, given)) in enumerate(zip(files, wanted, strict=True)):
        elsewhere, own = pools.difference(file.spec.pool_names), dict[str, Any](given)
        by_pool = [name for name in unset if isinstance(own.get(name), dict)]
        for name in by_pool:
            own[name] = {pool: x for pool, x in own[name].items() if pool not in elsewhere}
        if by_pool:
            files[number] = read_with_settings(file.source, cast(RunSettings, own))
    return files


@dataclass(frozen=True)
class ReplayOptions:
    """What the options said. Each of `prices` is NAME=USD or a file's name."""

    prices: tuple[str, ...] = ()
    region: str | None = None
    expectations: tuple[str, ...] = ()

    @property
    def price_files(self) -> list[str]:
        return [given for given in self.prices if "=" not in given or os.path.isfile(given)]

    def price_book(self, files: Sequence[ClusterFile] | None) -> PriceBook:
        """NAME=USD wins over a price file, and a later one over an earlier.

        Each NAME must be a pool of the cluster `files` or an instance type, unless they are None.
        """
        from fakecluster.formats.clusters.instance_types import find_machine
        from fakecluster.formats.prices import named_price, parse_usd, read_prices
        from fakecluster.tools.replay.pricing import PriceBook

        paths = self.price_files
        for path in paths:
            if path != "-" and not os.path.exists(path):
                remedy = (
                    "Write POOL=USD_PER_HOUR or TYPE=USD_PER_HOUR, such as gpu=3.06, or the path "
                    "of a price file."
                )
                raise InputError(Problem("--price", f"there is no file {quoted(path)}.", remedy))
        offerings = [each for file in files or () for each in file.offerings.items()]
        known = {name for pool, each in offerings for name in (pool, each.instance_type) if name}
        flags, problems = {}, []
        for given in (each for each in self.prices if each not in paths):
            name, _, usd = given.rpartition("=")
            try:
                price = named_price(name, parse_usd(usd))
                if not (files is None or price.name in known or find_machine(price.name)):
                    raise unknown_name("pool or instance type", price.name, known)
                flags[price.name, price.market] = price
            except ValueError as error:
                problems.append(Problem("--price", printable(str(error), 1000)))
        if problems:
            raise InputError(*problems)
        lists = [list(flags.values()), *map(read_prices, reversed(paths))]
        return PriceBook([each for each in lists if each], self.region or "")

    def scenarios(
        self,
        files: Sequence[ClusterFile],
        quotes: Sequence[Quotes],
        work: Workload | Script,
        is_default: bool = False,
    ) -> tuple[list[Scenario], list[Expectation]]:
        """The work on each cluster, and what is expected of it. Bad input is refused here."""
        from fakecluster.analysis.expectations import parse_expectation, with_slos
        from fakecluster.tools.replay.scenario import Scenario
        from fakecluster.tools.replay.timed_faults import faults_for

        specs = [file.spec for file in files]
        pools = {name for spec in specs for name in spec.pool_names}
        served = [traffic.deployment for traffic in getattr(work, "traffic", ())]
        expectations = [parse_expectation(text, pools, served) for text in self.expectations]
        if served and isinstance(work, Workload):
            work = with_slos(work, expectations)
        scenarios = []
        for file, prices in zip(files, quotes, strict=True):
            own = faults_for(work, file.spec, specs) if isinstance(work, Workload) else work
            scenarios.append(Scenario.of(file, own, prices=prices, is_default=is_default))
        return scenarios, expectations


def replay_options(command: Command) -> Command:
    """Add --price, --region and --expect, which reach the command as `replay`."""
    price = (
        "What a machine costs an hour, by POOL, TYPE or TYPE:spot; or a file of such prices, or "
        "SkyPilot's catalogue. Repeatable."
    )
    region = "The region of a price list.  [default: the cluster file's]"
    expect = "Exit with 1 unless it holds, such as 'makespan<45m' or 'wait.p95<2m'. Repeatable."
    options = [
        click.option("--price", "prices", multiple=True, metavar="NAME=USD|FILE", help=price),
        click.option("--region", metavar="NAME", help=region),
        click.option("--expect", "expectations", multiple=True, metavar="CONDITION", help=expect),
    ]
    return bundled(command, options, "replay", ReplayOptions, ("prices", "region", "expectations"))


def place_options(command: Command) -> Command:
    """Add where many runs are made and kept, which reaches the command as `place`."""
    cores = "Runs at once.  [default: cores]"
    address = "Spread the runs over this real Ray cluster."
    keep = "Keep finished runs here for later commands, too."
    folder = click.Path(file_okay=False, path_type=Path)
    options = [
        click.option("--processes", type=click.IntRange(min=1), metavar="N", help=cores),
        click.option("--address", metavar="HOST:PORT", help=address),
        click.option("--keep", type=folder, metavar="FOLDER", help=keep),
    ]
    return bundled(command, options, "place", dict, ("processes", "address", "keep"))


def check_outputs(outputs: list[str | None], inputs: list[str]) -> None:
    """Refuse at once a file that could not be written at the end, or would replace another."""
    from fakecluster.report.files import check_writable

    named = [path for path in outputs if path is not None]
    for number, path in enumerate(named):
        check_writable(path, [*inputs, *named[:number]])


def print_lines(text: str, *, err: bool = False) -> None:
    """Print text that holds users' names, without anything that a terminal would obey."""
    click.echo("\n".join(printable(line, 10_000) for line in text.split("\n")), err=err)
