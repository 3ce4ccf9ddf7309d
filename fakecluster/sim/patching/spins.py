"""A task that spins holds its CPU, and lets the others run.

Computing takes no virtual time, so a loop that never waits would stop the clock. Nothing can tell
such a loop from a long one. So after a while it is made to wait as long as it has computed: from
then on virtual time passes as real time does, as it would on real Ray, and never faster.
"""

from __future__ import annotations

import dis
import functools
import logging
import random
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.kernel.preemption import call_in
from fakecluster.sim.kernel.strand import Strand

_WHILE_LOOP_GRACE_S = 2.0  # of CPU time; a `for` loop is far more likely to end
_OTHER_GRACE_S = 15.0
_SLICE_S = 0.05
_DO_NOTHING = frozenset({"NOP", "EXTENDED_ARG", "JUMP_ABSOLUTE", "JUMP_BACKWARD"})


class Spins:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._known: set[CodeType] = set()  # those that have used up their grace

    def look(self, strand: Strand, cpu_s: float) -> None:
        """Called by the watchdog, while `strand` runs and has computed for `cpu_s`."""
        if cpu_s < _SLICE_S or (strand.is_driver and not self._kernel.has_ready_thread()):
            return
        stack = list(frames.stack(frames.of_thread(strand.thread_id)))
        own = list(filter(frames.is_users, stack))
        if not own or any(map(frames.is_import, stack)):  # its lock would stop the others for real
            return
        looping = next(filter(_while_loop, own), None)
        frame = looping or own[0]
        is_empty = looping is not None and _DO_NOTHING.issuperset(_while_loop(looping))
        is_likely_endless = looping and not _is_called_back(stack[stack.index(frame) :])
        grace_s = _WHILE_LOOP_GRACE_S if is_likely_endless else _OTHER_GRACE_S
        if not is_empty and frame.f_code not in self._known:
            if cpu_s < grace_s:
                return
            self._known.add(frame.f_code)
            logging.getLogger("fakecluster").warning(
                "%s has computed for %.0f s without waiting, at %s:%s. While it goes on, virtual "
                "time passes no faster than real time, and other tasks run in between. They share "
                "the globals of imported modules, and the run may not repeat exactly.",
                *(strand.name, cpu_s, frame.f_code.co_filename, frame.f_lineno),
            )
        turn = self._kernel.turns
        give_way = functools.partial(self._give_way, turn, None if is_empty else cpu_s)
        call_in(strand, frame, give_way)

    def _give_way(self, turn: int, seconds: float | None) -> None:
        __tracebackhide__ = True
        kernel = self._kernel
        if kernel.turns == turn and kernel.on_strand():  # it may have waited by itself meanwhile
            # It did not ask to wait, so its seeded numbers must go on where they were.
            generators = _global_generators()
            states = [get_state() for get_state, _ in generators]
            kernel.wait_interruptibly(lambda: False, "the end of its own loop", seconds)
            for (_, set_state), state in zip(generators, states, strict=True):
                set_state(state)


def _global_generators() -> list[tuple[Callable[[], Any], Callable[[Any], object]]]:
    found: list[Any] = [(random.getstate, random.setstate)]
    if numpy := sys.modules.get("numpy.random"):
        found.append((numpy.get_state, numpy.set_state))
    if torch := sys.modules.get("torch.random"):
        found.append((torch.get_rng_state, torch.set_rng_state))
    return found


def _is_called_back(stack: list[FrameType]) -> bool:
    """Whether a library stands between frames of the user's. It may hold a real lock."""
    own = [index for index, frame in enumerate(stack) if frames.is_users(frame)]
    return own[-1] - own[0] >= len(own)


def _while_loop(frame: FrameType) -> list[str]:
    """The instructions of the innermost `while` loop that the frame is in, if any."""
    instructions = list(dis.get_instructions(frame.f_code))
    for jump in instructions:
        is_jump = jump.opcode in dis.hasjrel or jump.opcode in dis.hasjabs
        if is_jump and jump.argval <= frame.f_lasti <= jump.offset:
            names = [i.opname for i in instructions if jump.argval <= i.offset <= jump.offset]
            if next(name for name in names if name != "EXTENDED_ARG") != "FOR_ITER":
                return names
    return []
