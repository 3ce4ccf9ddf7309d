"""Price lists: what a pool's machine or an instance type costs, in US dollars an hour."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass

from fakecluster.errors import InputError, Problem
from fakecluster.formats.documents import parse_document
from fakecluster.formats.source import Source, read_source
from fakecluster.formats.tables import Row, Table, column_key
from fakecluster.formats.values import Checker, printable, quoted
from fakecluster.spec.machines import ON_DEMAND, SPOT

_NAME_COLUMNS = ("pool", "instance_type")
_PRICE_COLUMNS = ("usd_per_hour", "price")
_OTHER_COLUMNS = (
    *("spot_price", "market", "region", "availability_zone", "currency"),
    *("accelerator_name", "accelerator_count"),
)
_MARKETS = {"ondemand": ON_DEMAND, "spot": SPOT}
_WANTED = "a price in dollars an hour, such as 3.06"


@dataclass(frozen=True, slots=True)
class Price:
    """One price. Where `market`, `region` or `zone` is empty, the list does not say."""

    name: str  # of a pool or an instance type, or what `accelerators` gives
    usd_per_hour: float
    market: str = ""
    region: str = ""
    zone: str = ""
    lacks_gpus: bool = False  # a catalogue names none for it: GCP's has rows of their own for them


def accelerators(model: str, count: float) -> str:
    """The name of a price for GPUs without a machine."""
    return f"{count:g} x {model.upper()}"


def parse_usd(value: object) -> float:
    try:
        usd = float(str(value).strip().removeprefix("$"))
    except ValueError:
        usd = -1
    if not 0 <= usd < 1e9:
        raise ValueError(f"{printable(str(value))!r} is not {_WANTED}")
    return usd


def named_price(name: str, usd_per_hour: float) -> Price:
    """The price for a name that may end in a market, such as `g5.xlarge:spot`."""
    rest, _, suffix = name.rpartition(":")
    market = _MARKETS.get(column_key(suffix), "") if rest else ""
    return Price(rest if market else name, usd_per_hour, market)


def read_prices(path: str | os.PathLike[str]) -> list[Price]:
    """A mapping of names to prices in YAML or JSON, or a table such as SkyPilot's catalogue."""
    return parse_prices(read_source(path))


def parse_prices(source: Source) -> list[Price]:
    table = Table(source.name, source.text, (*_NAME_COLUMNS, *_PRICE_COLUMNS, *_OTHER_COLUMNS))
    is_table = any(map(table.has, _NAME_COLUMNS)) and len(table.headings) > 1
    prices = _from_table(table) if is_table else _from_document(source)
    if not prices:
        raise InputError(Problem(source.name, "there are no prices.", "Write NAME: USD_PER_HOUR."))
    return prices


def _from_table(table: Table) -> list[Price]:
    column = next(filter(table.has, _PRICE_COLUMNS), _PRICE_COLUMNS[0])
    table.require(column)
    prices: list[Price] = []
    seen: set[tuple[str, ...]] = set()
    for row in table.rows():
        for price in _in_row(table, row, column):
            key = price.name.lower(), price.market or ON_DEMAND, price.region, price.zone
            if key in seen and not table.has("accelerator_name"):  # catalogues do repeat rows
                cause = f"{quoted(price.name)} has two prices."
                table.complain(row, next(filter(table.has, _NAME_COLUMNS)), cause, "Remove one.")
            seen.add(key)
            prices.append(price)
    table.check()
    return prices


def _in_row(table: Table, row: Row, price_column: str) -> Iterator[Price]:
    name = table.text(row, "pool") or table.text(row, "instance_type")
    model, is_catalogue = table.text(row, "accelerator_name"), table.has("accelerator_name")
    if not name and model:
        name = accelerators(model, table.parsed(row, "accelerator_count", float) or 0)
    elif not (name or is_catalogue):
        table.complain(row, next(filter(table.has, _NAME_COLUMNS)), "this price has no name.")
    if (currency := table.text(row, "currency")).upper() not in ("", "USD", "$"):
        table.complain(row, "currency", f"{quoted(currency)} is not USD.", "Convert the prices.")
    named = named_price(name, 0)
    market = table.parsed(row, "market", _market, named.market) or ""
    markets = {price_column: market}
    if table.has("spot_price"):  # either may be empty, where the type is not sold so
        markets = {price_column: market or ON_DEMAND, "spot_price": SPOT}
        markets = {column: each for column, each in markets.items() if table.text(row, column)}
    place = table.text(row, "region"), table.text(row, "availability_zone")
    for column, market in markets.items():
        usd = table.parsed(row, column, parse_usd) or 0
        if usd or not is_catalogue:  # a catalogue has 0 for a price that it does not know
            yield Price(named.name, usd, market, *place, lacks_gpus=is_catalogue and not model)


def _market(text: str) -> str:
    if column_key(text) not in _MARKETS:
        raise ValueError(f"{quoted(text)} is neither {ON_DEMAND} nor {SPOT}")
    return _MARKETS[column_key(text)]


def _from_document(source: Source) -> list[Price]:
    check = Checker()
    root = parse_document(source, octal=False)
    if isinstance(root["prices"].data, dict):
        root = check.mapping(root, known=("prices",))["prices"]
    if not isinstance(root.data, dict):
        remedy = (
            "Write NAME: USD_PER_HOUR on each line, or CSV headed pool,usd_per_hour or "
            "instance_type,usd_per_hour."
        )
        raise InputError(root.problem("this is not a price list.", remedy))
    prices = [
        named_price(name, check.parsed(check.required(value), parse_usd, _WANTED, 0.0))
        for name, value in root.data.items()
    ]
    check.finish()
    return prices
