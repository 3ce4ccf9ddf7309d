"""Hourly electricity prices: a CSV with an `hour` column and one column for each centre."""

from __future__ import annotations

import math
import os
import re

from fakecluster.errors import InputError, Problem
from fakecluster.formats.source import Source, read_source
from fakecluster.formats.tables import Row, Table, column_key
from fakecluster.formats.values import quoted
from fakecluster.scheduling.workflows.centres import MAX_USD_PER_KWH, MAX_VMS
from fakecluster.spec.units import number_or_nan

MAX_BYTES = 4 * 2**20
_HOURS_PER_DAY = 24


def read_electricity_prices(path: str | os.PathLike[str]) -> dict[str, list[float]]:
    """Each centre's price per kWh, hour by hour."""
    return parse_electricity_prices(read_source(path, MAX_BYTES))


def parse_electricity_prices(source: Source) -> dict[str, list[float]]:
    """Rows may come in any order, but must cover whole days, so that a cut file is noticed."""
    table = Table(source.name, source.text, ["hour"])
    table.require("hour")
    rows = list(table.rows())
    centres = _centre_columns(table, rows)
    prices_by_hour: dict[int, list[float]] = {}
    for row in rows:
        hour = table.parsed(row, "hour", _hour)
        prices = [table.parsed(row, centre, _price) or 0.0 for centre in centres]
        if hour in prices_by_hour:
            table.complain(row, "hour", f"hour {hour} is given twice.", "Remove one of the rows.")
        elif hour is not None:
            prices_by_hour[hour] = prices
    table.check()
    hours = next(hour for hour in range(len(prices_by_hour) + 1) if hour not in prices_by_hour)
    if not hours or hours < len(prices_by_hour) or hours % _HOURS_PER_DAY:
        remedy = "Give whole days, counting from 0: hours 0 to 23, or 0 to 47, and so on."
        cause = f"there is no row for hour {hours}."
        raise InputError(Problem(source.name, cause, remedy, table.header_line))
    return {
        centre: [prices_by_hour[hour][column] for hour in range(hours)]
        for column, centre in enumerate(centres)
    }


def _centre_columns(table: Table, rows: list[Row]) -> list[str]:
    centres: dict[str, str] = {}
    problems = []
    if len(table.headings) > MAX_VMS:
        cause, remedy = f"there are {len(table.headings):,} columns.", f"Give at most {MAX_VMS:,}."
        raise InputError(Problem(table.source, cause, remedy, table.header_line))
    for column, heading in enumerate(table.headings, start=1):
        key = column_key(heading)
        if key in centres or (heading and not key):
            cause = f"the centre {quoted(heading)} has no name of its own."
            remedy = "Make the names differ in their letters or digits."
            problems.append(Problem(table.source, cause, remedy, table.header_line, column))
        elif key not in ("", "hour") and not _is_remarks(table, rows, heading):
            centres[key] = heading
    if not centres and not problems:
        remedy = "Add a column of prices for each centre, headed by its name."
        problems.append(Problem(table.source, "there are no centres.", remedy, table.header_line))
    if problems:
        raise InputError(*problems)
    return list(centres.values())


def _is_remarks(table: Table, rows: list[Row], column: str) -> bool:
    """Whether a column has words but not one digit, and so cannot be meant as prices."""
    text = "".join(table.text(row, column) for row in rows)
    return bool(text) and not re.search(r"\d", text)


def _hour(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,6})(?:\.0*|(?::00){1,2})?", text)
    if not match:
        raise ValueError(f"{quoted(text)} is not a whole hour such as 7 or 07:00")
    return int(match[1])


def _price(text: str) -> float:
    price = number_or_nan(text.replace("\N{MINUS SIGN}", "-").replace("$", "", 1))
    if math.isnan(price):
        raise ValueError(f"{quoted(text)} is not a price such as 0.12")
    if not abs(price) <= MAX_USD_PER_KWH:
        raise ValueError(f"{quoted(text)} is not within {MAX_USD_PER_KWH:,.0f} of zero")
    return price
