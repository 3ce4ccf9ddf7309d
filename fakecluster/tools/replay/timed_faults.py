"""Faults from a file or a command line: checked, then started and healed on time."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence

from fakecluster.errors import InputError, Problem, UnknownName, unknown_name
from fakecluster.formats.values import printable, quoted
from fakecluster.injection.injector import Heal, Injector
from fakecluster.record import events
from fakecluster.sim.world.cloud import FIRST_HEAD
from fakecluster.sim.world.world import World
from fakecluster.spec import faults
from fakecluster.spec.pools import ClusterSpec
from fakecluster.spec.units import format_clock
from fakecluster.spec.workload import TimedFault, Workload

MAX_FACTOR = 1000


def check_faults(workload: Workload, spec: ClusterSpec) -> None:
    """Raise an InputError for the faults that name what this cluster cannot have."""
    problems = []
    for number, timed in enumerate(workload.faults):
        try:
            check_fault(timed.fault, spec)
        except ValueError as error:
            problems.append(
                Problem(workload.name, f"faults[{number}]: {printable(str(error), 999)}")
            )
    if problems:
        raise InputError(*problems)


def faults_for(workload: Workload, spec: ClusterSpec, others: Sequence[ClusterSpec]) -> Workload:
    """The workload without the faults that only one of the `others` can have."""

    def suits(timed: TimedFault, cluster: ClusterSpec) -> bool:
        try:
            check_fault(timed.fault, cluster)
        except ValueError:
            return False
        return True

    elsewhere = [
        timed
        for timed in workload.faults
        if not suits(timed, spec) and any(suits(timed, other) for other in others)
    ]
    kept = tuple(timed for timed in workload.faults if timed not in elsewhere)
    if not elsewhere:
        return workload
    return dataclasses.replace(workload, faults=kept, faults_elsewhere=tuple(elsewhere))


def check_fault(fault: faults.Fault, spec: ClusterSpec) -> None:
    pools = [pool.name for pool in spec.pools]
    if (pool := getattr(fault, "pool", None)) is not None and pool not in pools:
        raise unknown_name("pool", pool, pools)
    if (node := getattr(fault, "node_id", None)) is not None:
        match = re.fullmatch(r"(.*)-[1-9]\d*", node)
        if node == FIRST_HEAD and isinstance(fault, faults.SilentNode):
            raise ValueError("a silent head is not simulated. Write a crash, or name a worker.")
        if node != FIRST_HEAD and not (match and match[1] in (FIRST_HEAD, *pools)):
            example = f"{pools[0] if pools else 'gpu'}-1"
            raise ValueError(f"no node is named {quoted(node)}. Write head, or one like {example}.")
    if isinstance(fault, faults.ConfigChange):
        fault.applied_to(spec)
    _check_factor(fault)


def _check_factor(fault: faults.Fault) -> None:
    if isinstance(fault, faults.SlowNode | faults.SlowLink) and not 1 <= fault.factor <= MAX_FACTOR:
        raise ValueError(
            f"factor is {fault.factor:g}. Write how many times slower it is, "
            f"from 1 to {MAX_FACTOR:,}."
        )


class FaultSchedule:
    """Starts and heals timed faults. Their times count from the call that gives them."""

    def __init__(self, world: World, injector: Injector) -> None:
        self._world, self._injector = world, injector
        self.notes: list[str] = []  # one for each of the workload's that has done nothing
        self._not_yet_due: dict[int, TimedFault] = {}
        self.changes_to_come = 0

    def start(self, workload: Workload) -> None:
        """A workload's. Under other settings, the autoscaler may well launch other nodes."""
        for timed in workload.faults_elsewhere:
            self.notes.append(f"{timed.fault!r} applies only where its pool exists.")
        self._not_yet_due = dict(enumerate(workload.faults))
        for number, timed in enumerate(workload.faults):
            self._after(timed.at_s or None, functools.partial(self._start, number))

    def record_missed(self) -> None:
        """When the run ends, record an event for each of the workload's that never happened."""
        for timed in self._not_yet_due.values():
            self._note_miss(timed, "the run had ended")
        for note in self.notes:
            self._world.record(events.FAULT_MISSED, detail=note)

    def inject(self, timed: TimedFault) -> Heal:
        """One that a user gives to a running cluster, where a wrong name is an error."""
        _check_factor(timed.fault)
        if timed.at_s:  # a name that is wrong would otherwise show only when the fault is due
            check_fault(timed.fault, self._world.spec)
        return self._ending(self._injector.inject(timed.fault, timed.at_s), timed, timed.at_s)

    def _after(self, delay_s: float | None, change: Callable[[], object]) -> None:
        def make() -> None:
            self.changes_to_come -= 1
            change()

        self.changes_to_come += 1
        if delay_s is None:
            make()
        else:
            self._injector.after(delay_s, make)

    def _ending(self, heal: Heal, timed: TimedFault, starts_in_s: float = 0) -> Heal:
        if timed.for_s is not None:
            self._after(starts_in_s + timed.for_s, heal)
        return heal

    def _start(self, number: int) -> None:
        timed = self._not_yet_due.pop(number)
        try:
            if self._lacks_victim(timed.fault):
                self._note_miss(timed, "there was no such node")
            else:
                self._ending(self._inject_or_await_node(timed.fault), timed)
        except UnknownName:
            self._note_miss(timed, "there was no such pool")

    def _lacks_victim(self, fault: faults.Fault) -> bool:
        """Whether the node that it should end is yet to come, or has gone already."""
        if not isinstance(fault, faults.ENDING_A_NODE):
            return False
        name = self._world.head.name if fault.node_id == FIRST_HEAD else fault.node_id
        machine = self._world.cloud.machines.get(name)
        ends_only_ray = isinstance(fault, faults.Crash) and fault.keep_instance
        return machine is None or (ends_only_ray and not machine.node.alive)

    def _note_miss(self, timed: TimedFault, why: str) -> None:
        self.notes.append(f"{timed.fault!r} did nothing at {format_clock(timed.at_s)}: {why}.")

    def _inject_or_await_node(self, fault: faults.Fault) -> Heal:
        """A fault that lasts can wait for its node. Meanwhile a note says so."""
        world = self._world
        name = getattr(fault, "node_id", FIRST_HEAD)
        if name == FIRST_HEAD or name in world.cloud.machines:
            return self._injector.inject(fault, 0)
        note = f"{fault!r} did nothing: there was no such node while it lasted."
        self.notes.append(note)
        heals: list[Heal] = []

        def on_event(event: events.Event) -> None:
            if event.kind == events.NODE_ALIVE and event.node == name and not heals:
                self.notes.remove(note)
                heals.append(self._injector.inject(fault, 0))

        def heal() -> None:
            world.on_event.remove(on_event)
            for each in heals:
                each()

        world.on_event.append(on_event)
        return heal
