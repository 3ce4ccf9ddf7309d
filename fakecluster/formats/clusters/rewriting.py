"""A cluster file's text with some values changed, and all else as the user wrote it.

A library that loads and dumps YAML would lay the file out anew, and cannot read a template. The
reader knows where each value stands, so only those characters are replaced.
"""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fakecluster.formats.clusters.trees import DefaultValue, is_literal
from fakecluster.formats.documents import parse_document, resolve_scalar
from fakecluster.formats.source import Source
from fakecluster.formats.values import Value

_QUOTED = r""""(?:[^"\\]|\\[\s\S])*"|'(?:[^']|'')*'"""
_ANCHOR_OR_TAG = r"(?:[&!]\S+\s+)*"
_SCALAR = re.compile(rf"{_ANCHOR_OR_TAG}({_QUOTED}|[^\s,\]}}#][^\s,\]}}]*|)")
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")  # all that the parser counts
_PLAIN_TEXT = re.compile(r"[A-Za-z][\w./-]*")


class CannotRewrite(ValueError):
    """The text has no place for a value. The message says why."""


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


def rewritten(source: Source, values: Mapping[Value, object]) -> Source:
    """The file with these numbers or texts at places that were read from it, absent ones too."""
    additions: dict[Value, dict[str, Any]] = {}  # by the mapping or the null that gets them
    inside_text: dict[Value, dict[Value, object]] = {}  # by the document that a string holds
    splices = []
    for place, value in values.items():
        if inner := _quoted_document_around(source, place):
            inside_text.setdefault(inner, {})[place] = value
        elif _is_written(source, place):
            splices.append(_replacement(source, place, value))
        else:
            _add(source, place, value, additions)
    for holder, entries in additions.items():
        splices.append((_replacement if holder.absent else _insertion)(source, holder, entries))
    splices += (_new_string(source, inner, own) for inner, own in inside_text.items())
    text = source.text
    for splice in sorted(splices, reverse=True):
        text = text[: splice.start] + splice.text + text[splice.end :]
    return dataclasses.replace(source, text=text)


def _ancestors(place: Value) -> Iterator[Value]:
    while place.parent is not None:
        yield (place := place.parent)


def _offset(source: Source, line: int | None, column: int | None) -> int:
    before = _LINE_BREAK.split(source.text, line or 1)[: (line or 1) - 1]
    return sum(map(len, before)) + len(before) + (column or 1) - 1


def _is_written(source: Source, place: Value) -> bool:
    """Whether it stands in its own mapping, and does not come from a default or a merge key."""
    if place.parent is None or isinstance(place.key, int):
        return True
    if place.key not in place.parent or isinstance(place, DefaultValue):
        return False
    if not is_literal(place, source.name):
        raise CannotRewrite("a placeholder or an option gives its value")
    start = place.parent.line or 0, place.parent.column or 0
    return bool(place.parent.raw) or (place.key_place or start) >= start


def _add(source: Source, place: Value, value: object, additions: dict[Value, Any]) -> None:
    """Note a new entry, in the nearest mapping that the file has."""
    keys = []
    while place.parent is not None and not _is_written(source, place):
        keys.append(str(place.key))
        place = place.parent
    entries = additions.setdefault(place, {})
    for key in reversed(keys[1:]):
        entries = entries.setdefault(key, {})
    entries[keys[0]] = value


def _replacement(source: Source, place: Value, value: object) -> _Splice:
    match = _SCALAR.match(source.text, _offset(source, place.line, place.column))
    assert match is not None, "the pattern also matches nothing"
    if match[1].startswith(("|", ">", "{", "[")):
        raise CannotRewrite("it is not a single value")
    quote = match[1][:1] if match[1].startswith(("'", '"')) else ""
    is_same_kind = quote and _PLAIN_TEXT.fullmatch(f"x{value}")  # as a number in quotes must stay
    text = f"{quote}{value}{quote}" if is_same_kind else _spelled(value, _is_json(source, place))
    return _Splice(*match.span(1), text if match[1] else f" {text}")


def _insertion(source: Source, mapping: Value, entries: dict[str, Any]) -> _Splice:
    """After the last entry that is one line of its own. Without one, before the first entry."""
    text, is_json = source.text, _is_json(source, mapping)
    new = [
        f"{_spelled(key, is_json)}: {_spelled(value, is_json)}" for key, value in entries.items()
    ]
    opening = re.compile(_ANCHOR_OR_TAG).match(text, _offset(source, mapping.line, mapping.column))
    assert opening is not None, "the pattern also matches nothing"
    start = opening.end()
    if text.startswith("*", start) or not isinstance(mapping.data, dict):
        raise CannotRewrite("it stands in an alias")
    if text.startswith("{", start):
        space = re.compile(r"\s*").match(text, start + 1)
        gap = space[0] if space and "\n" in space[0] else " "
        at = start + 1 + len(space[0] if space else "")
        return _Splice(at, at, f",{gap}".join(new) + f",{gap}" * (text[at] != "}"))
    indent = "\n" + " " * (start - text.rfind("\n", 0, start) - 1)
    for entry in reversed(list(mapping)):
        if is_literal(entry, source.name) and entry.key_place and entry.raw:
            key_at = _offset(source, *entry.key_place)
            line = text[key_at:].partition("\n")[0]
            if key_at >= start and re.search(rf""":\s+["']?{re.escape(entry.raw)}""", line):
                return _Splice(key_at + len(line), key_at + len(line), indent + indent.join(new))
    return _Splice(start, start, indent.join(new) + indent)


def _spelled(value: object, is_json: bool) -> str:
    if isinstance(value, dict):
        pairs = (f"{_spelled(key, is_json)}: {_spelled(x, is_json)}" for key, x in value.items())
        return f"{{{', '.join(pairs)}}}"
    is_plain = isinstance(value, str) and _PLAIN_TEXT.fullmatch(value) and not is_json
    return str(value) if is_plain and resolve_scalar(str(value)) == value else json.dumps(value)


def _is_json(source: Source, place: Value) -> bool:
    """Whether the document that holds it begins as JSON does."""
    top = next(each for each in (place, *_ancestors(place)) if _is_top(each))
    return bool(
        re.compile(r'[\s\[]*\{\s*"').match(source.text, _offset(source, top.line, top.column))
    )


def _is_top(value: Value) -> bool:
    """Whether it is a whole document. One that was read from a string keeps that as `raw`."""
    return value.parent is None or (isinstance(value.data, dict) and bool(value.raw))


def _quoted_document_around(source: Source, place: Value) -> Value | None:
    """A document such as `serveConfigV2`, if it is in quotes. In a block, places are true."""
    inner = (each for each in _ancestors(place) if each.parent is not None and _is_top(each))
    return next((each for each in inner if _string_of(source, each)), None)


def _string_of(source: Source, inner: Value) -> re.Match[str] | None:
    """Its string in the file, if that is in quotes."""
    assert inner.parent is not None
    after = _offset(source, inner.parent.line, inner.parent.column)
    entry = re.compile(rf"""{re.escape(str(inner.key))}["']?\s*:\s*({_QUOTED}|[|>])""")
    match = entry.search(source.text, after)
    return match if match and match[1] not in ("|", ">") else None


def _new_string(source: Source, inner: Value, values: Mapping[Value, object]) -> _Splice:
    """Read the string as a file of its own, rewrite that, and put it in quotes again."""
    own = Source(source.name, inner.raw)
    top, moved = parse_document(own), {}
    for place, value in values.items():
        trail = [place, *_ancestors(place)]
        twin = top
        for step in reversed(trail[: trail.index(inner)]):
            twin = twin.data[step.key] if isinstance(step.key, int) else twin[step.key]
        moved[twin] = value
    match = _string_of(source, inner)
    assert match is not None
    return _Splice(*match.span(1), json.dumps(rewritten(own, moved).text, ensure_ascii=False))
