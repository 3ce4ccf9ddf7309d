"""Every leaf in which two documents differ, and whether the simulation takes it into account."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fakecluster.errors import InputError, Problem
from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.clusters.inner_yaml import parse_inner
from fakecluster.formats.clusters.leaves import HARMLESS, REPORTED, Leaf
from fakecluster.formats.source import Source
from fakecluster.formats.values import Value, printable
from fakecluster.record.explanation import some_of
from fakecluster.tools.review.changes import EDIT, Change
from fakecluster.tools.review.versions import Leaves, leaves_by_key

_HOLDS_YAML = re.compile(r"\.(serveConfigV2|runtimeEnvYAML|helm\.values|ya?ml)$")
_SHOWN_LENGTH = 120
_CONTEXT_LENGTH = 30  # of a long text, before the first character that differs


@dataclass(frozen=True)
class Edit:
    """One difference. `old` and `new` are the leaves, or None on the side that lacks the key."""

    key: str
    what: str  # the rest of a sentence that begins with the key
    old: Value | None
    new: Value | None
    is_layout: bool = False  # YAML inside a text is written differently, but says the same
    holder: Value | None = None  # the list whose order differs. The leaves are then its first


def edits_between(before: Leaves, after: Leaves, sources: tuple[Source, Source]) -> list[Edit]:
    """In the new document's order, and then what is removed. Empty only for equal documents."""
    edits: list[Edit] = []
    filled = _parents(before.keys() ^ after.keys())
    for key in {**after, **before}:
        old, new = before.get(key), after.get(key)
        if old is not None and new is not None:
            edits += _of_leaf(key, old, new, sources)
        elif key not in filled or not _is_empty(old or new):  # or else its new content says it all
            what = f"is added: {_shown(new)}" if old is None else f"is removed: {_shown(old)}"
            edits.append(Edit(key, what, old, new))
    return [*edits, *_reordered(before, after)]


def as_change(
    edit: Edit, pool: str | None, why_unjudged: str = "", why_harmless: str = ""
) -> Change:
    verdict = "judged"
    if why_unjudged or why_harmless:
        verdict = (
            f"not judged: {why_unjudged}"
            if why_unjudged
            else f"harmless to scaling: {why_harmless}"
        )
    what = "differs" if edit.key.startswith("Secret[") else edit.what
    text = f"{printable(edit.key, 400)} {what} ({verdict.rstrip('.')})"
    place = None if edit.new is None else edit.new.problem("")
    return Change(EDIT, pool, text, edit.key, not why_unjudged, place)


class Accounts:
    """What the readers made of each leaf of a cluster's two versions."""

    def __init__(self, old: ClusterFile, new: ClusterFile) -> None:
        self._files = old, new
        self._by_place = [
            {_position(leaf.place): leaf for leaf in file.leaves.values()} for file in (old, new)
        ]

    def change_for(self, edit: Edit) -> Change:
        """An edit is judged only if neither of its two values is left out of the simulation."""
        pool = self.pool_of(edit)
        if edit.is_layout:
            return as_change(edit, pool, why_harmless="its content is the same")
        leaves = list(self._leaves(edit))
        if not leaves or None in leaves:
            return as_change(edit, pool, "it is not simulated")
        known = [leaf for leaf in reversed(leaves) if leaf]
        if reported := next((leaf for leaf in known if leaf.kind == REPORTED), None):
            return as_change(edit, pool, reported.reason or "it is not simulated")
        is_harmless = all(leaf.kind == HARMLESS for leaf in known)
        return as_change(edit, pool, why_harmless=known[0].reason * is_harmless)

    def pool_of(self, edit: Edit) -> str | None:
        """The pool whose part of the file has the edit."""
        file, value = (self._files[0], edit.old) if edit.new is None else (self._files[1], edit.new)
        value = edit.holder or value
        assert value is not None
        places = ((name, file.places.get(name)) for name in file.spec.pool_names)
        return next(
            (name for name, at in places if at and value.path.startswith(f"{at.path}.")), None
        )

    def _leaves(self, edit: Edit) -> Iterator[Leaf | None]:
        for value, file, by_place in zip(
            (edit.old, edit.new), self._files, self._by_place, strict=True
        ):
            if value is not None:
                yield file.leaves.get(edit.key) or by_place.get(_position(value))


def _position(place: Problem | Value) -> tuple[int | None, int | None]:
    return place.line, place.column


def _of_leaf(key: str, old: Value, new: Value, sources: tuple[Source, Source]) -> Sequence[Edit]:
    if _content(old) == _content(new):
        if len(_ancestors(old)) == len(_ancestors(new)):
            return []
        return [Edit(key, "is nested differently", old, new)]
    if _HOLDS_YAML.search(key) and isinstance(old.data, str) and isinstance(new.data, str):
        try:
            inner = [
                parse_inner(text, file) for text, file in zip((old, new), sources, strict=True)
            ]
        except InputError:
            inner = []
        if inner and all(isinstance(each.data, dict) for each in inner):
            before, after = (leaves_by_key([(key, each)]) for each in inner)
            layout = Edit(key, "is written differently", old, new, is_layout=True)
            return edits_between(before, after, sources) or [layout]
    is_long = max(len(old.raw), len(new.raw)) > _SHOWN_LENGTH
    start = max(0, len(_common_start([old.raw, new.raw])) - _CONTEXT_LENGTH) * is_long
    return [Edit(key, f"goes from {_shown(old, start)} to {_shown(new, start)}", old, new)]


def _common_start(texts: Sequence[str]) -> str:
    same = itertools.takewhile(lambda chars: len(set(chars)) == 1, zip(*texts, strict=False))
    return "".join(chars[0] for chars in same)


def _content(value: Value) -> tuple[bool, object]:
    """To Python, True equals 1."""
    return isinstance(value.data, bool), value.plain()


def _is_empty(value: Value | None) -> bool:
    return value is not None and value.data in (None, {}, [])


def _parents(keys: set[str]) -> set[str]:
    """The keys of all the mappings and lists that hold these."""
    return {key[: step.start()] for key in keys for step in re.finditer(r"[.\[]", key)}


def _shown(value: Value | None, start: int = 0) -> str:
    assert value is not None
    if not isinstance(value.data, str):
        return value.raw or json.dumps(value.plain())
    return f'"{"..." * bool(start)}{printable(value.data[start:], _SHOWN_LENGTH)}"'


def _ancestors(value: Value) -> list[Value]:
    """The value, and all that hold it."""
    return [value, *(_ancestors(value.parent) if value.parent is not None else ())]


def _reordered(before: Leaves, after: Leaves) -> Iterator[Edit]:
    """Items of a list that go by their names keep their keys when they change places."""
    # For each new list: by an item's old index, one of its leaves. They come in the new order.
    lists: dict[Value, dict[int, str]] = {}
    for key in (key for key in after if key in before):
        for old, new in zip(_ancestors(before[key]), _ancestors(after[key]), strict=False):
            if isinstance(old.key, int) and isinstance(new.key, int) and new.parent is not None:
                lists.setdefault(new.parent, {}).setdefault(old.key, key)
    for holder, items in lists.items():
        if list(items) != sorted(items):
            key = _common_start(list(items.values())).rpartition("[")[0]
            names = [each[len(key) + 1 :].partition("]")[0] for each in items.values()]
            first = next(iter(items.values()))
            what = f"has another order: {printable(some_of(names), 300)}"
            yield Edit(key, what, before[first], after[first], holder=holder)
