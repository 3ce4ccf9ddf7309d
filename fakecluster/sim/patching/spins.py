"""A task that spins holds its CPU, and lets the others run.

Computing takes no virtual time, so a loop that waits for other code to change something would stop
the clock for good. Nothing tells every such loop from a long one, but its shape is a good guide to
how long it should get. After that it gives way, as `kernel/spinners.py` describes.
"""

from __future__ import annotations

import functools
import itertools
import logging
from types import FrameType

from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.kernel.preemption import call_in
from fakecluster.sim.kernel.strand import Strand
from fakecluster.sim.patching.loop_shapes import Shape, shapes_around

# The CPU seconds that a loop may compute without waiting.
_GRACE_S = {
    Shape.EMPTY: 0.0,
    Shape.WAITING: 2.0,
    Shape.TIMED: 2.0,
    Shape.UNCLEAR: 15.0,
    Shape.COUNTING: 60.0,
}
_NEEDS_OTHERS = (Shape.WAITING, Shape.TIMED)  # computing faster would not end them
_TRACED_SLOWDOWN = 5  # under coverage or a debugger
_SLICE_S = 0.005  # between two waits of a loop that gives way
_LOOK_S = 0.05  # between two looks at any other
_AGREEING_LOOKS = 10  # a single look may catch a computation at a place that is not typical
_WHY = "the end of its own loop"


class Spins:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._turn = -1  # that the next two belong to
        self._looked_s = 0.0
        self._overdue_looks = 0

    def look(self, strand: Strand, cpu_s: float) -> None:
        """Called by the watchdog, while `strand` runs and has computed for `cpu_s`."""
        kernel = self._kernel
        turn = kernel.turns
        if turn != self._turn:
            self._turn, self._looked_s, self._overdue_looks = turn, 0, 0
        is_resumed = strand.resumed_turn == turn
        if cpu_s - self._looked_s < (_SLICE_S if is_resumed else _LOOK_S):
            return
        self._looked_s = cpu_s
        stack = list(frames.stack(frames.of_thread(strand.thread_id)))
        if any(map(frames.is_import, stack)):  # its lock would stop the others for real
            return
        if (
            loop := _least_finite_loop(_users_part(stack)) or _librarys_loop(strand, stack)
        ) is None:
            return
        frame, shape = loop
        if strand.is_driver and not self._may_stop_driver(shape):
            return
        known = [each for each in stack if each.f_code in kernel.waiting_loops]
        is_known = bool(known) if is_resumed else frame in known and shape in _NEEDS_OTHERS
        if shape is not Shape.EMPTY and not is_known:
            if not self._is_overdue(strand, shape, cpu_s):
                return
            self._announce(strand, frame, cpu_s)
        computed_s = None if shape is Shape.EMPTY else cpu_s if is_known else 0
        call_in(strand, frame, functools.partial(self._give_way, turn, computed_s))

    def _may_stop_driver(self, shape: Shape) -> bool:
        kernel = self._kernel
        may_wait = kernel.clock.follows_real_time or shape is not Shape.COUNTING
        may_wait = shape is Shape.TIMED or (may_wait and bool(kernel.strands))
        return shape is not Shape.EMPTY and (may_wait or kernel.has_ready_thread())

    def _is_overdue(self, strand: Strand, shape: Shape, cpu_s: float) -> bool:
        grace_s = _GRACE_S[shape]
        if self._kernel.main.waiting_for == "sleep":  # so it may not want the loop's result at all
            grace_s = min(grace_s, _GRACE_S[Shape.UNCLEAR])
        if self._kernel.clock.follows_real_time:
            grace_s = 0
        elif strand.tracer is not None and shape not in _NEEDS_OTHERS:
            grace_s *= _TRACED_SLOWDOWN
        is_overdue = cpu_s >= grace_s - _AGREEING_LOOKS * _LOOK_S
        self._overdue_looks = self._overdue_looks + 1 if is_overdue else 0
        return self._overdue_looks >= _AGREEING_LOOKS

    def _announce(self, strand: Strand, frame: FrameType, cpu_s: float) -> None:
        kernel, place = self._kernel, f"{frame.f_code.co_filename}:{frame.f_lineno}"
        kernel.waiting_loops.add(frame.f_code)
        waits = kernel.real_waits
        waits.are_frequent = True
        if not kernel.clock.follows_real_time:
            waits.first = waits.first or f"{strand.name}, in a loop at {place}\n"
            logging.getLogger("fakecluster").warning(
                "%s has computed for %.0f s without waiting, at %s. While it goes on, other tasks "
                "run in between, and virtual time passes no faster than real time.",
                *(strand.name, cpu_s, place),
            )

    def _give_way(self, turn: int, computed_s: float | None) -> None:
        """With None, the loop never goes on."""
        __tracebackhide__ = True
        kernel = self._kernel
        if kernel.turns != turn or not kernel.on_strand():  # it has waited by itself meanwhile
            return
        if computed_s is None:
            kernel.wait_interruptibly(lambda: False, _WHY)
            return
        kernel.give_way(_WHY, computed_s)


def _users_part(stack: list[FrameType]) -> list[FrameType]:
    """From the user's innermost frame out to where pytest or the simulator called their code."""
    return list(
        itertools.takewhile(
            lambda f: frames.is_simulated(frames.module_of(f), f.f_code.co_filename) is not False,
            itertools.dropwhile(lambda frame: not frames.is_users(frame), stack),
        )
    )


def _least_finite_loop(stack: list[FrameType]) -> tuple[FrameType, Shape] | None:
    """Of the loops under way in the user's frames, the one that is least likely to end."""
    if not (own := list(filter(frames.is_users, stack))):
        return None
    loops = [(f, shape) for f in own for shape in shapes_around(f.f_code, f.f_lasti)]
    if loops and loops[0][0] is own[0] and loops[0][1] in (Shape.EMPTY, Shape.WAITING):
        return (own[0], Shape.UNCLEAR) if _is_called_back(stack) else loops[0]
    if timed := next((loop for loop in loops if loop[1] is Shape.TIMED), None):
        return timed
    # A loop that is busy with a function or a loop of the user's may be about to wait.
    unclear = (frame for frame, shape in loops if shape in (Shape.WAITING, Shape.UNCLEAR))
    if frame := next(unclear, None):
        return frame, Shape.UNCLEAR
    return loops[0][0] if loops else own[0], Shape.COUNTING


def _librarys_loop(strand: Strand, stack: list[FrameType]) -> tuple[FrameType, Shape] | None:
    """The main loop of a thread that runs none of the user's code, nor Ray's, nor ours."""
    inner = list(itertools.takewhile(lambda f: not frames.is_ours(frames.module_of(f)), stack))
    if strand.thread is None or any(frames.module_of(f).startswith("ray.") for f in stack):
        return None
    loops = [f for f in inner if set(shapes_around(f.f_code, f.f_lasti)) - {Shape.FOR}]
    return (loops[-1], Shape.UNCLEAR) if loops else None


def _is_called_back(stack: list[FrameType]) -> bool:
    """Whether a library stands between frames of the user's. It may hold a real lock."""
    own = [index for index, frame in enumerate(stack) if frames.is_users(frame)]
    return own[-1] - own[0] >= len(own)
