"""Undoes what terminals, logs and chat tools do to the lines of a paste."""

from __future__ import annotations

import bisect
import html
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# What chat tools and mail programs make of quotes and spaces.
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\xa0\t", "''\"\"  ", "\u200b\ufeff\r")
_ENTITY = re.compile(r"&(?:[a-z]{2,4}|#x?[0-9a-f]{2,3});")
_MARKDOWN_ESCAPE = re.compile(r"\\([_*])")
_QUOTATION = re.compile(r"^ {0,8}(?:> ?){1,9}", re.MULTILINE)
_JSON_LINE_END = "\r"  # stands for `\n` in a string, which ends a line but is not counted as one
_MAX_PREFIX_LENGTH = 300


class Line(NamedTuple):
    number: int
    text: str
    width: int  # as it was pasted, with its prefix
    has_prefix: bool = False


class Passage:
    """Lines as one text. A line that is `wrapped_at` characters wide runs on into the next."""

    def __init__(self, lines: Sequence[Line], wrapped_at: int | None = None) -> None:
        self._lines = lines
        pieces = [
            line.text + ("" if line.width == wrapped_at and not following.has_prefix else "\n")
            for line, following in itertools.pairwise([*lines, Line(0, "", 0, True)])
        ]
        self.text = "".join(pieces)
        self._ends = list(itertools.accumulate(map(len, pieces)))

    def lines(self, start: int, end: int) -> Sequence[Line]:
        """The lines that hold the text from offset `start` to offset `end`, both included."""
        last = len(self._lines) - 1
        first, final = (min(bisect.bisect(self._ends, at), last) for at in (start, end))
        return self._lines[first : final + 1]


def plain(text: str) -> str:
    """The text without typographic quotes, escapes and marks of quotation. Lines keep numbers."""
    text = _ENTITY.sub(lambda found: html.unescape(found[0]), text).translate(_PLAIN)
    return _QUOTATION.sub("", _MARKDOWN_ESCAPE.sub(r"\1", text)).replace("\\n", _JSON_LINE_END)


def split_lines(text: str, start: int, end: int) -> Iterator[Line]:
    """The lines of `text[start:end]`, where `text` has come from `plain`."""
    before = start - text.rfind("\n", 0, start) - 1
    for number, line in enumerate(text[start:end].split("\n"), text.count("\n", 0, start) + 1):
        for part in line.split(_JSON_LINE_END):
            kept = part.rstrip(" |")  # a log viewer copies table rows, and a terminal pads lines
            yield Line(number, kept + " " * (kept != part), before + len(part))
            before = 0


def without_prefix(lines: Sequence[Line], heading: re.Pattern[str]) -> list[Line]:
    """Removes what a log puts before each line: the text that most headings have before them."""
    headings: dict[str, set[str]] = {}  # by what comes before them, with 0 for each number
    for line in lines:
        for found in heading.finditer(line.text, 0, _MAX_PREFIX_LENGTH):
            shape = re.sub(r"\d+", "0", " ".join(line.text[: found.start()].split()))
            headings.setdefault(shape, set()).add(found[0])
    shape = max(headings, key=lambda each: (len(headings[each]), -len(each)), default="")
    if not shape or 2 * len(headings[shape]) <= max(2, len(set().union(*headings.values()))):
        return list(lines)
    words = (re.escape(word).replace("0", r"\d{1,30}") for word in shape.split())
    # An empty row of a table has lost the bar at the end of its prefix.
    prefix = re.compile(r"\s*" + r"\s+".join(words).replace(r"\s+\|", r"(?:\s+\||\s*$)"))
    return [
        Line(line.number, line.text[before.end() :], line.width, True)
        if (before := prefix.match(line.text))
        else line
        for line in lines
    ]


def wrappable(*phrases: str) -> str:
    """A pattern for any of the phrases, even if a line ends anywhere within it."""
    patterns = (
        r"\s{0,40}".join(r"\n?".join(map(re.escape, word)) for word in phrase.split())
        for phrase in phrases
    )
    return f"(?:{'|'.join(patterns)})"


def squeezed(text: str) -> str:
    """The text without any white space, which is the same however it was wrapped or joined."""
    return "".join(text.split())


def on_one_line(text: str) -> str:
    return " ".join(text.split())
