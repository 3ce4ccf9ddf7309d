"""An export of tasks, with those of the actors, placement groups and nodes that stand beside it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fakecluster.errors import InputError, Problem
from fakecluster.formats import export_text
from fakecluster.formats.export_text import ACTORS, GROUPS, NODES, TASKS, ExportText, command
from fakecluster.formats.source import Source, read_source
from fakecluster.formats.state_exports import ActorRow, GroupRow, Resources, RowReader, TaskRow
from fakecluster.formats.values import printable
from fakecluster.spec.pools import GROUP_RESOURCE

_Rows = TypeVar("_Rows")
_FILE_NAMES = {
    ACTORS: (ACTORS,),
    GROUPS: (GROUPS, "placement_groups"),
    NODES: (NODES,),
}
_DRIVERS_ID = re.compile(r"f{40}.*|f*")


@dataclass(frozen=True)
class Exports:
    tasks: Sequence[TaskRow]
    actors: Mapping[str, ActorRow]  # by id, as are the next two
    groups: Mapping[str, GroupRow]
    node_sizes: Mapping[str, Resources]
    notes: Sequence[str]


def place_in_group(resources: Resources) -> tuple[str, int]:
    """The id of the group that work with these resources is in, and its bundle; else "" and -1."""
    names = filter(None, map(GROUP_RESOURCE.fullmatch, resources))
    return max(((name["id"], int(name["index"] or -1)) for name in names), default=("", -1))


def read_exports(source: Source, named: Sequence[str]) -> Exports:
    """Each of the other exports is one of the `named` files, or else is looked for by its name."""
    files = _Files(source, named)
    rows = files.read(source, TASKS, RowReader.tasks)
    tasks = list({(row.id, row.attempt): row for row in rows}.values())  # exports may overlap
    ids = {row.id for row in tasks}
    parents = {row.parent_id for row in tasks if not _DRIVERS_ID.fullmatch(row.parent_id)}
    files.note_missing(TASKS, parents - ids, "that started others")

    called = {row.actor_id for row in tasks if row.actor_id}
    actors = files.by_id(ACTORS, lambda reader: {row.id: row for row in reader.actors()}, called)
    if actors is None and called:
        remedy = f"add beside it: {command(ACTORS)}"
        files.notes.append(f"To keep actors that are alive to the end, {remedy}")

    workers: list[TaskRow | ActorRow] = [*tasks, *(actors or {}).values()]
    shapes = {id(row.resources): row.resources for row in workers}  # equal ones are one object
    used = {place_in_group(shape)[0] for shape in shapes.values()} - {""}
    groups = files.by_id(GROUPS, lambda reader: {row.id: row for row in reader.groups()}, used)
    if groups is None and used:
        cause = "its work ran in placement groups, and no export of those says what they reserved."
        remedy = (
            f"Add beside it: {command(GROUPS)}\n"
            "  If that cluster is gone, a file with only [] in it replays the work without them."
        )
        raise InputError(Problem(source.name, cause, remedy))

    homes = {bundle.node_id for group in (groups or {}).values() for bundle in group.bundles} - {""}
    sizes = files.by_id(NODES, RowReader.node_sizes, homes) if homes else None
    return Exports(tasks, actors or {}, groups or {}, sizes or {}, [*dict.fromkeys(files.notes)])


class _Files:
    """Finds and reads the exports, and keeps the notes on them."""

    def __init__(self, tasks: Source, named: Sequence[str]) -> None:
        self._tasks = Path(tasks.name)
        self._named: dict[str, Source] = {}
        self.notes: list[str] = []
        for path in named:
            file = read_source(path, export_text.MAX_BYTES, from_terminal=True)
            kind = export_text.export_kind(file.text)
            if export_text.is_empty(file.text):
                kind = GROUPS if "group" in Path(path).name else ACTORS
            if kind is None or kind == TASKS or kind in self._named:
                cause = "this is not an export of actors, placement groups or nodes."
                if kind:
                    cause = f"this is a second export of {kind}."
                remedy = f"Give one file for each, as from: {command(ACTORS)}"
                raise InputError(Problem(file.name, cause, remedy))
            self._named[kind] = file

    def read(self, file: Source, kind: str, read: Callable[[RowReader], _Rows]) -> _Rows:
        text = ExportText(file, kind)
        rows = read(RowReader(text))
        self.notes += text.notes
        return rows

    def by_id(
        self, kind: str, read: Callable[[RowReader], dict[str, _Rows]], used: set[str]
    ) -> dict[str, _Rows] | None:
        """The rows of one kind, of which the work has `used` some. None if there is no file."""
        file = self._named.get(kind) or self._find(kind)
        if file is None:
            return None
        rows, name = self.read(file, kind, read), printable(file.name, 300)
        is_foreign = rows and used.isdisjoint(rows) and (used or kind == ACTORS)
        if is_foreign and kind not in self._named:
            self.notes.append(
                f"{name} is not read, since no task here is of its {kind}. Name it to have it."
            )
            return None
        if rows:
            self.notes.append(f"The {kind.replace('-', ' ')} are those of {name}.")
        self.note_missing(kind, used - rows.keys(), "that the work used")
        return rows

    def note_missing(self, kind: str, ids: Collection[str], which: str) -> None:
        if ids:
            self.notes.append(export_text.cut_off_note(kind, f"it lacks {len(ids):,} {which}"))

    def _find(self, kind: str) -> Source | None:
        own, words = self._tasks, _FILE_NAMES[kind]
        names = [*(own.name.replace(TASKS, word) for word in words), *(f"{w}.json" for w in words)]
        paths = (own.with_name(name) for name in names if name != own.name and own.is_file())
        for path in filter(Path.is_file, paths):
            file = read_source(path, export_text.MAX_BYTES, from_terminal=True)
            if export_text.export_kind(file.text) == kind or export_text.is_empty(file.text):
                return file
            if kind != NODES:  # other things have that name too
                export_text.refuse_unusable(file, kind)
                cause = f"this is not an export of {kind}."
                raise InputError(Problem(file.name, cause, f"Run: {command(kind)}"))
        return None
