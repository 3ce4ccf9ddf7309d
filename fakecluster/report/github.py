"""Comments and annotations for GitHub, in which users' text stays text."""

from __future__ import annotations

import html
import os
import re
from collections.abc import Iterable

from fakecluster.errors import Problem
from fakecluster.formats.values import printable

MAX_COMMENT_LENGTH = 60_000  # GitHub refuses a comment of more than 65,536 characters
# An underscore within a word is no emphasis.
_MARKUP = re.compile(r"[\\`*\[\]|~#!$]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARK = re.compile(r"^(\d*)([-+.)])(?= )")
_LINKED = re.compile(r"@|:(?=//)|(?<=\bwww)\.")  # GitHub would notify a user, or make a link


def plain(text: str) -> str:
    """One line that Markdown shows as it is."""
    escaped = _MARKUP.sub(r"\\\g<0>", html.escape(printable(text.strip(), 2000), quote=False))
    return _LINKED.sub(r"\g<0>&#8203;", _LIST_MARK.sub(r"\1\\\2", escaped))


def bullets(texts: Iterable[str], *, bold: bool = False) -> str:
    mark = "**" * bold
    return "\n".join(f"- {mark}{plain(text)}{mark}" for text in texts)


def comment(sections: Iterable[str]) -> str:
    """The sections that are not empty, cut short at the end of a line if GitHub would refuse."""
    text = "\n\n".join(filter(None, sections))
    if len(text) <= MAX_COMMENT_LENGTH:
        return text
    kept = text[:MAX_COMMENT_LENGTH].rpartition("\n")[0]
    lost = text.count("\n", len(kept))
    return (
        f"{kept}\n\n**{lost:,} more lines do not fit in a comment. Run the command to see them.**"
    )


def bad_input(problems: Iterable[Problem]) -> str:
    """The section of a comment on what could not be read. Empty if there is nothing."""
    listed = bullets(map(in_one_line, problems), bold=True)
    return listed and f"### Bad input\n\n{listed}"


def in_one_line(problem: Problem) -> str:
    return str(problem).replace("\n  ", " ")


def annotation(level: str, title: str, problem: Problem) -> str:
    """The workflow command that marks a problem's place. `level` is error, warning or notice."""
    properties: dict[str, object] = {}
    text = " ".join(filter(None, (problem.cause, problem.remedy)))
    if os.path.isfile(problem.source):
        path = os.path.relpath(problem.source, os.environ.get("GITHUB_WORKSPACE") or os.curdir)
        properties = {"file": path, "line": problem.line, "col": problem.column}
    else:  # an option, standard input, or a file of an earlier commit
        text = in_one_line(problem)
    given = ",".join(
        f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in {**properties, "title": title}.items()
        if value
    )
    return f"::{level} {given}::{_escaped(text)}"


def _escaped(text: str) -> str:
    """`printable` writes line ends as escapes, so no text can begin a command of its own."""
    return printable(text, 2000).replace("%", "%25")
