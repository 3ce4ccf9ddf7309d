"""Notices that only the libraries' controllers still run. They would poll for ever.

It looks at every stack now and then. There is hope while the user's code has moved since the last
look, or waits for a timer of its own; and while a machine boots or a fault is still to come.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.catalog import SERVE, library_of
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.kernel.strand import Strand
from fakecluster.sim.world.resources import Amounts, to_floats
from fakecluster.spec.pools import is_implicit

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session

_PATIENCE_S = 120
_SERVE_PATIENCE_S = 1200  # twice the default wait before it scales down, which may make room
_FAULT_PATIENCE_S = 7200  # twice the wait before v2 tries another pool
_LOOP_STEP = "asyncio.base_events._run_once"
_LONGEST_POLL_NS = 30 * NS_PER_S


class Stalls:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._world = session.world
        self._kernel = session.world.kernel
        self._hoped_s = 0.0
        self._grants = 0

    def look(self) -> str | None:
        """Why the driver's wait can never end, if it cannot."""
        world, used = self._world, self._session.libraries_used
        moved, self._grants = self._grants != world.grants, world.grants
        # Train starts actors each time that it tries again for its group.
        if (moved and not world.groups.waiting) or self._has_hope():
            self._hoped_s = world.now
        quiet_s = world.now - self._hoped_s
        if quiet_s < _PATIENCE_S or quiet_s < self._patience_s():
            return None
        self._hoped_s = world.now
        return f"{' and '.join(sorted(used))} only polled for {quiet_s:.0f} s, and nothing else ran"

    def _patience_s(self) -> float:
        world = self._world
        if not all(map(self._could_ever_fit, self._waiting_needs())):
            return _PATIENCE_S
        if world.faults:
            return _FAULT_PATIENCE_S
        has_idle = any(not (node.is_head or node.busy) for node in world.nodes.values())
        timeouts = [world.spec.idle_timeout_s, *(p.idle_timeout_s or 0 for p in world.spec.pools)]
        own_s = _SERVE_PATIENCE_S if SERVE in self._session.libraries_used else _PATIENCE_S
        return own_s + (max(timeouts) if has_idle and world.spec.autoscaler else 0)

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

    def _has_hope(self) -> bool:
        kernel = self._kernel
        strands = (kernel.main, *kernel.strands)
        if any(machine.boot is not None for machine in self._world.cloud.machines.values()):
            return True
        if any(map(self._gives_hope, strands)):
            return True
        alarms = {strand.alarm for strand in strands}
        return any(timer not in alarms for timer in kernel.clock.foreground_after(NS_PER_S))

    def _gives_hope(self, strand: Strand) -> bool:
        stack = list(frames.stack(frames.of_thread(strand.thread_id)))
        if strand.is_daemon and not any(map(frames.is_users, stack)):
            return False
        running = next((f for f in stack if frames.name_of(f) == _LOOP_STEP), None)
        if running is not None:
            chains = map(_chain, asyncio.all_tasks(running.f_locals["self"]))
            if any(_is_hopeful(chain, _is_timed(chain)) for chain in chains):
                return True
            # The loop's own wait is timed by any of its coroutines. One of them may also block.
            return _is_hopeful(stack[: stack.index(running)], strand.alarm is not None)
        left_ns = strand.alarm.due_ns - self._kernel.clock.now_ns if strand.alarm else 0
        is_patient = strand.is_driver and left_ns > _LONGEST_POLL_NS
        return is_patient or _is_hopeful(stack, strand.alarm is not None)


def _is_hopeful(stack: list[FrameType], is_timed: bool) -> bool:
    """`stack` has its innermost frame first."""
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
