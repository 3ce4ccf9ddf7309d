"""Values that know where in a file they stand, and a checker that collects what is wrong."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from decimal import Decimal
from typing import Any, TypeVar

from fakecluster.errors import InputError, Problem, nearest
from fakecluster.spec.text import escaped
from fakecluster.spec.units import number_or_nan

MAX_PROBLEMS = 100
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
T = TypeVar("T")
Default = TypeVar("Default")


class Value:
    """A piece of a document.

    `data` is a dict of Values by text key, a list of Values, or a scalar; `raw` is a scalar as
    it was written. `value["a"]["b"]` never fails: what is not there is an `absent` Value, placed
    at the mapping that lacks it.
    """

    __slots__ = ("column", "data", "key", "key_place", "line", "parent", "raw", "source")

    def __init__(
        self, data: Any, raw: str, source: str, line: int | None = None, column: int | None = None
    ) -> None:
        self.data, self.raw, self.source, self.line, self.column = data, raw, source, line, column
        self.parent: Value | None = None
        self.key: str | int = ""
        self.key_place: tuple[int, int] | None = None

    def __repr__(self) -> str:
        return f"<{self.path} = {self.shown} at {self.source}:{self.line}:{self.column}>"

    def __getitem__(self, key: str) -> Value:
        found: Value | None = self.data.get(key) if type(self.data) is dict else None
        if found is None:
            found = Value(None, "", self.source, *(self.key_place or (self.line, self.column)))
            found.parent, found.key = self, key
        return found

    def __contains__(self, key: str) -> bool:
        return type(self.data) is dict and key in self.data

    def __iter__(self) -> Iterator[Value]:
        """The items of a list, or the values of a mapping."""
        if type(self.data) is dict:
            return iter(self.data.values())
        return iter(self.data if type(self.data) is list else ())

    @property
    def absent(self) -> bool:
        """Whether the value is left out, empty or null."""
        return self.data is None

    @property
    def path(self) -> str:
        """The way here from the top, such as `jobs[3].cpus`."""
        steps, value = [], self
        while value.parent is not None:
            steps.append(f"[{value.key}]" if isinstance(value.key, int) else f".{value.key}")
            value = value.parent
        return printable("".join(reversed(steps)).removeprefix("."), 200) or "the document"

    @property
    def shown(self) -> str:
        """A few words for a message, safe to print."""
        if isinstance(self.data, dict | list):
            return "a mapping" if isinstance(self.data, dict) else "a list"
        if self.data is None:
            return "empty"
        return quoted(self.data) if isinstance(self.data, str) else printable(self.raw)

    def plain(self) -> Any:
        """The same data as ordinary dicts, lists and scalars."""
        if type(self.data) is dict:
            return {key: value.plain() for key, value in self.data.items()}
        if type(self.data) is list:
            return [value.plain() for value in self.data]
        return self.data

    def problem(self, cause: str, remedy: str = "") -> Problem:
        """A problem at this value."""
        return Problem(self.source, cause, remedy, self.line, self.column)

    def key_problem(self, cause: str, remedy: str = "") -> Problem:
        """A problem at the key that this value stands under."""
        return Problem(self.source, cause, remedy, *(self.key_place or (self.line, self.column)))


def printable(text: str, max_length: int = 80) -> str:
    """A user's text cut short, with what a terminal would obey or hide written as escapes."""
    return escaped(text if len(text) <= max_length else text[:max_length] + "...")


def quoted(text: str) -> str:
    """A user's text in quotes, for a message."""
    return f'"{printable(text)}"'


class Checker:
    """Reads Values as the types wanted, and collects problems to raise together.

    Each reading gives `default` for an absent value, and also for a wrong one after noting the
    problem, so that reading goes on. End with `finish()`.
    """

    def __init__(self) -> None:
        self.problems: list[Problem] = []

    def add(self, problem: Problem) -> None:
        """Note a problem. Past MAX_PROBLEMS, stop reading and raise."""
        if problem not in self.problems:  # an anchor's fault shows at each of its uses
            self.problems.append(problem)
        if len(self.problems) >= MAX_PROBLEMS:
            more = Problem(problem.source, f"stopped after {MAX_PROBLEMS} problems.")
            raise InputError(*self._in_file_order(), more)

    def reject(self, value: Value, wanted: str) -> None:
        """Note that `value` is not what is `wanted`, such as "a number"."""
        self.add(value.problem(f"{value.path} is {value.shown}.", f"Write {wanted}."))

    def finish(self) -> None:
        """Raise all the problems noted, if there are any."""
        if self.problems:
            raise InputError(*self._in_file_order())

    def _in_file_order(self) -> list[Problem]:
        return sorted(self.problems, key=lambda problem: (problem.line or 0, problem.column or 0))

    def required(self, value: Value, remedy: str = "Add it.") -> Value:
        """The value itself, noting a problem if it is absent."""
        if value.data is None:
            self.add(value.problem(f"{value.path} is missing.", remedy))
        return value

    def mapping(self, value: Value, known: Collection[str] | None = None) -> dict[str, Value]:
        """A mapping's entries. With `known`, any other key is a problem, with a suggestion."""
        if type(value.data) is not dict:
            if value.data is not None:
                self.reject(value, "a mapping of keys to values")
            return {}
        if known is not None:
            for key, entry in value.data.items():
                if key not in known:
                    self.add(unknown_key(key, entry, known))
        return value.data

    def items(self, value: Value) -> list[Value]:
        """A list's items."""
        if type(value.data) is list:
            return value.data
        if value.data is not None:
            self.reject(value, "a list")
        return []

    def text(self, value: Value, default: Default) -> str | Default:
        """Any scalar as it was written, so that `007` and `no` stay names."""
        if isinstance(value.data, dict | list):
            self.reject(value, "plain text")
            return default
        return default if value.data is None else value.raw

    def number(self, value: Value, default: Default, minimum: float = 0) -> float | Default:
        """A finite number of at least `minimum`, quoted or not."""
        if value.data is None:
            return default
        number = _as_number(value.data)
        if number is not None and number >= minimum:
            return number
        self.reject(value, "a number" + (f" of {minimum:g} or more" if minimum > -math.inf else ""))
        return default

    def count(self, value: Value, default: Default, minimum: int = 0) -> int | Default:
        """A whole number of at least `minimum`, quoted or not."""
        if value.data is None:
            return default
        number = _as_number(value.data)
        if number is not None and number >= minimum and number % 1 == 0:
            return int(number)
        self.reject(value, f"a whole number of {minimum} or more")
        return default

    def flag(self, value: Value, default: Default) -> bool | Default:
        """True or false, quoted or not."""
        if value.data is None:
            return default
        flag = _FLAGS.get(value.raw.strip().lower())
        if flag is None:
            self.reject(value, "true or false")
            return default
        return flag

    def parsed(
        self, value: Value, parse: Callable[[Any], T], wanted: str, default: Default
    ) -> T | Default:
        """`parse` of a scalar, such as `parse_duration_s`. A ValueError asks for `wanted`."""
        if value.data is None:
            return default
        if not isinstance(value.data, dict | list):
            try:
                return parse(value.data)
            except ValueError:
                pass
        self.reject(value, wanted)
        return default


def unknown_key(key: str, entry: Value, known: Collection[str]) -> Problem:
    """A problem that suggests the nearest known key, or else lists them."""
    guess = nearest(key[:100], known)
    remedy = f'Did you mean "{guess}"?' if guess else f"Known keys: {', '.join(known)}."
    where = f" in {entry.parent.path}" if entry.parent and entry.parent.parent else ""
    return entry.key_problem(f"unknown key {quoted(key)}{where}.", remedy)


def _as_number(data: object) -> float | None:
    """What was written as a whole number stays one."""
    if not abs(number := number_or_nan(data)) < 1e300:
        return None
    return (
        int(Decimal(str(data)))
        if isinstance(data, int) or str(data).strip().isdecimal()
        else number
    )
