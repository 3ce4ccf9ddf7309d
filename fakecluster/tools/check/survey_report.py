"""What `fakecluster check` says of many files together, and what it writes for GitHub."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from fakecluster.errors import Problem
from fakecluster.report import github
from fakecluster.tools.check.checking import Checked
from fakecluster.tools.check.findings import FINDING, NOTE, Remark


def problems_of(results: Iterable[Checked]) -> list[Problem]:
    return list(dict.fromkeys(problem for checked in results for problem in checked.problems))


def summary(results: Sequence[Checked], unchecked: Sequence[Problem]) -> str:
    """One line of counts."""
    read = [checked for checked in results if not checked.problems]
    findings = len(_remarks(read, FINDING))
    counts = [
        f"{len(read):,} cluster{'s' * (len(read) != 1)} checked",
        f"{findings or 'no'} finding{'s' * (findings != 1)}",
        f"{len(results) - len(read):,} with bad input" * (len(results) > len(read)),
        f"{len(unchecked):,} not checked" * bool(unchecked),
    ]
    return ", ".join(filter(None, counts))


def as_markdown(results: Sequence[Checked], unchecked: Sequence[Problem]) -> str:
    findings = (_with_code(each) for each in _remarks(results, FINDING))
    notes = [github.in_one_line(each.problem) for each in _remarks(results, NOTE)]
    return github.comment(
        (
            f"### {summary(results, unchecked)}",
            github.bullets(map(github.in_one_line, findings), bold=True),
            github.bullets(map(github.in_one_line, unchecked)),
            github.bad_input(problems_of(results)),
            f"#### Notes\n\n{github.bullets(notes)}" if notes else "",
        )
    )


def as_annotations(results: Sequence[Checked], unchecked: Sequence[Problem]) -> Iterator[str]:
    """Notes get none, since GitHub shows only ten annotations of a level for each step."""
    for problem in problems_of(results):
        yield github.annotation("error", "bad input", problem)
    for remark in _remarks(results, FINDING):
        yield github.annotation("error", remark.code, remark.problem)
    for problem in unchecked:
        yield github.annotation("warning", "not checked", problem)


def _remarks(results: Iterable[Checked], level: str) -> list[Remark]:
    return [remark for checked in results for remark in checked.of_level(level)]


def _with_code(remark: Remark) -> Problem:
    return dataclasses.replace(remark.problem, cause=f"[{remark.code}] {remark.problem.cause}")
