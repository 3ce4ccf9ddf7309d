"""What `run`, `compare` and `review` share: prices, expectations, and making scenarios."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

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
    from fakecluster.tools.replay.scenario import Scenario, Script


def read_compared(wanted: Sequence[tuple[str | Source, RunSettings]]) -> list[ClusterFile]:
    """Read clusters that are to be compared. A pool's boot time applies to those that have it."""
    from fakecluster.formats.clusters import read_with_settings

    files = [read_with_settings(path, given | RunSettings(boot_s={})) for path, given in wanted]
    pools = {name for file in files for name in file.spec.pool_names}
    for number, (file, (_, given)) in enumerate(zip(files, wanted, strict=True)):
        if isinstance(boots := given.get("boot_s"), dict):
            elsewhere = pools.difference(file.spec.pool_names)
            own = {pool: boot_s for pool, boot_s in boots.items() if pool not in elsewhere}
            files[number] = read_with_settings(file.source, given | RunSettings(boot_s=own))
    return files


@dataclass(frozen=True)
class ReplayOptions:
    """What the options said. Each of `prices` is POOL=USD or a file's name."""

    prices: tuple[str, ...] = ()
    expectations: tuple[str, ...] = ()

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

    def scenarios(
        self, files: Sequence[ClusterFile], work: Workload | Script, is_default: bool = False
    ) -> tuple[list[Scenario], list[Expectation]]:
        """The work on each cluster, and what is expected of it. Bad input is refused here."""
        from fakecluster.analysis.expectations import parse_expectation
        from fakecluster.tools.replay.scenario import Scenario
        from fakecluster.tools.replay.timed_faults import faults_for

        specs = [file.spec for file in files]
        pools = {name for spec in specs for name in spec.pool_names}
        prices, scenarios = self.usd_per_hour(pools), []
        for file in files:
            own = faults_for(work, file.spec, specs) if isinstance(work, Workload) else work
            scenarios.append(Scenario.of(file, own, prices=prices, is_default=is_default))
        served = [traffic.deployment for traffic in getattr(work, "traffic", ())]
        return scenarios, [parse_expectation(text, pools, served) for text in self.expectations]


def replay_options(command: Command) -> Command:
    """Add --price and --expect, which reach the command as `replay`."""
    price = "What a node costs an hour, or a file of such prices. Repeatable."
    expect = "Exit with 1 unless it holds, such as 'makespan<45m' or 'wait.p95<2m'. Repeatable."
    options = [
        click.option("--price", "prices", multiple=True, metavar="POOL=USD|FILE", help=price),
        click.option("--expect", "expectations", multiple=True, metavar="CONDITION", help=expect),
    ]
    return bundled(command, options, "replay", ReplayOptions, ("prices", "expectations"))


def check_outputs(outputs: list[str | None], inputs: list[str]) -> None:
    """Refuse at once a file that could not be written at the end, or would replace another."""
    from fakecluster.report.files import check_writable

    named = [path for path in outputs if path is not None]
    for number, path in enumerate(named):
        check_writable(path, [*inputs, *named[:number]])


def print_lines(text: str, *, err: bool = False) -> None:
    """Print text that holds users' names, without anything that a terminal would obey."""
    click.echo("\n".join(printable(line, 10_000) for line in text.split("\n")), err=err)
