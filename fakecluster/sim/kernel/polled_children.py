"""Child processes that nobody blocks on. Their parents' sleeps must give them real time."""

from __future__ import annotations

from typing import NamedTuple

from fakecluster.real_time import real
from fakecluster.sim.kernel import activity, frames
from fakecluster.sim.kernel.clock import NS_PER_S, Clock
from fakecluster.sim.kernel.strand import Strand

_START_S = 1.0  # every child gets this long, whatever its parent does
_YOUNG_S = 15.0  # until then, a long sleep of its parent may be meant for it too
_LONGEST_POLL_S = 10.0
_LONGEST_SLEEP_S = 60.0  # a longer one gives the child only this much


class _Child(NamedTuple):
    pid: int
    parent: object
    started_s: float


class PolledChildren:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._children: list[_Child] = []
        self._polls: dict[Strand, float] = {}  # the real time until which each one counts

    def __bool__(self) -> bool:
        return bool(self._children)

    def add(self, pid: int, parent: object) -> None:
        self._children.append(_Child(pid, parent, real.monotonic()))

    def note_wait(self, strand: Strand, why: str, until_ns: int) -> None:
        """Called by a strand that begins a timed wait, which may be a poll for a child."""
        self._polls.pop(strand, None)
        now_s, length_s = real.monotonic(), (until_ns - self._clock.now_ns) / NS_PER_S
        ages = [now_s - each.started_s for each in self._children if each.parent is strand.owner]
        if not ages:
            return
        is_young, is_short = min(ages) < _YOUNG_S, length_s <= _LONGEST_POLL_S
        if (is_young and is_short) or ((is_short or (is_young and why == "sleep")) and _is_own()):
            self._polls[strand] = now_s + _LONGEST_SLEEP_S

    def need_real_time(self) -> bool:
        if not self._children:
            return False
        now_s = real.monotonic()
        self._polls = {s: end_s for s, end_s in self._polls.items() if s.alarm and now_s < end_s}
        if not self._polls and now_s - self._children[-1].started_s >= _YOUNG_S:
            return False
        self._children = [child for child in self._children if activity.is_running(child.pid)]
        parents = {strand.owner for strand in self._polls}
        return any(c.parent in parents or now_s - c.started_s < _START_S for c in self._children)


def _is_own() -> bool:
    """Whether the program itself waits. Ray's waits and `advance` are meant for the cluster."""
    for frame in frames.stack(frames.caller(1)):
        module = frames.module_of(frame)
        verdict = frames.is_simulated(module, frame.f_code.co_filename)
        if verdict is not None and not module.startswith(__package__ or ""):
            return verdict and (not module.startswith("ray.") or module.endswith("test_utils"))
    return False
