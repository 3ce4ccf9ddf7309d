"""The parts that the commands' options are made of."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from fakecluster.errors import InputError
from fakecluster.spec.units import parse_duration_s

Command = Callable[..., Any]
Option = Callable[[Command], Command]


class Parsed(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """An option's text as `parse` reads it. Its ValueError is the message."""

    def __init__(self, parse: Callable[[str], object], name: str = "text") -> None:
        self.name, self._parse = name, parse

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except InputError as error:
            self.fail(" ".join(f"{p.cause} {p.remedy}" for p in error.problems), param, ctx)
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


DURATION = Parsed(parse_duration_s, "TIME")


def split_pair(text: str, option: click.Parameter) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise click.BadParameter(f"write {option.metavar}, not {text!r}.")
    return name.strip(), value


def parse_pairs(
    _: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    return dict(split_pair(text, option) for text in given)


def bundled(
    command: Command,
    options: Sequence[Option],
    keyword: str,
    make: Callable[..., object],
    names: Iterable[str],
) -> Command:
    """Add options. `make` joins their values, by `names`, into the argument `keyword`."""
    names = tuple(names)

    @functools.wraps(command)
    def with_bundle(*args: Any, **kwargs: Any) -> Any:
        kwargs[keyword] = make(**{name: kwargs.pop(name) for name in names})
        return command(*args, **kwargs)

    decorated: Command = with_bundle
    for add_option in reversed(options):
        decorated = add_option(decorated)
    return decorated
