"""Price lists: what a node of each pool costs, in US dollars an hour."""

from __future__ import annotations

import os
from dataclasses import dataclass

from fakecluster.errors import InputError, Problem
from fakecluster.formats.documents import parse_document
from fakecluster.formats.source import Source, read_source
from fakecluster.formats.tables import Table
from fakecluster.formats.values import Checker, printable, quoted

_PRICE_COLUMNS = ("usd_per_hour", "price")
_WANTED = "a price in dollars an hour, such as 3.06"


@dataclass(frozen=True)
class Price:
    """One pool's price, and where it was given."""

    pool: str
    usd_per_hour: float
    source: str
    line: int | None = None


def parse_usd(value: object) -> float:
    try:
        usd = float(str(value).strip().removeprefix("$"))
    except ValueError:
        usd = -1
    if not 0 <= usd < 1e9:
        raise ValueError(f"{printable(str(value))!r} is not {_WANTED}")
    return usd


def read_prices(path: str | os.PathLike[str]) -> list[Price]:
    """A mapping of pools to prices in YAML or JSON, or CSV with `pool,usd_per_hour`."""
    return parse_prices(read_source(path))


def parse_prices(source: Source) -> list[Price]:
    table = Table(source.name, source.text, ("pool", *_PRICE_COLUMNS))
    is_table = table.has("pool") and len(table.headings) > 1
    prices = _from_table(table) if is_table else _from_document(source)
    if not prices:
        raise InputError(Problem(source.name, "there are no prices.", "Write POOL: USD_PER_HOUR."))
    return prices


def _from_table(table: Table) -> list[Price]:
    column = next(filter(table.has, _PRICE_COLUMNS), _PRICE_COLUMNS[0])
    table.require("pool", column)
    prices: dict[str, Price] = {}
    for row in table.rows():
        pool = table.text(row, "pool")
        if pool in prices:
            table.complain(row, "pool", f"{quoted(pool)} has two prices.", "Remove one.")
        usd_per_hour = table.parsed(row, column, parse_usd) or 0
        prices[pool] = Price(pool, usd_per_hour, table.source, row.line)
    table.check()
    return list(prices.values())


def _from_document(source: Source) -> list[Price]:
    check = Checker()
    root = parse_document(source, octal=False)
    if isinstance(root["prices"].data, dict):
        root = check.mapping(root, known=("prices",))["prices"]
    if not isinstance(root.data, dict):
        remedy = "Write POOL: USD_PER_HOUR on each line, or CSV headed pool,usd_per_hour."
        raise InputError(root.problem("this is not a price list.", remedy))
    prices = []
    for pool, value in root.data.items():
        usd_per_hour = check.parsed(check.required(value), parse_usd, _WANTED, 0.0)
        prices.append(Price(pool, usd_per_hour, source.name, value.line))
    check.finish()
    return prices
