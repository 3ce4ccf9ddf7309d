"""Durations and dates as files have them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from datetime import datetime, timezone

from fakecluster.spec.units import number_or_nan, parse_duration_s
from fakecluster.spec.workload import EARLIEST_DATE_S, MAX_TIME_S

_YEAR_FIRST = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d([.,]\d+)?)?(Z|[-+][\d:]+)?)?")
_YEAR_LAST = re.compile(r"(\d{1,2})([-./])(\d{1,2})\2\d{2,4}\b")
_DATE = re.compile(rf"{_YEAR_LAST.pattern}|\d{{4}}[-./]\d\d?[-./]\d|.*[A-Za-z]{{3}}.*\b\d{{4}}\b")
_LATEST_DATE_S = 10**10
SHEET_DAYS = range(36_526, 55_000)  # how a spreadsheet numbers the days of 2000 to 2050
_JULIAN_DAYS = range(2_451_544, 2_470_000)  # the same years, as SQLite and astronomers do
_DAY, _MONTH = r"(?:0[1-9]|[12]\d|3[01])", r"(?:0[1-9]|1[0-2])"
_YEAR, _TIME = r"(?:19[89]\d|20[0-4]\d)", r"(?:(?:[01]\d|2[0-3])(?:[0-5]\d){0,2})?(?:\.\d*)?"
_PACKED_DATE = re.compile(rf"{_YEAR}{_MONTH}{_DAY}{_TIME}")
_OTHER_PACKED_DATE = re.compile(
    rf"(?:{_DAY}|[1-9]){_MONTH}{_YEAR}|(?:{_MONTH}|[1-9]){_DAY}{_YEAR}|[23]\d{_MONTH}{_DAY}"
)


def parse_run_time_s(value: object) -> float:
    """A duration that a run can reach: seconds, units such as `1h30m`, or `01:30:00`."""
    if (seconds := parse_duration_s(value)) > MAX_TIME_S:
        raise ValueError(f"{value!r} is past the limit of 100 years")
    return seconds


def may_be_numbered_date(text: str, has_unit: bool) -> bool:
    """Whether a number may stand for a date, as 20250314 or a spreadsheet's 45730.375 does.

    If it `has_unit` from its heading, only the first of these forms is reason enough to doubt that.
    """
    if _PACKED_DATE.fullmatch(text):
        return True
    if has_unit or not (number := number_or_nan(text)) >= 0:
        return False
    is_day = int(number) in SHEET_DAYS or int(number) in _JULIAN_DAYS
    return is_day or bool(_OTHER_PACKED_DATE.fullmatch(text))


def is_day_first(texts: Iterable[str]) -> bool | None:
    """What a column's dates show of their order, as 13/03/2024 does. None if they do not."""
    found = filter(None, map(_YEAR_LAST.match, texts))
    orders = {
        date[2] == "." or int(date[1]) > 12
        for date in found
        if date[2] == "." or max(int(date[1]), int(date[3])) > 12
    }
    return orders.pop() if len(orders) == 1 else None


def parse_moment_s(value: object, day_first: Callable[[], bool | None] = lambda: None) -> float:
    """A time since the start of a run, or else a date, as seconds since 1970."""
    text = str(value).strip()
    if 0 <= (number := number_or_nan(text)) < EARLIEST_DATE_S:
        return number
    if number >= EARLIEST_DATE_S:
        for per_second in (1, 10**3, 10**6, 10**9):
            if EARLIEST_DATE_S <= number / per_second < _LATEST_DATE_S:
                return number / per_second
    if number >= 0 or len(text) > 100 or not _DATE.match(text):
        return parse_run_time_s(value)
    date = _parse_date(text, day_first)
    seconds = date.replace(tzinfo=date.tzinfo or timezone.utc).timestamp()
    if not EARLIEST_DATE_S <= seconds < _LATEST_DATE_S:
        raise ValueError(f"{text!r} is not a date from 1980 on")
    return seconds


def _parse_date(text: str, ask_order: Callable[[], bool | None]) -> datetime:
    from dateutil import parser

    parts = _YEAR_LAST.match(text)
    day_first = is_day_first([text])
    if parts and day_first is None:
        day_first = ask_order()
    if parts and day_first is None and int(parts[1]) != int(parts[3]):
        raise ValueError(f"{text!r} could begin with its day or its month; write 2024-03-01")
    try:
        if _YEAR_FIRST.fullmatch(text):
            return parser.isoparse(text)
        # A zone's abbreviation tells no offset, and is the same in every row.
        return parser.parse(text, dayfirst=bool(day_first), tzinfos=lambda _, offset: offset or 0)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a date such as 2024-03-01 10:00:00") from None
