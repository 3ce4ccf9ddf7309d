"""Every exception that fakecluster raises on purpose."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar


class FakeClusterError(Exception):
    """The base of all our exceptions."""

    release_note: ClassVar[str] = ""  # ends each refusal, if the installed Ray is an untested one


class UntestedRayWarning(UserWarning):
    """The installed Ray is newer than those that we test, or its autoscaler has been edited."""


class NotSimulated(FakeClusterError, NotImplementedError):
    """The program used a part of Ray that the simulation refuses to imitate.

    It is no AttributeError, because Ray's own code swallows those. Loops such as Ray's
    `wait_for_condition` swallow anything, so an open simulation also keeps a note of each.
    """

    observers: ClassVar[list[Callable[[Exception], None]]] = []

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        for observer in self.observers:
            observer(self)

    def __str__(self) -> str:
        return super().__str__().removesuffix(self.release_note) + self.release_note


class NotOnRealRay(FakeClusterError):
    """The real backend cannot do what was asked. Under pytest, the test is skipped."""


class Deadlock(FakeClusterError):
    """The program waits for something that can never happen."""


class WaitTimeout(FakeClusterError, TimeoutError):
    """A condition did not come true in the time allowed."""


class AutoscalerError(FakeClusterError):
    """Ray's autoscaler met an exception, logged it and carried on."""

    summary = ""  # the exception's type and text
    place = ("", "")  # the file and the function in which it was raised


class InvariantViolation(FakeClusterError, AssertionError):
    """A rule that must always hold was broken, by Ray or by the simulator."""

    rule = ""
    at_fault = ""  # "ray" or "simulator"
    cause = ""  # of a liveness rule: the code that explain() gives
    others: tuple[InvariantViolation, ...] = ()  # what the same check of liveness found besides


class UnknownName(FakeClusterError, LookupError, ValueError):
    """No pool, node or metric has the name given."""


@dataclass(frozen=True)
class Problem:
    """One fault in the input. `source` is a file name or a command-line option."""

    source: str
    cause: str
    remedy: str = ""
    line: int | None = None
    column: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.source, self.line, self.column) if part)
        return f"{place}: {self.cause}" + (f"\n  {self.remedy}" if self.remedy else "")


class InputError(FakeClusterError, ValueError):
    """Bad input, with all its problems. The command line prints them and exits with 2."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a misspelling of, if any."""
    by_lower_case = {candidate.lower(): candidate for candidate in sorted(known)}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def unknown_name(what: str, name: str, known: Iterable[str]) -> UnknownName:
    """An error that suggests the nearest spelling and lists the choices."""
    choices = sorted(set(known))
    guess = nearest(name, choices)
    hint = f' Did you mean "{guess}"?' if guess else ""
    listed = ", ".join(choices[:40]) + (", ..." if len(choices) > 40 else "")
    return UnknownName(f'There is no {what} "{name}".{hint} Known: {listed or "none"}.')
