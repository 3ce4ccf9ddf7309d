"""What `run`, `compare` and `review` share: prices, expectations, and making scenarios."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from fakecluster.cli.parameters import Command, Option, bundled
from fakecluster.errors import InputError, Problem, unknown_name
from fakecluster.formats.values import printable, quoted
from fakecluster.spec.settings import RunSettings
from fakecluster.spec.workload import Workload

if TYPE_CHECKING:
    from fakecluster.analysis.expectations import Expectation
    from fakecluster.formats.clusters import ClusterFile
    from fakecluster.formats.source import Source
    from fakecluster.tools.replay.scenario import Scenario, Script

_NO_BOOTS = RunSettings(boot_s={})


@dataclass(frozen=True)
class Variant:
    """A cluster file under some settings, and what was read."""

    source: Source
    settings: RunSettings
    file: ClusterFile


def read_variants(wanted: Sequence[tuple[Source, RunSettings]]) -> list[Variant]:
    """Read clusters that are to be compared. A pool's boot time applies to those that have it."""
    from fakecluster.formats.clusters import read_with_settings

    unbooted = [read_with_settings(source, given | _NO_BOOTS) for source, given in wanted]
    pools = {name for file in unbooted for name in file.spec.pool_names}
    variants = []
    for (source, settings), file in zip(wanted, unbooted, strict=True):
        if isinstance(boots := settings.get("boot_s"), dict):
            elsewhere = pools.difference(file.spec.pool_names)
            settings = {
                **settings,
                "boot_s": {p: s for p, s in boots.items() if p not in elsewhere},
            }
            file = read_with_settings(source, settings)
        variants.append(Variant(source, settings, file))
    return variants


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
        self, variants: Sequence[Variant], work: Workload | Script, is_default: bool = False
    ) -> tuple[list[Scenario], list[Expectation]]:
        """The work on each variant, and what is expected of it. Bad input is refused here."""
        from fakecluster.analysis.expectations import parse_expectation
        from fakecluster.tools.replay.scenario import Scenario
        from fakecluster.tools.replay.timed_faults import faults_for

        specs = [each.file.spec for each in variants]
        pools = {name for spec in specs for name in spec.pool_names}
        prices, scenarios = self.usd_per_hour(pools), []
        for each in variants:
            scenario = Scenario(
                cluster=each.source,
                workload=faults_for(work, each.file.spec, specs)
                if isinstance(work, Workload)
                else work,
                settings=each.settings,
                prices=prices,
                is_default=is_default,
            )
            scenario.check()
            scenarios.append(scenario)
        served = [traffic.deployment for traffic in getattr(work, "traffic", ())]
        return scenarios, [parse_expectation(text, pools, served) for text in self.expectations]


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
]


def replay_options(command: Command) -> Command:
    """Add the options, which reach the command as `replay`."""
    return bundled(command, _OPTIONS, "replay", ReplayOptions, ("prices", "expectations"))


def check_outputs(outputs: list[str | None], inputs: list[str]) -> None:
    """Refuse at once a file that could not be written at the end, or would replace another."""
    from fakecluster.report.files import check_writable

    named = [path for path in outputs if path is not None]
    for number, path in enumerate(named):
        check_writable(path, [*inputs, *named[:number]])


def print_lines(text: str, *, err: bool = False) -> None:
    """Print text that holds users' names, without anything that a terminal would obey."""
    click.echo("\n".join(printable(line, 10_000) for line in text.split("\n")), err=err)
