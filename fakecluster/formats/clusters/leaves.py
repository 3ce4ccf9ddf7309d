"""Every leaf of a cluster's document: used, known to be harmless, or reported.

A reader marks the leaves that it uses. A table gives the class of the others, with a reason.
Whatever is in no table is reported.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeAlias

from fakecluster.errors import Problem
from fakecluster.formats.clusters.trees import DefaultValue, item_name
from fakecluster.formats.values import Value, printable

USED, HARMLESS, REPORTED = "used", "harmless", "reported"
_MOST_SUBJECTS = 30  # in one line


@dataclass(frozen=True)
class Leaf:
    """A scalar, or an empty mapping or list, and what became of it."""

    value: Any
    kind: str  # USED, HARMLESS or REPORTED
    reason: str  # why it is harmless, or what is not simulated
    place: Problem = field(compare=False)  # without a cause
    subjects: tuple[str, ...] = ()  # what a note calls it, such as "tolerations"


class Row(NamedTuple):
    """The class of all the leaves under one key."""

    kind: str
    reason: str
    subjects: tuple[str, ...] = ()  # if the key itself is not the best name


# Each key of a table lists names or shell patterns, and the first match counts. A table passes
# through lists: the table of a list is that of each of its items.
Table: TypeAlias = Mapping[str, "Row | Table"]
# From the top to a leaf: each value, with its key. The top and the items of a list have none.
Trail = tuple[tuple[str | None, Value], ...]

READ = Row(REPORTED, "a key that is read only in other places")  # unless the reader marks it
CHECKED = Row(USED, "")  # by a rule of `check`, which marks nothing
UNKNOWN = Row(REPORTED, "a key that is not known here")
_EMPTY = Row(HARMLESS, "it is empty, or off")


def harmless(why: str) -> Row:
    return Row(HARMLESS, why)


def reported(what: str) -> Row:
    return Row(REPORTED, what)


def look_up(table: Table, name: str) -> Row | Table:
    """The table's entry for a key of a document."""
    for patterns, entry in table.items():
        if any(fnmatchcase(name, pattern) for pattern in patterns.split()):
            return entry
    return UNKNOWN


def leaves_of(top: Value, key: str = "") -> list[tuple[str, Value]]:
    """The leaves that the user wrote, in the file's order, each with its key.

    A key is a path such as `spec.workerGroupSpecs[gpu].maxReplicas`. An item of a list goes by
    its name if it has one to itself, and otherwise by its index.
    """
    return [(path, trail[-1][1]) for path, trail in trails_of(top, key)]


def trails_of(top: Value, key: str = "") -> list[tuple[str, Trail]]:
    """The same leaves and keys, each leaf with the way to it."""
    return list(_descend(key, ((None, top),)))


def _descend(key: str, trail: Trail) -> Iterator[tuple[str, Trail]]:
    value = trail[-1][1]
    children = [child for child in value if not isinstance(child, DefaultValue)]
    if not children:
        yield key, trail
    elif isinstance(value.data, dict):
        for name, child in value.data.items():
            if not isinstance(child, DefaultValue):
                yield from _descend(f"{key}.{name}" if key else name, (*trail, (name, child)))
    else:
        counts = Counter(map(item_name, children))
        for index, child in enumerate(children):
            name = item_name(child)
            is_own = name and counts[name] == 1 and not name.isdecimal()
            yield from _descend(f"{key}[{name if is_own else index}]", (*trail, (None, child)))


def account_for(
    leaves: Iterable[tuple[str, Trail]],
    tables: Mapping[Value, Table],
    used: Collection[Value],
    verdicts: Mapping[Value, Row],
) -> dict[str, Leaf]:
    """Give each leaf its class.

    `tables` says where each table begins. `verdicts` are the reader's, on a value and all in it.
    """
    accounts: dict[str, Leaf] = {}
    for key, trail in leaves:
        leaf = trail[-1][1]
        row = next((verdicts[value] for _, value in reversed(trail) if value in verdicts), None)
        if leaf in used and (row is None or row.kind != REPORTED):
            row = CHECKED
        row = row or _row_in(tables, trail)
        plain = type(leaf.data)() if isinstance(leaf.data, dict | list) else leaf.data
        while key in accounts:  # the key "a.b" beside a mapping "a" that holds "b"
            key += "'"
        accounts[key] = Leaf(plain, row.kind, row.reason, leaf.problem(""), row.subjects)
    return accounts


def _row_in(tables: Mapping[Value, Table], trail: Trail) -> Row:
    entry: Row | Table = UNKNOWN
    subject, holder = "", trail[0][1]
    for name, value in trail:
        if value in tables:
            entry = tables[value]
        elif name is not None and not isinstance(entry, Row):
            entry, subject, holder = look_up(entry, name), name, value
    row, holder = (entry, holder) if isinstance(entry, Row) else (UNKNOWN, trail[-1][1])
    is_off = holder.data is False and row is not UNKNOWN
    if row.kind == REPORTED and (is_off or holder.data in (None, "", [], {})):
        row = _EMPTY
    return row._replace(subjects=row.subjects or (subject,))


def subjects_of(leaves: Iterable[Leaf]) -> str:
    """The names of these leaves for one line of text, each once."""
    names = list(dict.fromkeys(name for leaf in leaves for name in leaf.subjects))
    more = f" and {len(names) - _MOST_SUBJECTS:,} more" if len(names) > _MOST_SUBJECTS else ""
    return ", ".join(map(printable, names[:_MOST_SUBJECTS])) + more
