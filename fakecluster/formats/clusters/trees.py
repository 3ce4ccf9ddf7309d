"""Changing a document before it is read: copies, new entries and defaults."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from fakecluster.formats.values import Value

_ITEM_NAMES = ("groupName", "name", "instance_type")


class DefaultValue(Value):
    """A value that the file leaves to its tool. It stands at the mapping that lacks it."""

    __slots__ = ()


class Substitute(Value):
    """A value that a placeholder or a parameter stands for, so its YAML type is not known."""

    __slots__ = ()


def is_literal(value: Value, file: str) -> bool:
    """Whether Kubernetes or Helm gets this value just as the file spells it."""
    return type(value) is Value and value.source == file


def is_given(value: Value) -> bool:
    """Whether the user wrote this value."""
    return not value.absent and not isinstance(value, DefaultValue)


def item_name(item: Value) -> str:
    """What an item of a list calls itself. Empty if it has no name."""
    return next((item[key].raw for key in _ITEM_NAMES if item[key].raw), "")


def within(value: Value) -> Iterator[Value]:
    """The value, and all that it holds."""
    yield value
    for child in value:
        yield from within(child)


def put(parent: Value, key: str | int, value: Value) -> Value:
    """Set an entry of a mapping, or an item of a list."""
    parent.data[key] = value
    value.parent, value.key = parent, key
    return value


def from_plain(data: Any, at: Value, kind: type[Value] = Value) -> Value:
    """Values for ordinary data, all standing where `at` does."""
    line, column = at.key_place or (at.line, at.column)
    if not isinstance(data, dict | list):
        return kind(data, "" if data is None else str(data), at.source, line, column)
    value = kind({} if isinstance(data, dict) else list(data), "", at.source, line, column)
    for key, child in data.items() if isinstance(data, dict) else enumerate(data):
        put(value, key, from_plain(child, at, kind))
    return value


def fill_defaults(mapping: Value, defaults: Mapping[str, Any], *, deep: bool) -> None:
    """Add what `mapping` lacks. An entry that is there but null stays null, as in Helm."""
    if not isinstance(mapping.data, dict):
        return
    for key, default in defaults.items():
        if key not in mapping:
            put(mapping, key, from_plain(default, mapping, DefaultValue))
        elif deep and isinstance(default, dict):
            fill_defaults(mapping[key], default, deep=True)


def nothing_at(place: Value) -> Value:
    """An absent value, to stand for a part that a format does not have."""
    return from_plain(None, place)


def first_present(*values: Value) -> Value:
    """The first value that is not absent, or else the first."""
    return next((value for value in values if not value.absent), values[0])
