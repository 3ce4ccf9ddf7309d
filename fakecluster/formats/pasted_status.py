"""`ray status`, of any release, from text as people paste it."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Sequence

from fakecluster.errors import InputError, Problem
from fakecluster.formats.pasted_evidence import read_autoscaler_error, read_pods, without_cuts
from fakecluster.formats.pasted_sections import (
    HEADING,
    RESOURCES_HEADING,
    PastLimit,
    SectionReader,
    Unreadable,
)
from fakecluster.formats.pasted_text import (
    Line,
    Passage,
    plain,
    split_lines,
    squeezed,
    without_prefix,
    wrappable,
)
from fakecluster.formats.source import Source, read_source
from fakecluster.record.pasted import PastedStatus

MAX_BYTES = 16 * 2**20
_MAX_LINES = 500_000  # of one status and what follows it; the most nodes need about half

# A status has these in this order, so the next status begins where the order is broken.
_LANDMARK = re.compile(
    rf"({wrappable('Autoscaler status', 'Cluster status')}\n?:?\s{{0,40}}\d)"
    rf"|({wrappable('Node status')}(?=[\s*]{{0,40}}-|[ *|]{{0,40}}[\n\r]))|({RESOURCES_HEADING})"
)
_DEMANDS = re.compile(rf"{wrappable('Demands:')}[^{{(]{{0,400}}[{{(]|\+\s{{1,40}}pending\s")
# A line that another logger has written amid those of the status.
_LOG_LINE = re.compile(
    r"\d\d:\d\d:\d\d,\d{3}[ -]{1,9}[A-Z]{4,8} (?:- |\w+\.py:\d+ -- ?)(?:$|[A-Z])"
)
_AS_PRINTED = "Paste it as Ray printed it, or save it with `ray status -v > paste.txt`."


def read_pasted_status(path: str | os.PathLike[str]) -> PastedStatus:
    return parse_pasted_status(read_source(path, MAX_BYTES, from_terminal=True))


def parse_pasted_status(source: Source) -> PastedStatus:
    """The status in a paste, with what the rest says of pods and of the autoscaler's errors.

    Of several statuses, as in the autoscaler's log, it is the last whole one.
    """
    text = plain(source.text)
    blocks = _blocks(text)
    whole = [block for block in blocks if _DEMANDS.search(text, *block)]
    titled = [block for block in whole if HEADING.search(text, *block)]
    start, end = (titled or whole or blocks)[-1]
    if text.count("\n", start, end) + text.count("\r", start, end) > _MAX_LINES:
        cause = f"the status and what follows it have more lines than the limit of {_MAX_LINES:,}."
        raise InputError(Problem(source.name, cause, _AS_PRINTED))
    lines = _lines(text, start, end)
    status = _read_status(source.name, lines)
    if len(titled) > 1:
        which = f"the last, from line {lines[0].number:,}"
        status.notes.append(f"The paste has {len(titled):,} statuses; this is about {which}.")

    text = without_cuts(text.replace("\r", "\n"))
    status.pods = read_pods(text)
    if error := read_autoscaler_error(text):
        # People put a traceback before the status too, but only a log has more statuses after it.
        later = text[error.offset :]
        if sum(bool(_DEMANDS.search(later, *block)) for block in _blocks(later)) > 1:
            status.notes.append(f"The autoscaler has gone on after an earlier {error.text}")
        else:
            status.error, status.has_exited = error.text, error.has_exited

    if not (status.alive or status.usage.total or "demands" in status.sections or status.error):
        remedy = "Paste what `ray status -v` prints, from its line of ======== on."
        raise InputError(Problem(source.name, "there is no status in this text.", remedy))
    if "demands" not in status.sections and not (status.error or status.pods):
        cause = "the status ends before the demands, so it does not show what is pending."
        raise InputError(Problem(source.name, cause, "Paste all that `ray status -v` prints."))
    return status


def _blocks(text: str) -> list[tuple[int, int]]:
    """The offsets of each status with the talk after it. The first is what comes before any."""
    starts, reached = [0], _LANDMARK.groups
    for found in _LANDMARK.finditer(text):
        rank = found.lastindex or 0
        # The first "Resources" may belong to lists of nodes that have lost their own heading.
        if rank <= reached and (len(starts) > 1 or rank < _LANDMARK.groups):
            starts.append(found.start())
        elif len(starts) == 1:
            starts.append(0)
        reached = rank
    return list(zip(starts, [*starts[1:], len(text)], strict=True))


def _lines(text: str, start: int, end: int) -> list[Line]:
    lines = without_prefix(list(split_lines(text, start, end)), HEADING)
    return [
        line._replace(text="", width=0)
        if _LOG_LINE.search(line.text) and "{" not in line.text and not HEADING.search(line.text)
        else line
        for line in lines
    ]


@dataclasses.dataclass
class _Reading:
    """One attempt at a status, which has either the status or the problem."""

    status: PastedStatus | None
    problem: Problem | None
    width: int  # of the widest line that was reached
    broken: list[Line]  # the lines that end within a heading or an entry


def _read_status(name: str, lines: Sequence[Line]) -> PastedStatus:
    """Reads the lines as they are, and if need be, as lines that a terminal has cut.

    A line that was wrapped between words ends in place of a space. One that a terminal has cut
    ends in place of nothing. Where the two readings differ, neither is taken.
    """
    spaced = _attempt(name, lines, None)
    if spaced.status and not spaced.broken:
        return spaced.status
    cut = _attempt(name, lines, spaced.width)
    if spaced.status is None:
        if cut.status is None:
            raise InputError(*filter(None, [spaced.problem]))
        return cut.status
    # The space at the end of a cut line may have been trimmed.
    if cut.status is None or any(line.width < spaced.width - 1 for line in spaced.broken):
        return spaced.status
    if _without_spaces_in_reasons(cut.status) != _without_spaces_in_reasons(spaced.status):
        cause = "the lines of this status are wrapped, and can be joined in two ways."
        raise InputError(Problem(name, cause, _AS_PRINTED, spaced.broken[0].number, 1))
    return cut.status


def _attempt(name: str, lines: Sequence[Line], wrapped_at: int | None) -> _Reading:
    passage = Passage(lines, wrapped_at)
    reader = SectionReader(passage.text)
    status, problem, reached = None, None, 0
    try:
        status = reader.read()
    except Unreadable as error:
        reached = error.offset
        number = passage.lines(reached, reached)[0].number
        problem = Problem(name, f"{error.cause}.", _AS_PRINTED, number, 1)
        if isinstance(error, PastLimit):
            raise InputError(problem) from None
    offsets = [at for span in reader.spans for at in span] + ([reached] if problem else [])
    read = passage.lines(min(offsets, default=0), max(offsets, default=0))
    broken = [
        line
        for start, end in reader.spans
        if not HEADING.search(passage.text, start + 1, end)  # a node's heading has several lines
        for line in passage.lines(start, end - 1)[:-1]
    ]
    return _Reading(status, problem, max(line.width for line in read), broken)


def _without_spaces_in_reasons(status: PastedStatus) -> PastedStatus:
    failures = {
        pool: dataclasses.replace(failure, reason=squeezed(failure.reason))
        for pool, failure in status.failed_launches.items()
    }
    return dataclasses.replace(status, failed_launches=failures)
