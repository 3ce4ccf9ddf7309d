"""CSV as people save it: any usual delimiter, title rows, letter case and blank rows."""

from __future__ import annotations

import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TypeVar

from fakecluster.errors import InputError, Problem, nearest

MAX_TITLE_LINES = 50
MAX_PROBLEMS = 50
_DELIMITERS = ",;\t|"
_SPACES = "[ '\u00a0\u202f]"
_GROUPED = {mark: rf"[+-]?[1-9]\d{{0,2}}(?:{re.escape(mark)}\d{{3}})+" for mark in ".,"}
_WITH_UNIT = re.compile(r"([\d.,]{1,40})( ?(?i:[kmgtp]i?b?|b|ms|s|sec|min|h|d))")
_AFTER_THE_END = "\x01"  # no text has it

T = TypeVar("T")


def column_key(name: str) -> str:
    """What is left of a heading without case and punctuation: `Submit (s)` is `submit_s`."""
    return re.sub(r"[\W_]+", "", name.casefold())


@dataclass(frozen=True, slots=True)
class Row:
    """The cells of one record, which starts on `line`."""

    line: int
    cells: list[str]


class Table:
    """The rows under a header. Problems with cells pile up until `check` raises them together.

    A problem's column counts cells, as a spreadsheet does.
    """

    def __init__(
        self,
        source: str,
        text: str,
        known: Collection[str],
        also_known: Callable[[str], object] = lambda heading: False,
    ) -> None:
        """The header is the first of the top lines that has the most known column names."""
        self.source = source
        self.problems: list[Problem] = []
        self._text = text.lstrip("\ufeff")
        self._delimiter, header = _find_header(self._text, known, also_known)
        self.header_line = header.line
        self.headings = header.cells
        keys = [column_key(heading) for heading in header.cells]
        self._keys = keys
        self._index_of: dict[str, int | None] = {}
        for name in known:
            if keys.count(column_key(name)) > 1:
                self._add(f'two columns are named "{name}".', "Remove one.", header.line)

    def has(self, column: str) -> bool:
        return self._index(column) is not None

    def count(self, character: str) -> int:
        """How often it occurs in the whole text: a bound that costs no parsing."""
        return self._text.count(character)

    def require(self, *columns: str) -> None:
        """Raise unless the header has all these columns."""
        for column in columns:
            if not self.has(column):
                guess = nearest(column, self.headings)
                needed = f"The table needs the columns {', '.join(columns)}."
                remedy = f'Is it "{guess}"? {needed}' if guess else needed
                self._add(f'there is no column "{column}".', remedy, self.header_line)
        self.check()

    def rows(self) -> Iterator[Row]:
        """Each row of data. Blank rows, comments and repeats of the header are left out."""
        width = max((i + 1 for i, heading in enumerate(self.headings) if heading), default=0)
        unended_line = self._text.count("\n") + 1  # empty, if the last row is whole
        for row in _records(self._text, self._delimiter, self.header_line, self._add):
            cells = row.cells
            is_comment = cells and cells[0].startswith(("#", "```")) and not any(cells[1:])
            if not any(cells) or is_comment or cells == self.headings:
                continue
            if any(cells[width:]):
                self._add(
                    f"this row has {len(cells)} cells, but the header has {width}.",
                    f"Put quotes around a value that holds {self._delimiter!r}.",
                    row.line,
                )
            elif len(cells) < width and row.line == unended_line:
                cause = f"the file ends after {len(cells)} of this row's {width} cells."
                self._add(cause, "If it is not cut short, add the empty cells.", row.line)
            else:
                if len(cells) < width:  # this file leaves out empty cells, so its last row may too
                    unended_line = 0
                yield row

    def text(self, row: Row, column: str) -> str:
        """The cell without surrounding spaces; empty if the row or the table lacks it."""
        index = self._index(column)
        return row.cells[index] if index is not None and index < len(row.cells) else ""

    def parsed(
        self, row: Row, column: str, parse: Callable[[str], T], default: T | None = None
    ) -> T | None:
        """The cell through `parse`, which gets numbers in Python's spelling.

        A ValueError from `parse` is noted as a problem, and gives None.
        """
        text = self.text(row, column)
        if not text:
            if default is None:
                cut_short = (self._index(column) or 0) >= len(row.cells)
                remedy = "The row ends early: is the file cut short?" if cut_short else ""
                self.complain(row, column, f"{column} is empty.", remedy or "Give it a value.")
            return default
        try:
            return parse(text if text.isdigit() else self.respelled(text))
        except ValueError as error:
            self.complain(row, column, f"{column}: {error}.", "Correct the cell.")
            return None

    def complain(self, row: Row, column: str, cause: str, remedy: str = "") -> None:
        """Note a problem with one cell."""
        index = self._index(column)
        self._add(cause, remedy, row.line, None if index is None else index + 1)

    def complain_of_heading(self, heading: str, cause: str, remedy: str) -> None:
        self._add(cause, remedy, self.header_line, self.headings.index(heading) + 1)

    def check(self) -> None:
        """Raise the problems noted so far, if there are any."""
        if self.problems:
            raise InputError(*self.problems)

    def _add(self, cause: str, remedy: str, line: int, column: int | None = None) -> None:
        if (problem := Problem(self.source, cause, remedy, line, column)) not in self.problems:
            self.problems.append(problem)
        if len(self.problems) >= MAX_PROBLEMS:
            raise InputError(*self.problems, Problem(self.source, "there may be more problems."))

    def _index(self, column: str) -> int | None:
        if column not in self._index_of:
            key = column_key(column)
            self._index_of[column] = self._keys.index(key) if key and key in self._keys else None
        return self._index_of[column]

    def respelled(self, text: str) -> str:
        """Drop digit grouping, and turn a decimal comma into a point."""
        text, unit = _split_unit(re.sub(rf"(?<=\d){_SPACES}(?=\d{{3}}(?!\d))", "", text))
        mark = _decimal_mark(text)
        if mark is None and re.fullmatch(r"[+-]?\d+[.,]\d{3}", text):
            mark = self._usual_decimal_mark
            # Where commas part the cells, the point is the decimal mark.
            if mark is None and ("," in text or self._delimiter in ";\t"):
                whole, fraction = text[:-4], text[-3:]
                small = f"{whole}.{fraction}".rstrip("0").rstrip(".")
                raise ValueError(f"{text + unit!r} could be {whole}{fraction} or {small}")
        if mark == ",":
            return text.replace(".", "").replace(",", ".") + unit
        return (text.replace(",", "") if mark == "." else text) + unit

    @functools.cached_property
    def _usual_decimal_mark(self) -> str | None:
        """The mark that the table's unambiguous numbers agree on."""
        rows = _records(self._text, self._delimiter, self.header_line, lambda *_: None)
        cells = (cell for row in rows for cell in row.cells if not cell.isdigit())
        marks = {_decimal_mark(_split_unit(cell)[0]) for cell in cells}
        marks.discard(None)
        return marks.pop() if len(marks) == 1 else None


def _split_unit(text: str) -> tuple[str, str]:
    match = _WITH_UNIT.fullmatch(text)
    return (match[1], match[2]) if match else (text, "")


def _decimal_mark(text: str) -> str | None:
    """The decimal mark that this spelling of a number implies; None for `1,234` or a word."""
    for mark, other in (".,", ",."):
        if re.fullmatch(_GROUPED[mark], text):
            return other if text.count(mark) > 1 else None
        fraction = rf"{re.escape(mark)}\d+(?:[eE][+-]?\d+)?"
        if re.fullmatch(rf"(?:{_GROUPED[other]}|[+-]?\d*){fraction}", text):
            return mark
    return None


def _find_header(
    text: str, known: Collection[str], also_known: Callable[[str], object]
) -> tuple[str, Row]:
    keys = set(map(column_key, known))
    best = (0, 0), _DELIMITERS[0], Row(1, [])
    lines = itertools.islice(io.StringIO(text, newline=None), MAX_TITLE_LINES + 1)
    for (number, line), delimiter in itertools.product(enumerate(lines, start=1), _DELIMITERS):
        for row in _records(line, delimiter, 0, lambda *_: None):
            named = {cell for cell in row.cells if column_key(cell) in keys or also_known(cell)}
            score = len(set(map(column_key, named))), sum(map(bool, row.cells))
            if score[0] > best[0][0] or (not best[0][0] and score > best[0]):
                best = score, delimiter, Row(number, row.cells)
    return best[1], best[2]


def _records(
    text: str, delimiter: str, after_line: int, complain: Callable[[str, str, int], None]
) -> Iterator[Row]:
    lines = itertools.islice(io.StringIO(text, newline=None), after_line, None)
    reader = csv.reader(
        itertools.chain(lines, [_AFTER_THE_END]), delimiter=delimiter, skipinitialspace=True
    )
    line, remedy = after_line + 1, "Close the quote, or write it twice inside quotes."
    try:
        for cells in reader:
            last_line = after_line + reader.line_num
            if cells == [_AFTER_THE_END]:
                return
            if last_line > line and _has_swallowed_rows(cells, delimiter):
                complain("a quote on this line is never closed.", remedy, line)
            else:
                yield Row(line, [cell.strip() for cell in cells])
            line = last_line + 1
    except csv.Error as error:
        complain(f"this is not CSV: {error}.", "Look for a quote that is never closed.", line)


def _has_swallowed_rows(cells: list[str], delimiter: str) -> bool:
    """A cell may have several lines, but not ones with a row's worth of delimiters."""
    later = (line for cell in cells for line in cell.split("\n")[1:])
    least = max(len(cells) - 1, 1)
    return cells[-1].endswith(_AFTER_THE_END) or any(x.count(delimiter) >= least for x in later)
