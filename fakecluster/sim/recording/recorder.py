"""Watches a simulated world, and makes a RunRecord of what it saw."""

from __future__ import annotations

import dataclasses
import importlib.metadata
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from fakecluster.record import events
from fakecluster.record.run import (
    JobRecord,
    MachineRecord,
    RunRecord,
)
from fakecluster.sim.recording.usage_meter import UsageMeter
from fakecluster.sim.world.cloud import FIRST_HEAD
from fakecluster.sim.world.kube.fleet import SharedMachine
from fakecluster.sim.world.leases import Lease
from fakecluster.sim.world.nodes import Node
from fakecluster.sim.world.world import World

_STAMPS = {
    events.NODE_ALIVE: "joined_s",
    events.NODE_DEAD: "left_s",
    events.NODE_TERMINATED: "terminated_s",
}


class Recorder:
    """Notes what a world does, and changes nothing in it. Make it before any work starts."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._spec = world.spec  # as it was before any change
        self._busy_since_s: dict[str, float] = {}
        self._busy: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self._pending: list[tuple[float, int]] = [(0.0, 0)]
        self._meter = UsageMeter(world)
        world.on_node_change.append(self._note_node)
        world.on_node_death.append(self._note_node)
        world.on_settled.append(self._note_pending)

    def record(self, jobs: Iterable[JobRecord], order: str = "", **fields: Any) -> RunRecord:
        """The run up to now. `fields` are those of RunRecord that the world does not know."""
        end_s, spec = self._world.now, self._spec
        settings = {
            "Ray": importlib.metadata.version("ray"),
            "autoscaler": spec.autoscaler or "off",
            "idle timeout": f"{spec.idle_timeout_s / 60:g} min",
            "seed": str(self._world.seed),
        }
        machines = tuple(self._machines(end_s))
        prices = {pool.name: pool.usd_per_hour for pool in (spec.head, *spec.pools)}
        # Where a pod counts as a machine, its price says nothing of one that has grown.
        grown = {event.pool for event in self._world.events if event.kind == events.POD_RESIZED}
        prices |= dict.fromkeys(grown - spec.packing.keys())
        return RunRecord(
            end_s=end_s,
            settings=settings | ({"order": order} if order else {}),
            usd_per_hour=prices | {m.pool: prices.get(m.pool) for m in machines},
            machines=machines,
            fleet=tuple(self._fleet(machines, end_s)),
            usage=tuple(self._meter.usage(machines)),
            jobs=tuple(jobs),
            pending=tuple(self._pending),
            events=tuple(self._world.events),
            **fields,
        )

    def _machines(self, end_s: float) -> Iterable[MachineRecord]:
        head = self._world.head
        known: dict[str, dict[str, Any]] = {
            FIRST_HEAD: {"pool": head.pool, "launched_s": 0.0, "is_head": True}
        }
        for event in self._world.events:
            if event.kind == events.LAUNCH_REQUESTED:
                known[event.node] = {"pool": event.pool, "launched_s": event.time_s}
            elif event.kind == events.HEAD_LAUNCHED:
                known[event.node] = {"pool": head.pool, "launched_s": event.time_s, "is_head": True}
            elif event.kind == events.NODE_ALIVE and "joined_s" in known[event.node]:
                del known[event.node]["left_s"]  # an updater has started Ray on it again
            elif event.kind in _STAMPS:
                known[event.node][_STAMPS[event.kind]] = event.time_s
        for name, fields in known.items():
            still_busy = [(self._busy_since_s[name], end_s)] if name in self._busy_since_s else []
            if home := self._world.fleet.homes.get(name):
                fields["on"] = home.name
            yield MachineRecord(name, busy=(*self._busy.get(name, ()), *still_busy), **fields)

    def _fleet(self, nodes: Iterable[MachineRecord], end_s: float) -> Iterable[MachineRecord]:
        pods_on: dict[SharedMachine, list[MachineRecord]] = defaultdict(list)
        for pod in (each for each in nodes if each.on):
            pods_on[self._world.fleet.homes[pod.name]].append(pod)
        for machine, pods in pods_on.items():
            last_s = end_s if machine.removed_s is None else machine.removed_s
            yield MachineRecord(
                machine.name,
                machine.pool,
                machine.launched_s,
                joined_s=machine.ready_s if (machine.ready_s or 0) <= last_s else None,
                terminated_s=machine.removed_s,
                is_head=any(pod.is_head for pod in pods),
                busy=_merged(span for pod in pods for span in pod.busy),
                instance_type=machine.kind.name,
            )

    def _note_node(self, node: Node) -> None:
        busy = node.alive and node.busy
        if busy == (node.name in self._busy_since_s):
            return
        now, spans = self._world.now, self._busy[node.name]
        if busy:
            goes_on = spans and spans[-1][1] == now
            self._busy_since_s[node.name] = spans.pop()[0] if goes_on else now
        else:
            spans.append((self._busy_since_s.pop(node.name), now))

    def _note_pending(self) -> None:
        world, pending = self._world, self._pending
        count = world.scheduler.waiting_count
        count += len(world.groups.waiting)
        if pending and pending[-1][0] == world.now:
            pending.pop()  # only an instant's last state lasts
        if not pending or pending[-1][1] != count:
            pending.append((world.now, count))


def _merged(spans: Iterable[tuple[float, float]]) -> tuple[tuple[float, float], ...]:
    """The stretches of time that lie in any of the spans."""
    merged: list[tuple[float, float]] = []
    for start_s, end_s in sorted(spans):
        if merged and start_s <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end_s)
        else:
            merged.append((start_s, end_s))
    return tuple(merged)


class LeaseLog:
    """A program's tasks and actors as jobs. Each attempt is a job, since a retry is a new lease."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._jobs: list[JobRecord] = []
        self._open: dict[Lease, int] = {}
        self.finished_count = 0
        world.on_lease_request.append(self._note_request)
        world.on_lease_grant.append(self._note_grant)
        world.on_lease_release.append(self._note_release)

    def job_records(self) -> tuple[JobRecord, ...]:
        return tuple(self._jobs)

    def _note_request(self, lease: Lease) -> None:
        self._open[lease] = len(self._jobs)
        self._jobs.append(JobRecord(lease.name, ready_s=self._world.now))

    def _note_grant(self, lease: Lease) -> None:
        if lease in self._open and lease.node:
            number, now = self._open[lease], self._world.now
            job, pool, node = self._jobs[number], lease.node.pool, lease.node.name
            self._jobs[number] = JobRecord(
                job.name, job.ready_s, now, None, self._waited_s(job), pool, node, attempts=1
            )

    def _note_release(self, lease: Lease) -> None:
        number = self._open.pop(lease, None)
        if number is None:
            return
        job = self._jobs[number]
        if lease.node is None:
            self._jobs[number] = dataclasses.replace(job, wait_s=self._waited_s(job))
        elif lease.node.alive:
            self._jobs[number] = dataclasses.replace(job, finish_s=self._world.now)
            self.finished_count += 1

    def _waited_s(self, job: JobRecord) -> float:
        return round(self._world.now - (job.ready_s or 0), 9)
