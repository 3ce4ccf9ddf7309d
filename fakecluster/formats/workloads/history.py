"""Ray's export of a cluster's tasks, and perhaps its actors, as a workload."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fakecluster.errors import InputError, Problem
from fakecluster.formats import state_exports as exports
from fakecluster.formats.source import Source, read_source
from fakecluster.formats.state_exports import CALL, CREATION, TASK, ActorRow, TaskRow
from fakecluster.formats.values import printable
from fakecluster.spec.labels import NODE_ID_LABEL
from fakecluster.spec.pools import GROUP_RESOURCE
from fakecluster.spec.workload import History, Job, Workload

_ADDRESS = re.compile(r"node:[\d.:a-f]+")
_ARRIVALS = (
    "Work arrives when it did, even if it had waited for an earlier result: a slower cluster does "
    "not delay it, and a quicker one does not bring it forward."
)
# Each is said once, with how many tasks or actors it concerns.
_NEVER_RAN = "Left out, since they never ran or the export has no time for them"
_UNFINISHED = "Still running at the export, and so cut off there"
_GROUPED = "Run as plain work, since the export does not say what their placement groups reserved"
_PINNED = "Run on any node, though they were tied to one of the old cluster"
_PARENTS = "Taken to lend their CPUs while their own tasks ran, whose waits are in their time"
_DEAD = "Actors that end with their last call, since no export has the time of a death"


def read_history(source: Source, actors_path: str | None) -> Workload:
    """The workload in an export of tasks. `actors_path` defaults to actors.json beside it."""
    tasks = exports.read_tasks(source)
    notes = [_ARRIVALS, exports.cut_off_note("tasks", len(tasks))]
    tasks = list({(row.id, row.attempt): row for row in tasks}.values())  # exports may overlap
    actors = _actors(source, actors_path, tasks, notes)
    builder = _HistoryBuilder(tasks, actors)
    jobs = builder.jobs()
    if not jobs:
        cause = "no task in this export ever ran."
        raise InputError(Problem(source.name, cause, "Export again once some have."))
    notes += (f"{what}: {count:,}." for what, count in builder.remarks.items())
    return Workload(Path(source.name).name, jobs, notes=tuple(filter(None, notes)))


def _actors(
    source: Source, path: str | None, tasks: Sequence[TaskRow], notes: list[str | None]
) -> list[ActorRow]:
    own = Path(source.name)
    names = (own.name.replace("tasks", "actors"), "actors.json")
    beside = (own.with_name(name) for name in names if name != own.name and own.is_file())
    found = path or next((str(each) for each in beside if each.is_file()), None)
    called = {row.actor_id for row in tasks if row.actor_id}
    if found is None:
        if called:
            command = exports.command("actors")
            notes.append(f"To keep actors that are alive to the end, add beside it: {command}")
        return []
    file = read_source(found, exports.MAX_BYTES, from_terminal=True)
    if exports.export_kind(file.text) != "actors":
        if file.text.strip() in ("No resource in the cluster", "[]"):
            return []
        remedy = f"Run: {exports.command('actors')}"
        raise InputError(Problem(file.name, "this is not an export of actors.", remedy))
    actors = exports.read_actors(file)
    name = printable(file.name, 300)
    if path is None and called.isdisjoint(actor.id for actor in actors):
        notes.append(
            f"{name} is not read, since no task here is of its actors. Name it to have it."
        )
        return []
    notes += f"The actors are those of {name}.", exports.cut_off_note("actors", len(actors))
    return actors


class _HistoryBuilder:
    def __init__(self, tasks: Sequence[TaskRow], actors: Sequence[ActorRow]) -> None:
        self._tasks, self._actors = tasks, {actor.id: actor for actor in actors}
        self.remarks: Counter[str] = Counter()
        times = [t for row in tasks for t in (row.ready_s, row.start_s, row.end_s) if t is not None]
        self._last_s = max(times, default=0.0)
        self._first_s = min(
            (row.ready_s or row.start_s for row in tasks if row.start_s is not None), default=0.0
        )
        self._children: dict[str, list[TaskRow]] = defaultdict(list)
        for row in tasks:
            self._children[row.parent_id].append(row)
        self._serials: Counter[str] = Counter()
        self._requests: dict[tuple[int, int], tuple[dict[str, Any], list[str]]] = {}

    def jobs(self) -> tuple[Job, ...]:
        runs = sorted((*self._task_runs(), *self._actor_runs()), key=lambda run: run[0])
        return tuple(self._job(*run) for run in runs)

    def _task_runs(self) -> Iterator[tuple[float, float, TaskRow | ActorRow, History]]:
        """Yields the arrival, duration, row and history of each plain task that ran."""
        for row in self._tasks:
            if row.kind in (CREATION, CALL, "DRIVER_TASK"):
                continue
            if row.start_s is None or row.kind != TASK:
                self.remarks[_NEVER_RAN] += 1
                continue
            if row.end_s is None:
                self.remarks[_UNFINISHED] += 1
            at_s, duration_s = row.ready_s or row.start_s, (row.end_s or self._last_s) - row.start_s
            blocked_s = self._blocked_s(row, row.start_s, duration_s)
            yield at_s, duration_s, row, History(_span_s(at_s, row.start_s), blocked_s=blocked_s)

    def _blocked_s(
        self, row: TaskRow, start_s: float, duration_s: float
    ) -> tuple[float, float] | None:
        """When a task waited for the children that it outlived: first submission to last end."""
        spans = [
            (child.created_s - start_s, child.end_s - start_s)
            for child in self._children.get(row.id, ())
            if child.created_s and child.end_s
            if start_s <= child.created_s < child.end_s <= start_s + duration_s
        ]
        if not spans:
            return None
        self.remarks[_PARENTS] += 1
        return min(begin_s for begin_s, _ in spans), max(end_s for _, end_s in spans)

    def _actor_runs(self) -> Iterator[tuple[float, float, TaskRow | ActorRow, History]]:
        rows: dict[str, list[TaskRow]] = {actor_id: [] for actor_id in self._actors}
        for row in self._tasks:
            if row.kind in (CREATION, CALL):
                rows.setdefault(row.actor_id, []).append(row)
        for actor_id, own in rows.items():
            actor, ran = self._actors.get(actor_id), [row for row in own if row.start_s]
            is_alive = actor is not None and actor.is_alive
            creation = min(
                (row for row in ran if row.kind == CREATION), key=lambda r: r.attempt, default=None
            )
            known = creation or actor
            if known is None or not (ran or is_alive):
                self.remarks[_NEVER_RAN] += 1
                continue
            # One that was made before the export begins is there from the start.
            start_s = (creation and creation.start_s) or self._first_s
            at_s = (creation and creation.ready_s) or start_s
            end_s = self._last_s if is_alive else max(row.end_s or self._last_s for row in ran)
            if not is_alive:
                self.remarks[_DEAD] += 1
            # Ray gives the calls of an actor a CPU only if the actor asked for nothing.
            needs_a_cpu = not known.resources and any("CPU" in row.resources for row in own)
            yield at_s, end_s - start_s, known, History(_span_s(at_s, start_s), needs_a_cpu)

    def _job(self, at_s: float, duration_s: float, row: TaskRow | ActorRow, past: History) -> Job:
        key = id(row.resources), id(row.selector)  # equal ones are one object
        if key not in self._requests:
            self._requests[key] = _request(row.resources, row.selector)
        request, remarks = self._requests[key]
        for remark in remarks:
            self.remarks[remark] += 1
        kind = row.name.removesuffix(".__init__") or "task"
        self._serials[kind] += 1
        return Job(
            f"{kind}-{self._serials[kind]}",
            task=kind,
            at_s=_span_s(self._first_s, at_s),
            duration_s=_span_s(0, duration_s),
            history=past,
            **request,
        )


def _span_s(from_s: float, to_s: float) -> float:
    """The time between two moments, or 0 if two machines' clocks put them the wrong way round."""
    return max(0.0, round(to_s - from_s, 3))


def _request(
    resources: Mapping[str, float], selector: Mapping[str, str]
) -> tuple[dict[str, Any], list[str]]:
    """Job's arguments for a request, and remarks on what is left out as the old cluster's own."""
    amounts, remarks = {}, set()
    for name, amount in resources.items():
        if grouped := GROUP_RESOURCE.fullmatch(name):
            remarks.add(_GROUPED)
            if grouped[1] != "bundle":
                amounts[grouped[1]] = amount
        else:
            amounts[name] = amount
    if NODE_ID_LABEL in selector or any(map(_ADDRESS.fullmatch, amounts)):
        remarks.add(_PINNED)
    return {
        "cpus": amounts.pop("CPU", 0),
        "gpus": amounts.pop("GPU", 0),
        "memory_bytes": round(amounts.pop("memory", 0)),
        "resources": {n: amount for n, amount in amounts.items() if not _ADDRESS.fullmatch(n)},
        "label_selector": {key: text for key, text in selector.items() if key != NODE_ID_LABEL},
    }, sorted(remarks)
