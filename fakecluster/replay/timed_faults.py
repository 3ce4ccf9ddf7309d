"""A workload's faults: checked against the cluster, then started and healed on time."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

from fakecluster.errors import InputError, Problem, UnknownName, unknown_name
from fakecluster.formats.values import printable, quoted
from fakecluster.replay.slow_faults import check_factor, inject_or_await_node
from fakecluster.spec import faults
from fakecluster.spec.pools import ClusterSpec
from fakecluster.spec.units import format_clock
from fakecluster.spec.workload import TimedFault, Workload
from fakecluster.world.injection import Injector
from fakecluster.world.world import World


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


def check_fault(fault: faults.Fault, spec: ClusterSpec) -> None:
    pools = [pool.name for pool in spec.pools]
    if (pool := getattr(fault, "pool", None)) is not None and pool not in pools:
        raise unknown_name("pool", pool, pools)
    if (node := getattr(fault, "node_id", None)) is not None:
        match = re.fullmatch(r"(.*)-[1-9]\d*", node)
        if not (match and match[1] in pools):
            example = f"{pools[0] if pools else 'gpu'}-1"
            raise ValueError(f"no worker is named {quoted(node)}. Write one like {example}.")
    if isinstance(fault, faults.ConfigChange):
        fault.applied_to(spec)
    check_factor(fault)


class FaultSchedule:
    def __init__(self, world: World, injector: Injector) -> None:
        self._world, self._injector = world, injector
        self.notes: list[str] = []
        self.changes_to_come = 0

    def start(self, timed_faults: Iterable[TimedFault]) -> None:
        """Their times count from now."""
        for timed in timed_faults:
            self.changes_to_come += 1
            if timed.at_s:
                self._injector.after(timed.at_s, functools.partial(self._start, timed))
            else:
                self._start(timed)

    def _start(self, timed: TimedFault) -> None:
        self.changes_to_come -= 1
        try:
            heal = inject_or_await_node(self._world, self._injector, timed.fault, self.notes)
        except UnknownName:  # under other settings, the autoscaler may well have launched it
            when = format_clock(timed.at_s)
            self.notes.append(f"{timed.fault!r} did nothing at {when}: there was no such node.")
            return

        def end() -> None:
            self.changes_to_come -= 1
            heal()

        if timed.for_s is not None:
            self.changes_to_come += 1
            self._injector.after(timed.for_s, end)
