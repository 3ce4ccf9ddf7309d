"""Records each cluster that a script runs on, and joins the records into that of one run."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from fakecluster.record.run import RunRecord, StatusHistory
from fakecluster.sim.recording.recorder import LeaseLog, Recorder
from fakecluster.spec.pools import ClusterSpec
from fakecluster.tools.replay.status_log import StatusLog

if TYPE_CHECKING:
    from fakecluster.backends.simulated import SimulatedCluster

_DURATIONS = ("wait_s",)  # any other field in seconds is a moment


class ClusterLog:
    """Records one cluster from now until it stops."""

    def __init__(self, cluster: SimulatedCluster, keep_statuses: bool) -> None:
        self.cluster, world = cluster, cluster.world
        self.jobs, self._recorder = LeaseLog(world), Recorder(world)
        self._statuses: StatusLog | None = None
        self._ended: RunRecord | None = None
        world.on_stop.append(self._end)
        if keep_statuses:  # by a timer, since the cluster may still be starting
            cluster.session.injector.after(0, self._watch_statuses, background=True)

    def uses(self, spec: ClusterSpec) -> bool:
        """Whether a driver has connected, and the cluster has the pools of `spec`."""
        return bool(self.cluster.session.runtime.jobs) and self.cluster.spec.pools == spec.pools

    def record(self) -> RunRecord:
        if self._ended is None and self._statuses is not None:
            self._statuses.look()
        return self._ended or self._record_so_far()

    def _watch_statuses(self) -> None:
        self._statuses = StatusLog(self.cluster)

    def _end(self) -> None:
        self._ended = self._record_so_far()

    def _record_so_far(self) -> RunRecord:
        statuses = self._statuses.history() if self._statuses else StatusHistory()
        jobs = self.jobs.job_records()
        return self._recorder.record(jobs, workload="", cluster="", statuses=statuses)


def joined(logs: list[ClusterLog]) -> RunRecord:
    """One cluster after the other. From the second on, nodes have its number: `head#2`."""
    first_world = logs[0].cluster.world
    *earlier, last = (
        (first_world.seconds_at(log.cluster.world.started_ns), log.record()) for log in logs
    )
    used = [(at_s, _with_machines_ended(each)) for at_s, each in earlier if each.jobs or each.end_s]
    parts = [
        _moved(record, at_s, f"#{number}" if number > 1 else "")
        for number, (at_s, record) in enumerate([*used, last], start=1)
    ]
    lists: dict[str, Any] = {
        name: tuple(item for part in parts for item in getattr(part, name))
        for name in ("machines", "jobs", "usage", "pending", "events")
    }
    prices = {pool: usd for part in parts for pool, usd in part.usd_per_hour.items()}
    statuses = _joined_statuses([part.statuses for part in parts])
    return dataclasses.replace(parts[-1], usd_per_hour=prices, statuses=statuses, **lists)


def _with_machines_ended(record: RunRecord) -> RunRecord:
    machines = (
        dataclasses.replace(machine, terminated_s=record.end_s)
        if machine.terminated_s is None
        else machine
        for machine in record.machines
    )
    return dataclasses.replace(record, machines=tuple(machines))


def _moved(record: RunRecord, by_s: float, suffix: str) -> RunRecord:
    """The record as it would be `by_s` later, with the suffix on the name of each node."""
    if not (by_s or suffix):
        return record

    def move(item: Any, **changes: Any) -> Any:
        for field in dataclasses.fields(item):
            value = getattr(item, field.name)
            if field.name.endswith("_s") and field.name not in _DURATIONS and value is not None:
                changes[field.name] = round(value + by_s, 9)
            elif field.name == "node" and value:
                changes["node"] = value + suffix
        return dataclasses.replace(item, **changes)

    machines = (
        move(each, name=each.name + suffix, busy=tuple((a + by_s, b + by_s) for a, b in each.busy))
        for each in record.machines
    )
    changes = tuple(map(move, record.statuses.changes))
    moved: RunRecord = move(
        record,
        machines=tuple(machines),
        jobs=tuple(map(move, record.jobs)),
        events=tuple(map(move, record.events)),
        pending=tuple((time_s + by_s, count) for time_s, count in record.pending),
        statuses=dataclasses.replace(record.statuses, changes=changes),
    )
    return moved


def _joined_statuses(histories: list[StatusHistory]) -> StatusHistory:
    paragraphs: list[str] = []
    changes = []
    for history in histories:
        first = len(paragraphs)
        paragraphs += history.paragraphs
        changes += [
            dataclasses.replace(
                change,
                text=tuple(first + number for number in change.text),
                verbose_text=tuple(first + number for number in change.verbose_text),
            )
            for change in history.changes
        ]
    return StatusHistory(tuple(paragraphs), tuple(changes), histories[-1].interval_s)
