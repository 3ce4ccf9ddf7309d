"""From version 2 on, a saved run keeps a long list as an edit of the one before.

In an edit, `[from, to]` stands for that slice of the earlier list. A status's `pending_demands`
may be an edit of the previous status's. A paragraph, or an event's `detail`, may be
`{"like": NUMBER, "parts": EDIT}`: an edit of the lines of an earlier paragraph, or of the shapes
that an earlier event lists. Version 1 has no edits, and so reads in the same way.

So that a small file cannot fill the memory, what its edits stand for is bounded by its size. Where
an edit would pass that bound, the list is written whole.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from fakecluster.record.run import RunRecord

# What edits may stand for, in items or 20 characters: in any file, and for each of its characters.
_MAX_SIZE, _SIZE_PER_CHARACTER = 20_000_000, 25
_LEAST_DEMAND, _LEAST_CHANGE = 25, 150  # the characters that each takes in a file
_SHORT = 10
_BETWEEN_LINES, _BETWEEN_SHAPES = "\n", ", {"
_Item = TypeVar("_Item")


class _Allowance:
    """What the edits of a file with this many characters may still stand for."""

    def __init__(self, characters: int) -> None:
        self._left = _MAX_SIZE
        self.add(characters)

    def add(self, characters: int) -> None:
        self._left += _SIZE_PER_CHARACTER * characters

    def take(self, edit: list[Any], earlier: list[Any]) -> bool:
        """Count an edit, if there is enough left for it."""
        size, is_text = 0, bool(earlier) and type(earlier[0]) is str
        for start, stop in (piece for piece in edit if type(piece) is list):
            if not 0 <= start < stop <= len(earlier):
                raise ValueError(start, stop)
            size += stop - start + (sum(map(len, earlier[start:stop])) // 20 if is_text else 0)
            if size > self._left:
                return False
        self._left -= size
        return True


def edited_fields(record: RunRecord) -> dict[str, Any]:
    """The record's `statuses` and `events`, with each long list as an edit."""
    history, changes, before = record.statuses, [], list[Any]()
    allowance = _Allowance(_LEAST_CHANGE * len(history.changes))
    for change in history.changes:
        demands = edit = list[Any](change.data.pending_demands)
        if len(demands) > _SHORT:
            edit = _edit_of(demands, before, lambda each: (each.count, *each.resources.items()))
            if not allowance.take(edit, before):
                edit = demands
                allowance.add(_LEAST_DEMAND * len(demands))
        data = {**vars(change.data), "pending_demands": edit}
        changes.append(_replaced(change, data=data))
        before = demands
    paragraphs = list(_edited_texts(history.paragraphs, _BETWEEN_LINES, allowance))
    details = _edited_texts((event.detail for event in record.events), _BETWEEN_SHAPES, allowance)
    return {
        "statuses": _replaced(history, paragraphs=paragraphs, changes=changes),
        "events": [_replaced(e, detail=x) for e, x in zip(record.events, details, strict=True)],
    }


def _replaced(record: Any, **fields: Any) -> Any:
    """`dataclasses.replace`, for edits, which do not have the types of the fields."""
    return dataclasses.replace(record, **fields)


def _edited_texts(texts: Iterable[str], separator: str, allowance: _Allowance) -> Iterator[Any]:
    latest: dict[str, tuple[int, list[str]]] = {}  # by how each begins
    for number, text in enumerate(texts):
        parts = text.split(separator)
        if len(parts) <= _SHORT:
            yield text
            continue
        like, earlier = latest.get(text[:20], (0, []))
        if earlier and allowance.take(edit := _edit_of(parts, earlier, str), earlier):
            yield {"like": like, "parts": edit}
        else:
            allowance.add(len(text))
            yield text
        latest[text[:20]] = number, parts


def _edit_of(
    items: Sequence[_Item], earlier: Sequence[_Item], key: Callable[[_Item], Hashable]
) -> list[Any]:
    if items == earlier:
        return [[0, len(items)]]
    places = {key(item): place for place, item in enumerate(earlier)}
    edit: list[Any] = []
    for item in items:
        place = places.get(key(item))
        if place is None:
            edit.append(item)
        elif edit and isinstance(edit[-1], list) and edit[-1][1] == place:
            edit[-1][1] += 1
        else:
            edit.append([place, place + 1])
    return edit


class Expander:
    """Applies the edits in a file's JSON. Damage raises one of `ERRORS`."""

    ERRORS = (LookupError, TypeError, ValueError, AttributeError)

    def __init__(self, decode_demand: Callable[[Any], object], characters: int) -> None:
        self._decode_demand = decode_demand  # before it is repeated, so that repeats share it
        self._allowance = _Allowance(characters)

    def statuses(self, statuses: dict[str, Any]) -> None:
        self._texts(statuses.get("paragraphs", []), _BETWEEN_LINES)
        before: list[Any] = []
        for data in (change["data"] for change in statuses.get("changes", [])):
            pieces = data.get("pending_demands", [])
            edit = [each if type(each) is list else self._decode_demand(each) for each in pieces]
            before = data["pending_demands"] = self._list(edit, before)

    def events(self, events: list[dict[str, Any]]) -> None:
        details = [event.get("detail", "") for event in events]
        self._texts(details, _BETWEEN_SHAPES)
        for event, detail in zip(events, details, strict=True):
            event["detail"] = detail

    def _texts(self, texts: list[Any], separator: str) -> None:
        for number, text in enumerate(texts):
            if type(text) is dict:
                earlier = texts[range(number)[text["like"]]].split(separator)
                texts[number] = separator.join(self._list(text["parts"], earlier))

    def _list(self, edit: list[Any], earlier: list[Any]) -> list[Any]:
        if not self._allowance.take(edit, earlier):
            raise ValueError("no run is saved with edits that stand for so much")
        items = []
        for piece in edit:
            items += earlier[piece[0] : piece[1]] if type(piece) is list else [piece]
        return items
