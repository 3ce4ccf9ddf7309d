"""Ray's export of a cluster's tasks, actors and placement groups, as a workload."""

from __future__ import annotations

import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fakecluster.errors import InputError, Problem
from fakecluster.formats.source import Source
from fakecluster.formats.state_exports import (
    CALL,
    CREATION,
    TASK,
    ActorRow,
    GroupRow,
    Resources,
    TaskRow,
)
from fakecluster.formats.workloads import history_groups
from fakecluster.formats.workloads.export_files import Exports, place_in_group, read_exports
from fakecluster.spec.labels import NODE_ID_LABEL
from fakecluster.spec.pools import GROUP_RESOURCE
from fakecluster.spec.workload import History, Job, Membership, Workload

_ADDRESS = re.compile(r"node:[\d.:a-f]+")
_NEAR_S = 3600  # a group without work belongs to the run if it was made this close to it
_ARRIVALS = (
    "Work arrives when it did, even if it had waited for an earlier result: a slower cluster does "
    "not delay it, and a quicker one does not bring it forward."
)
# Each is said once, with how many tasks, actors or groups it concerns.
_NEVER_RAN = "Left out, since they ended without running or the export has no time for them"
_UNFINISHED = "Still running at the export, and so cut off there"
_PENDING = "Still pending at the export, and given the median time of the tasks of their name"
_PENDING_UNSEEN = (
    "Still pending at the export, and given only as long as any of their name had run, since none "
    "had ended"
)
_UNGROUPED = "Run as plain work, since the export lacks their placement groups"
_PINNED = "Run on any node, though they were tied to one of the old cluster"
_PARENTS = "Taken to lend their CPUs while their own tasks ran, whose waits are in their time"
_DEAD = "Actors that end with their last call, since no export has the time of a death"
_REMOVED = "Placement groups that end with their last work, since no export has the time of removal"
_SPREAD = (
    'Placement groups that keep a node for each bundle, as they had (add "strategy": "PACK" to '
    "one's row if it need not)"
)


class _Run(NamedTuple):
    """What becomes one job. `at_s` is on the tasks' clock."""

    at_s: float
    duration_s: float
    row: TaskRow | ActorRow | GroupRow
    history: History


def read_history(source: Source, beside: Sequence[str]) -> Workload:
    """The workload in an export of tasks. `beside` are the paths of the cluster's other exports."""
    exports = read_exports(source, beside)
    builder = _HistoryBuilder(exports)
    jobs = builder.jobs()
    if not jobs:
        cause = "no task in this export ever ran, and none is pending."
        raise InputError(Problem(source.name, cause, "Export again once some have."))
    remarks = (f"{what}: {count:,}." for what, count in builder.remarks.items())
    return Workload(Path(source.name).name, jobs, notes=(_ARRIVALS, *exports.notes, *remarks))


class _HistoryBuilder:
    def __init__(self, exports: Exports) -> None:
        self._exports, tasks = exports, exports.tasks
        self.remarks: Counter[str] = Counter()
        times = [t for row in tasks for t in (row.ready_s, row.start_s, row.end_s) if t is not None]
        self._last_s = max(times, default=0.0)
        arrivals = (row.ready_s or row.start_s for row in tasks if row.start_s or row.is_pending)
        self._first_s = min(filter(None, arrivals), default=self._last_s)
        self._children: dict[str, list[TaskRow]] = defaultdict(list)
        durations_s: dict[str, list[float]] = defaultdict(list)
        for row in tasks:
            self._children[row.parent_id].append(row)
            if row.start_s and row.end_s:
                durations_s[row.name].append(row.end_s - row.start_s)
        self._usual_s = {name: statistics.median(each) for name, each in durations_s.items()}
        so_far_s = sorted(
            (self._last_s - r.start_s, r.name) for r in tasks if r.start_s and not r.end_s
        )
        self._longest_so_far_s = {name: seconds for seconds, name in so_far_s}
        self._serials: Counter[str] = Counter()
        self._group_names: dict[str, str] = {}  # of their jobs, by Ray's ids
        self._requests: dict[tuple[int, int], tuple[dict[str, Any], list[str]]] = {}

    def jobs(self) -> tuple[Job, ...]:
        work = [*self._task_runs(), *self._actor_runs()]
        # The sort is stable, so a group stays ahead of work that arrives in the same instant.
        runs = sorted((*self._group_runs(work), *work), key=lambda run: run.at_s)
        return tuple(self._job(run, runs[0].at_s) for run in runs)

    def _task_runs(self) -> Iterator[_Run]:
        for row in self._exports.tasks:
            if row.kind in (CREATION, CALL, "DRIVER_TASK"):
                continue
            if row.kind == TASK and row.is_pending:
                yield self._pending_run(row, row, self._expected_s(row))
            elif row.kind != TASK or row.start_s is None:
                self.remarks[_NEVER_RAN] += 1
            else:
                yield self._started_run(row, row.start_s)

    def _started_run(self, row: TaskRow, start_s: float) -> _Run:
        if row.end_s is None:
            self.remarks[_UNFINISHED] += 1
        at_s, duration_s = row.ready_s or start_s, (row.end_s or self._last_s) - start_s
        blocked_s = self._blocked_s(row, start_s)
        return _Run(at_s, duration_s, row, History(_span_s(at_s, start_s), blocked_s=blocked_s))

    def _pending_run(
        self,
        row: TaskRow | ActorRow,
        task: TaskRow | None,
        duration_s: float,
        needs_a_cpu: bool = False,
    ) -> _Run:
        """Work that has not started. If it still lacked its arguments, it arrives at the export."""
        lacks_arguments = row.state in ("PENDING_ARGS_AVAIL", "DEPENDENCIES_UNREADY")
        at_s = self._last_s if lacks_arguments else (task and task.ready_s) or self._first_s
        return _Run(at_s, duration_s, row, History(0, needs_a_cpu, has_started=False))

    def _expected_s(self, pending: TaskRow) -> float:
        self.remarks[_PENDING if pending.name in self._usual_s else _PENDING_UNSEEN] += 1
        return self._usual_s.get(pending.name, self._longest_so_far_s.get(pending.name, 0))

    def _blocked_s(self, row: TaskRow, start_s: float) -> tuple[float, float] | None:
        """When a task waited for its children: from the first submission to the last end.

        Those count that it outlived, or all that were left at the export if it still ran then.
        """
        left_s = None if row.end_s else self._last_s
        spans = [
            (child.created_s - start_s, end_s - start_s)
            for child in self._children.get(row.id, ())
            if child.created_s and (end_s := child.end_s or left_s)
            if start_s <= child.created_s < end_s <= (row.end_s or self._last_s)
        ]
        if not spans:
            return None
        self.remarks[_PARENTS] += 1
        return min(begin_s for begin_s, _ in spans), max(end_s for _, end_s in spans)

    def _actor_runs(self) -> Iterator[_Run]:
        rows: dict[str, list[TaskRow]] = {actor_id: [] for actor_id in self._exports.actors}
        for row in self._exports.tasks:
            if row.kind in (CREATION, CALL):
                rows.setdefault(row.actor_id, []).append(row)
        for actor_id, own in rows.items():
            if run := self._actor_run(self._exports.actors.get(actor_id), own):
                yield run
            else:
                self.remarks[_NEVER_RAN] += 1

    def _actor_run(self, actor: ActorRow | None, own: list[TaskRow]) -> _Run | None:
        """An actor's life, from its row if there is one, and from its creation and calls."""
        creations = (row for row in own if row.kind == CREATION and (row.start_s or row.is_pending))
        creation = min(creations, key=lambda row: row.attempt, default=None)
        if (known := creation or actor) is None:
            return None
        ran = [row for row in own if row.start_s]
        is_dead = actor is not None and actor.state == "DEAD"
        is_alive = actor is not None and actor.state in ("ALIVE", "RESTARTING")
        # Ray gives the calls of an actor a CPU only if the actor asked for nothing.
        needs_a_cpu = not known.resources and any("CPU" in row.resources for row in own)
        backlog_s = 0 if is_dead else self._backlog_s(own)
        if not (ran or is_alive):
            run = self._pending_run(known, creation, backlog_s, needs_a_cpu)
            life_s = max(backlog_s, self._last_s - run.at_s)  # it was still wanted at the export
            return None if is_dead else run._replace(duration_s=life_s)
        # One that was made before the export begins is there from the start.
        start_s = (creation and creation.start_s) or self._first_s
        at_s = (creation and creation.ready_s) or start_s
        if is_alive or backlog_s:
            end_s = self._last_s + backlog_s
        else:
            end_s = max(row.end_s or self._last_s for row in ran)
            self.remarks[_DEAD] += 1
        return _Run(at_s, end_s - start_s, known, History(_span_s(at_s, start_s), needs_a_cpu))

    def _backlog_s(self, own: list[TaskRow]) -> float:
        """How long an actor needs for its pending calls, with as many at once as it had so far."""
        work_s = sum(self._expected_s(row) for row in own if row.is_pending)
        if not work_s:
            return 0
        spans = [(row.start_s, row.end_s) for row in own if row.start_s and row.end_s]
        changes = sorted(change for start, end in spans for change in ((start, 1), (end, -1)))
        return work_s / max([1, *itertools.accumulate(step for _, step in changes)])

    def _group_runs(self, work: Sequence[_Run]) -> Iterator[_Run]:
        groups = self._exports.groups
        if not groups:
            return
        members: dict[str, list[_Run]] = defaultdict(list)
        for run in work:
            assert not isinstance(run.row, GroupRow)
            members[place_in_group(run.row.resources)[0]].append(run)
        zone_s = history_groups.zone_s(self._exports.tasks, groups)
        for group in groups.values():
            if life := self._group_run(group, group.created_s + zone_s, members[group.id]):
                yield life
            else:
                self.remarks[_NEVER_RAN] += 1

    def _group_run(self, group: GroupRow, at_s: float, members: Sequence[_Run]) -> _Run | None:
        """A group's life. Its duration counts from when it was placed."""
        is_near = self._first_s - _NEAR_S <= at_s <= self._last_s + _NEAR_S
        if group.is_removed and not members and (group.wait_s is None or not is_near):
            return None
        wait_s = group.wait_s or 0
        if not (is_near or members):
            at_s, wait_s = self._first_s, 0
        # Two machines' clocks may put a group after its work.
        at_s = min([at_s, *(run.at_s for run in members)])
        if group.wait_s is None:
            wanted_s = 0 if group.is_removed else self._last_s - at_s
            return _Run(at_s, wanted_s, group, History(0, has_started=False))
        end_s = self._last_s
        if group.is_removed:
            self.remarks[_REMOVED] += 1
            ends_s = (run.at_s + run.history.wait_s + run.duration_s for run in members)
            end_s = max(ends_s, default=at_s)
        return _Run(at_s, end_s - at_s - wait_s, group, History(round(wait_s, 3)))

    def _job(self, run: _Run, origin_s: float) -> Job:
        row = run.row
        is_group = isinstance(row, GroupRow)
        kind = row.name.removesuffix(".__init__") or ("group" if is_group else "task")
        self._serials[kind] += 1
        name = f"{kind}-{self._serials[kind]}"
        if isinstance(row, GroupRow):
            self._group_names[row.id], request = name, self._reservation(row)
        else:
            request = self._request(row)
        return Job(
            name,
            task=kind,
            at_s=_span_s(origin_s, run.at_s),
            duration_s=_span_s(0, run.duration_s),
            history=run.history,
            **request,
        )

    def _reservation(self, group: GroupRow) -> dict[str, Any]:
        """Job's arguments for a group."""
        strategy = group.strategy or history_groups.strategy_of(group, self._exports.node_sizes)
        if not group.strategy and strategy != "PACK":
            self.remarks[_SPREAD] += 1
        if any(_is_pinned(bundle.resources, bundle.selector) for bundle in group.bundles):
            self.remarks[_PINNED] += 1
        return {
            "cpus": 0,
            "strategy": strategy,
            "bundles": tuple(_portable(bundle.resources) for bundle in group.bundles),
            "bundle_selectors": tuple(_unpinned(bundle.selector) for bundle in group.bundles),
        }

    def _request(self, row: TaskRow | ActorRow) -> dict[str, Any]:
        """Job's arguments for a task or an actor."""
        key = id(row.resources), id(row.selectors)  # equal ones are one object
        if key not in self._requests:
            self._requests[key] = self._new_request(row)
        request, remarks = self._requests[key]
        self.remarks.update(remarks)
        return request

    def _new_request(self, row: TaskRow | ActorRow) -> tuple[dict[str, Any], list[str]]:
        """Also gives remarks on what is left out as the old cluster's own."""
        amounts, (group_id, index) = _portable(row.resources), place_in_group(row.resources)
        remarks = [_PINNED] if _is_pinned(row.resources, row.selectors[0]) else []
        inside = None
        if group_id in self._group_names:
            is_known = index < len(self._exports.groups[group_id].bundles)
            inside = Membership(self._group_names[group_id], index if is_known else -1)
        elif group_id:
            remarks.append(_UNGROUPED)
        return {
            "cpus": amounts.pop("CPU", 0),
            "gpus": amounts.pop("GPU", 0),
            "memory_bytes": round(amounts.pop("memory", 0)),
            "resources": amounts,
            "label_selector": _unpinned(row.selectors[0]),
            "fallback_selectors": tuple(map(_unpinned, row.selectors[1:])),
            "inside": inside,
        }, remarks


def _span_s(from_s: float, to_s: float) -> float:
    """The time between two moments, or 0 if two machines' clocks put them the wrong way round."""
    return max(0.0, round(to_s - from_s, 3))


def _is_pinned(resources: Resources, selector: Mapping[str, str]) -> bool:
    return NODE_ID_LABEL in selector or any(map(_ADDRESS.fullmatch, resources))


def _portable(resources: Resources) -> dict[str, float]:
    """The resources by their plain names, without those that only the old cluster had."""
    plain = {
        grouped[1] if (grouped := GROUP_RESOURCE.fullmatch(name)) else name: amount
        for name, amount in resources.items()
    }
    return {n: x for n, x in plain.items() if n != "bundle" and not _ADDRESS.fullmatch(n)}


def _unpinned(selector: Mapping[str, str]) -> dict[str, str]:
    return {key: text for key, text in selector.items() if key != NODE_ID_LABEL}
