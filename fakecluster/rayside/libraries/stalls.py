"""Tells the program's progress from the polls of the libraries' controllers, which never end.

It looks at every stack. The program is at work if the user's code has moved since the last look, or
waits for a timer of its own, or if a fault is still to come.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.catalog import SERVE, library_of
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.kernel.strand import Strand
from fakecluster.sim.world.resources import Amounts, to_floats
from fakecluster.sim.world.rest import ALLOCATION_TIMEOUT_S, BOOT, ClusterProgress
from fakecluster.spec.pools import is_implicit

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session

_PATIENCE_S = 120
_SERVE_PATIENCE_S = 1200  # twice the default wait before it scales down, which may make room
_LOOP_STEP = "asyncio.base_events._run_once"
_LONGEST_POLL_NS = 30 * NS_PER_S


class LibraryProgress(ClusterProgress):
    def __init__(self, session: Session) -> None:
        super().__init__(session.world)
        self.pollers = session.libraries_used
        self._grants = 0

    def patience_s(self, waits: Mapping[str, float]) -> float:
        if not all(map(self._could_ever_fit, self._waiting_needs())):
            return _PATIENCE_S + 2 * waits.get(BOOT, 0)  # for the work that does fit
        own_s = _SERVE_PATIENCE_S if SERVE in self.pollers else _PATIENCE_S
        under_fault_s = 2 * ALLOCATION_TIMEOUT_S if self._world.faults else 0
        return max(own_s + super().patience_s(waits), under_fault_s)

    def _waiting_needs(self) -> Iterator[Amounts]:
        yield from (request.need for request, _ in self._world.scheduler.waiting())
        for group in self._world.groups.waiting:
            yield from (bundle.amounts for bundle in group.bundles)

    def _could_ever_fit(self, need: Amounts) -> bool:
        sizes = [node.registered_resources() for node in self._world.nodes.values()]
        sizes += [pool.ray_resources for pool in self._world.spec.pools]
        asked = [
            (name, amount) for name, amount in to_floats(need).items() if not is_implicit(name)
        ]
        return any(all(size.get(name, 0) >= amount for name, amount in asked) for size in sizes)

    def _has_worked(self) -> bool:
        world, kernel = self._world, self._world.kernel
        has_placed, self._grants = self._grants != world.grants, world.grants
        # Train starts actors each time that it tries again for its group.
        if has_placed and not world.groups.waiting:
            return True
        strands = (kernel.main, *kernel.strands)
        if any(map(self._is_at_work, strands)):
            return True
        alarms = {strand.alarm for strand in strands}
        return any(timer not in alarms for timer in kernel.clock.foreground_after(NS_PER_S))

    def _is_at_work(self, strand: Strand) -> bool:
        stack = list(frames.stack(frames.of_thread(strand.thread_id)))
        if strand.is_daemon and not any(map(frames.is_users, stack)):
            return False
        running = next((f for f in stack if frames.name_of(f) == _LOOP_STEP), None)
        if running is not None:
            chains = map(_chain, asyncio.all_tasks(running.f_locals["self"]))
            if any(_moves_or_sleeps(chain, _is_timed(chain)) for chain in chains):
                return True
            # The loop's own wait is timed by any of its coroutines. One of them may also block.
            return _moves_or_sleeps(stack[: stack.index(running)], strand.alarm is not None)
        left_ns = strand.alarm.due_ns - self._world.kernel.clock.now_ns if strand.alarm else 0
        is_patient = strand.is_driver and left_ns > _LONGEST_POLL_NS
        return is_patient or _moves_or_sleeps(stack, strand.alarm is not None)


def _moves_or_sleeps(stack: list[FrameType], is_timed: bool) -> bool:
    """Whether user code in a stack, innermost first, is in a new call, or a timed wait."""
    depth = next((index for index, frame in enumerate(stack) if _is_callers(frame)), 0)
    if not depth:
        return False
    # The flag marks the call as seen. Keeping the frame would keep its refs alive.
    call = stack[depth - 1]
    is_new, call.f_trace_lines = call.f_trace_lines, False
    return is_new or (is_timed and not any(library_of(frames.module_of(f)) for f in stack[:depth]))


def _is_callers(frame: FrameType) -> bool:
    module = frames.module_of(frame)
    is_rays = module.partition(".")[0] == "ray" and ".tests." not in module
    return not is_rays and bool(frames.is_simulated(module, frame.f_code.co_filename))


def _chain(task: asyncio.Task[Any]) -> list[FrameType]:
    chain: list[FrameType] = []
    step: Any = task.get_coro()
    while frame := getattr(step, "cr_frame", None) or getattr(step, "gi_frame", None):
        chain.insert(0, frame)
        step = getattr(step, "cr_await", None) or getattr(step, "gi_yieldfrom", None)
    return chain


def _is_timed(chain: list[FrameType]) -> bool:
    timed = ("asyncio.tasks.sleep", "asyncio.tasks.wait_for")
    return any(frames.name_of(frame) in timed for frame in chain)
