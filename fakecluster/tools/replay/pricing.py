"""Finds the price of each pool's machine in the lists that the user has given."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.prices import Price, accelerators
from fakecluster.record.run import Assumption
from fakecluster.report.figures import format_usd
from fakecluster.spec.machines import ON_DEMAND, Offering
from fakecluster.spec.pools import ClusterSpec

# SkyPilot's names for the GPUs of these families, where Ray has one name for two cards.
_CARDS = {"a2-ultragpu": "A100-80GB", "a3-megagpu": "H100-MEGA"}


@dataclass(frozen=True)
class Quote:
    """What a pool's machine costs an hour, or a `note` on why a price that was given is not it."""

    usd_per_hour: float | None = None
    note: str = ""
    assumptions: tuple[Assumption, ...] = ()


Quotes = Mapping[str, Quote]  # by pool


def with_quotes(spec: ClusterSpec, quotes: Quotes) -> ClusterSpec:
    known = {pool: q.usd_per_hour for pool, q in quotes.items() if q.usd_per_hour is not None}
    return spec.with_prices(known)


@dataclass(frozen=True)
class PriceBook:
    """The first of `lists` that has a price for a machine counts. `region` outranks the files'."""

    lists: Sequence[Sequence[Price]]
    region: str = ""

    def quotes(self, files: Sequence[ClusterFile]) -> list[Quotes]:
        """For each file. A pool's own price is for its machine in the first file that has it."""
        owners = {pool: each for file in reversed(files) for pool, each in file.offerings.items()}
        found: dict[object, Quote] = {}  # a sweep has many files, and a catalogue many rows
        by_file: list[Quotes] = []
        for file in files:
            own = {}
            for pool, offering in file.offerings.items():
                if (key := (pool, offering, offering.zones)) not in found:
                    found[key] = self._quote(pool, offering, offering == owners[pool])
                own[pool] = found[key]
            by_file.append(_shared(own, file))
        return by_file

    def _quote(self, pool: str, offering: Offering, is_first_machine: bool) -> Quote:
        tried = list(self._candidates(pool, offering, is_first_machine))
        priced = (quote for quote in tried if quote.usd_per_hour is not None)
        return next(priced, None) or next((quote for quote in tried if quote.note), Quote())

    def _candidates(self, pool: str, offering: Offering, is_first_machine: bool) -> Iterator[Quote]:
        for prices in self.lists:
            own = [price for price in prices if price.name == pool]
            if pool == offering.instance_type:  # Anyscale names a pool so
                yield self._of_type(prices, offering)
                own = [price for price in own if not price.market]
            if own and is_first_machine:
                yield self._chosen(own, pool, offering, unstated_market=offering.market)
            elif own:
                remedy = f" Give --price {offering.name}=USD." if offering.instance_type else ""
                note = f"The machines of {pool} change, and its price is that of the first."
                yield Quote(note=note + remedy)
            if offering.instance_type:
                yield self._of_type(prices, offering)

    def _of_type(self, prices: Sequence[Price], offering: Offering) -> Quote:
        name = offering.instance_type
        listed = [price for price in prices if price.name.lower() == name.lower()]
        if not listed:
            return Quote()
        machine = self._chosen(listed, name, offering)
        lacks_gpus = offering.has_added_gpus or (offering.gpus and listed[0].lacks_gpus)
        if machine.usd_per_hour is None or not lacks_gpus:
            return machine
        model = _CARDS.get(name.rpartition("-")[0], offering.gpu_model)
        cards = accelerators(model, offering.gpus)
        gpus = self._chosen([price for price in prices if price.name == cards], cards, offering)
        if gpus.usd_per_hour is None:
            return Quote(note=f"The price of {name} lacks its GPUs. Give the pool its own price.")
        usd = round(machine.usd_per_hour + gpus.usd_per_hour, 9)
        return Quote(usd, assumptions=machine.assumptions + gpus.assumptions)

    def _chosen(
        self, prices: list[Price], name: str, offering: Offering, unstated_market: str = ON_DEMAND
    ) -> Quote:
        """The price in the offering's market and place, from those of one name."""
        market, region, zones = offering.market, self.region or offering.region, offering.zones
        prices = [each for each in prices if (each.market or unstated_market) == market]
        if not prices:
            return Quote(note=f"{name} has a price, but none for the {market} market.")
        regions = {each.region for each in prices}
        # A zone's name begins with that of its region.
        of_zones = (each for each in regions if zones and zones[0].startswith(each))
        region = region or max(of_zones, key=len, default="")
        if not region and "" not in regions and len(regions) > 1:
            return Quote(note=f"{name} has a price in each of several regions. Give --region.")
        if region or "" in regions:
            here = [each for each in prices if each.region.lower() == region.lower()]
            prices = here or [each for each in prices if not each.region]
        if not prices:
            return Quote(note=f"{name} has a price, but none in {region}.")
        assumptions = []
        if not region and prices[0].region:
            assumptions.append(Assumption("region", prices[0].region, "--region"))
        in_zones = [each for each in prices if each.zone in zones] or prices
        amounts = [each.usd_per_hour for each in in_zones]
        if min(amounts) == max(amounts):
            return Quote(amounts[0], assumptions=tuple(assumptions))
        span = f"the mean of its zones, {format_usd(min(amounts))} to {format_usd(max(amounts))}"
        assumptions.append(Assumption(f"{market} price of {name}", span, "--price"))
        return Quote(round(statistics.fmean(amounts), 9), assumptions=tuple(assumptions))


def _shared(quotes: Quotes, file: ClusterFile) -> Quotes:
    """Groups on one type of machine may share one, so the price of any is that of all."""
    packed = {pool: file.offerings[pool] for pool in file.spec.packing}
    known = {packed[p]: quotes[p] for p in reversed(packed) if quotes[p].usd_per_hour is not None}
    unpriced = (pool for pool in packed if quotes[pool].usd_per_hour is None)
    return {**quotes, **{pool: known[packed[pool]] for pool in unpriced if packed[pool] in known}}
