"""A spreadsheet's rows of totals and averages, which are no jobs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator

from fakecluster.formats.tables import Row, Table, column_key
from fakecluster.formats.values import quoted

_SUMS = (
    "total totals grandtotal subtotal sum summe gesamt gesamtsumme gesamtergebnis zwischensumme "
    "ergebnis totale totaal somme suma soma summa razem totalgénéral итого всего "
    "合计 总计 合計 합계"
)
_MIDDLES = (
    "average avg mean median min minimum max maximum mittelwert durchschnitt moyenne promedio "
    "media média gemiddelde среднее 平均 平均值 평균"
)
_OTHERS = "count anzahl std stdev stddev"
SUMMARY_NAMES = frozenset(f"{_SUMS} {_MIDDLES} {_OTHERS}".split())


def job_rows(
    table: Table, name: str, number: str, parse: Callable[[str], float], notes: list[str]
) -> Iterator[Row]:
    """Yields all rows but summaries. A row named `total` is a job unless its `number` adds up."""
    earlier: list[Row] = []
    tally, left_out = _Tally(), []
    for row in table.rows():
        key = column_key(table.text(row, name))
        if key in SUMMARY_NAMES or not key:
            for each in earlier:
                tally.add(_number(table, each, number, parse) or 0)
            earlier.clear()
            if tally.is_summed_up_by(key, _number(table, row, number, parse)):
                left_out.append(f"{quoted(table.text(row, name))} on line {row.line}")
                continue
            if key and tally.count and not any("is run as a job" in note for note in notes):
                notes.append(
                    f"{quoted(table.text(row, name))} on line {row.line} is run as a job, since "
                    "it does not sum up the rows above."
                )
        earlier.append(row)
        yield row
    if left_out:
        more = f" and {len(left_out) - 3:,} more" * (len(left_out) > 3)
        notes.append(f"Left out, as rows that sum up others: {', '.join(left_out[:3])}{more}.")


def _number(table: Table, row: Row, column: str, parse: Callable[[str], float]) -> float | None:
    with contextlib.suppress(ValueError):
        return parse(table.respelled(table.text(row, column)) or "?")
    return None


class _Tally:
    def __init__(self) -> None:
        self.count = 0
        self._total = self._subtotal = 0.0
        self._least, self._most = math.inf, -math.inf

    def add(self, number: float) -> None:
        self.count += 1
        self._total, self._subtotal = self._total + number, self._subtotal + number
        self._least, self._most = min(self._least, number), max(self._most, number)

    def is_summed_up_by(self, key: str, number: float | None) -> bool:
        """Whether a row with this name and number sums up the rows so far, within rounding."""
        if self.count < 2 or number is None:
            return bool(key and self.count) and number is None
        if key in _MIDDLES.split():
            return self._least - 1 <= number <= self._most + 1
        if key in _OTHERS.split():
            return number == self.count or (key.startswith("std") and number <= self._most)
        sums = (self._total, self._subtotal)
        if is_sum := any(math.isclose(number, x, rel_tol=0.005, abs_tol=1) for x in sums):
            self._subtotal = 0
        return is_sum
