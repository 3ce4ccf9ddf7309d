"""Traffic as CSV: a row for each request, or rates over time as Grafana exports them."""

from __future__ import annotations

import functools
import itertools
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from fakecluster.errors import InputError, Problem
from fakecluster.formats.source import Source
from fakecluster.formats.tables import Row, Table, column_key
from fakecluster.formats.times import (
    is_day_first,
    may_be_numbered_date,
    parse_moment_s,
    parse_run_time_s,
)
from fakecluster.formats.values import printable, quoted
from fakecluster.formats.workloads.job_columns import Column
from fakecluster.formats.workloads.job_table import parse_amount
from fakecluster.formats.workloads.summary_rows import SUMMARY_NAMES
from fakecluster.spec.chance import Rate
from fakecluster.spec.traffic import RequestLog
from fakecluster.spec.units import number_or_nan, parse_duration_s
from fakecluster.spec.workload import EARLIEST_DATE_S

# Headings as `column_key` leaves them. Of two in one table, the earlier here is read.
_TIMES = (
    "timestamp arrivaltime arrival arrivedat arrived receivedat starttime start startedat "
    "createdat datetime time ts at t date"
)
_LATENCIES = (
    "servicetime processingtime processinglatency latency duration responsetime requestduration "
    "requestlatency e2elatency elapsed"
)
_TIME_UNITS = {"": "", "utc": "", "ms": "ms", "millis": "ms", "milliseconds": "ms"} | {
    unit: unit for unit in ("s", "sec", "secs", "seconds", "min", "minutes", "h", "hours")
}
_LOOKS_LIKE_LATENCY = re.compile("latenc|durat|elapsed")
_OF_A_REQUEST = re.compile(r"token|latenc|durat|^(request|req|trace)?id$|^(status|path|method)$")
_A_COUNT = re.compile(r"(num|n|total)?(requests?|reqs?|hits|calls|count)(count|total)?")
_NOUN = r"(?:requests?|reqs?|ops|c|events?)"
_PER = re.compile(
    rf"(?:\b|_){_NOUN}[ _]?(?:/|per)[ _]?(s|sec|second|m|min|minute|h|hour)(?![a-z])"
    r"|(?<![a-z])[rq]p([sm])(?![a-z])"
)
_RATE_HEADING = re.compile(r"(?<![a-z])i?rate(?![a-z])|throughput")
_RATE_CELL = re.compile(r"([-+]?[\d.,' \u00a0\u202f]*\d(?:[eE][-+]?\d+)?)\s*([kKM](?:il)?)?\s*(.*)")
_NO_SAMPLE = ("", "null", "nan", "undefined", "no data", "-")


class Wanted(NamedTuple):
    """What an entry of the workload needs from its file."""

    name: str  # of the deployment, or of the series that was asked for
    is_asked_for: bool
    columns: Sequence[str]  # from which a latency is worked out
    latency: bool  # whether a row's own counts


def read_traffic_table(source: Source, wanted: Wanted, remarks: list[str]) -> Rate | RequestLog:
    table = Table(source.name, source.text, (*wanted.columns, *_TIMES.split()), _is_known)
    if (time := _find(table, _TIMES)) is None:
        remedy = "Name it timestamp. The table needs a row for each request, or a column rps."
        raise InputError(Problem(source.name, "no column has the time.", remedy, table.header_line))
    reader = _Reader(table, time, wanted, remarks)
    rates = [] if wanted.columns else reader.rate_headings()
    return reader.rate(rates) if rates else reader.log()


def _is_known(heading: str) -> bool:
    return any(_unit_after(name, heading) is not None for name in f"{_TIMES} {_LATENCIES}".split())


def _unit_after(name: str, heading: str) -> str | None:
    """The unit in a heading such as `Latency (ms)`. None unless the heading has this name."""
    key = column_key(heading)
    return _TIME_UNITS.get(key[len(name) :].removeprefix("in")) if key.startswith(name) else None


def _find(table: Table, names: str) -> Column | None:
    for name, heading in itertools.product(names.split(), table.headings):
        if (unit := _unit_after(name, heading)) is not None:
            return Column(heading, unit, EARLIEST_DATE_S * (1000 if unit == "ms" else 1))
    return None


def _seconds_in(unit: str) -> float | None:
    """The period of a rate's unit, such as 60 for `req/m`. None if the text has no such unit."""
    match = _PER.search(unit.lower())
    return match and parse_duration_s(f"1{match[1] or match[2]}")


class _Reader:
    def __init__(self, table: Table, time: Column, wanted: Wanted, remarks: list[str]) -> None:
        self._table, self._time, self._wanted, self._remarks = table, time, wanted, remarks
        self._others = [each for each in table.headings if each and each != time.heading]
        self._rows = self._timed_rows()

    def _timed_rows(self) -> list[tuple[float, Row]]:
        """Each row with its time, in order of time."""
        table, time = self._table, self._time
        rows = list(table.rows())
        while rows and self._sums_up(rows[-1]):
            self._remarks.append(f"Line {rows.pop().line} sums up the others, and is left out.")
        texts = [table.text(row, time.heading) for row in rows]
        day_first = functools.cache(lambda: is_day_first(texts))

        def parse(text: str) -> float:
            return parse_moment_s(time.with_unit(text), day_first)

        timed = [(table.parsed(row, time.heading, parse) or 0, row) for row in rows]
        table.check()
        if not timed:
            raise InputError(Problem(table.source, "there are no rows.", "Check the export."))
        timed.sort(key=lambda each: each[0])
        is_dated = [at_s >= EARLIEST_DATE_S for at_s, _ in (timed[0], timed[-1])]
        if is_dated[0] != is_dated[1]:
            cause = "this is a time since the start, but other rows have dates."
            table.complain(timed[0][1], time.heading, cause, "Write them all in one way.")
        elif all(may_be_numbered_date(table.respelled(text), bool(time.unit)) for text in texts):
            cause = f"{quoted(texts[0])} could be a date, or seconds."
            remedy = "Write dates as 2025-03-14 09:00:00, and seconds with their unit."
            table.complain(rows[0], time.heading, cause, remedy)
        elif not is_dated[0] and table.has("date") and column_key(time.heading) != "date":
            cause = "the date and the time of day are in two columns."
            table.complain(rows[0], time.heading, cause, "Join them in one.")
        table.check()
        return timed

    def _sums_up(self, row: Row) -> bool:
        label = next(filter(None, row.cells))
        has_time = any(map(str.isdigit, self._table.text(row, self._time.heading)))
        return not has_time and column_key(label) in SUMMARY_NAMES

    def rate_headings(self) -> list[str]:
        """The columns that have rates. There are none if each row is a request."""
        table, others = self._table, self._others
        has_unit = [h for h in others if any(_seconds_in(x) for x in self._first_cells(h))]
        named = [h for h in others if _seconds_in(h) or _RATE_HEADING.search(h.lower())]
        if has_unit or named:
            return [h for h in others if h in has_unit or h in named or self._is_numeric(h)]
        if any(_OF_A_REQUEST.search(column_key(h)) for h in others) or _find(table, _LATENCIES):
            return []
        for heading in (h for h in others if _A_COUNT.fullmatch(column_key(h))):
            cause = f"{quoted(heading)} could be a rate, or a count."
            remedy = 'Name the column "rps", or "requests per minute".'
            table.complain_of_heading(heading, cause, remedy)
            table.check()
        numeric = list(filter(self._is_numeric, others))
        is_meant = bool(_named(numeric, self._wanted.name)) or self._must_be_a_column()
        gaps_s = [round(b[0] - a[0], 3) for a, b in itertools.pairwise(self._rows)]
        is_export = self._time.heading == "Time" or list(map(column_key, others)) == ["value"]
        if is_export and not numeric and _is_regular(gaps_s):
            remedy = 'If each row is a request, name this column "timestamp".'
            table.complain_of_heading(self._time.heading, "no column has a rate.", remedy)
            table.check()
        is_sampled = _is_regular(gaps_s) or (is_export and min(gaps_s, default=0) >= 1)
        return numeric if is_meant or is_sampled else []

    def _must_be_a_column(self) -> bool:
        return self._wanted.is_asked_for and not self._table.has("deployment")

    def _first_cells(self, heading: str) -> list[str]:
        cells = (self._table.text(row, heading) for _, row in self._rows)
        return list(itertools.islice((x for x in cells if x.lower() not in _NO_SAMPLE), 20))

    def _is_numeric(self, heading: str) -> bool:
        return any(map(_RATE_CELL.fullmatch, self._first_cells(heading)))

    def rate(self, headings: list[str]) -> Rate:
        """Each rate holds until the next row, and the last one for as long as is usual."""
        table, rows, name = self._table, self._own_rows(), self._wanted.name
        must_match = len(headings) > 1 or self._must_be_a_column()
        if len(chosen := _named(headings, name) if must_match else headings) != 1:
            cause = f"it is not clear which column has the rates of {quoted(name)}."
            remedy = f"Choose with `series` in the workload: {printable(', '.join(headings), 300)}."
            raise InputError(Problem(table.source, cause, remedy, table.header_line))
        if table.headings.count(heading := chosen[0]) > 1:
            table.complain_of_heading(heading, "two columns have this name.", "Remove one.")
        parse = functools.partial(self._parse_rate, period_s=_seconds_in(heading) or 1)
        empty = {row.line for _, row in rows if table.text(row, heading).lower() in _NO_SAMPLE}
        steps = [
            (at_s, 0 if row.line in empty else table.parsed(row, heading, parse) or 0)
            for at_s, row in rows
        ]
        for (at_s, _), (later_s, row) in itertools.pairwise(rows):
            if at_s == later_s:
                cause = "another row has the same time."
                remedy = "Keep one row for each time, with its seconds."
                table.complain(row, self._time.heading, cause, remedy)
        if len(rows) < 2:
            cause = "one rate does not say how long it lasts."
            table.complain(rows[0][1], heading, cause, "Write it as a step in the workload.")
        table.check()
        gaps_s = [later[0] - step[0] for step, later in itertools.pairwise(steps)]
        step_s = statistics.median_low(gaps_s)
        if empty:
            self._remarks.append("Where a cell is empty, there is no traffic.")
        if max(gaps_s) > 1.5 * step_s:
            self._remarks.append("Its rows are not evenly spaced: each rate holds until the next.")
        return Rate(tuple(steps), steps[-1][0] + step_s)

    def _parse_rate(self, text: str, period_s: float) -> float:
        """Requests a second, from a cell such as `1.2K req/s`."""
        match = _RATE_CELL.fullmatch(text)
        if not match or (match[3] and not _PER.fullmatch(match[3].lower())):
            raise ValueError(f"{printable(text)!r} is not a rate such as 2.5 or 2.5 req/s")
        factor = {"": 1, "k": 1e3, "m": 1e6}[(match[2] or "")[:1].lower()]
        amount = parse_amount(self._table.respelled(match[1]))
        return amount * factor / (_seconds_in(match[3]) or period_s)

    def log(self) -> RequestLog:
        table, wanted = self._table, self._wanted
        table.require(*wanted.columns, *["deployment"] * wanted.is_asked_for)
        rows = self._own_rows()
        times_s = tuple(at_s for at_s, _ in rows)
        is_dated = times_s[0] >= EARLIEST_DATE_S
        if is_dated and len(set(times_s)) < len(rows) and not any(s % 60 for s in times_s):
            cause = "the times have no seconds, so a minute's requests would all come at once."
            table.complain(rows[0][1], self._time.heading, cause, "Export them with their seconds.")
        amounts = {
            column: tuple(table.parsed(row, column, parse_amount) or 0 for _, row in rows)
            for column in wanted.columns
        }
        latencies_s = self._latencies_s([row for _, row in rows]) if wanted.latency else ()
        table.check()
        return RequestLog(times_s, times_s[-1], latencies_s, amounts)

    def _latencies_s(self, rows: list[Row]) -> tuple[float | None, ...]:
        table = self._table
        if (column := _find(table, _LATENCIES)) is None:
            for heading in (h for h in self._others if _LOOKS_LIKE_LATENCY.search(h.lower())):
                self._remarks.append(f"{quoted(heading)} is not read; latency_s would be.")
            return ()

        def parse(text: str) -> float:
            return parse_run_time_s(text + column.unit if number_or_nan(text) >= 0 else text)

        heading, unit = column.heading, "" if column.unit else ", where a bare number is seconds"
        self._remarks.append(f"A request's latency is its {quoted(heading)}{unit}.")
        return tuple(
            table.parsed(row, heading, parse) if table.text(row, heading) else None for row in rows
        )

    def _own_rows(self) -> list[tuple[float, Row]]:
        """The rows of one deployment, if a column tells several apart."""
        table, name = self._table, self._wanted.name
        names = {table.text(row, "deployment") for _, row in self._rows}
        if len(names) == 1 and not (self._wanted.is_asked_for and table.has("deployment")):
            return self._rows
        if name not in names:
            listed = printable(", ".join(sorted(names)), 300)
            remedy = f"Choose with `series` in the workload: {listed}."
            raise InputError(Problem(table.source, f"no row is of {quoted(name)}.", remedy))
        return [each for each in self._rows if table.text(each[1], "deployment") == name]


def _is_regular(gaps_s: list[float]) -> bool:
    """Whether most rows follow at one interval of a second or more, as samples do."""
    usual_s = statistics.mode(gaps_s or [0])
    return usual_s >= 1 and gaps_s.count(usual_s) > 0.8 * len(gaps_s)


def _named(headings: list[str], name: str) -> list[str]:
    """The headings that are this name, or else those that have it as a word."""
    word = re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])")
    same = [heading for heading in headings if column_key(heading) == column_key(name)]
    return same or list(filter(word.search, headings))
