"""Runs strands one at a time, and moves the clock when all of them wait.

Strands are real threads that pass a baton: greenlets would get RLock and threading.local
silently wrong. There is no scheduler thread. Whoever parks runs callbacks and timers until
another strand is ready, so a run of short tasks needs no thread switch at all.
"""

from __future__ import annotations

import _thread
import contextlib
import contextvars
import math
import sys
from _thread import get_ident, get_native_id
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from fakecluster.errors import NotSimulated
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.carriers import Carriers
from fakecluster.sim.kernel.clock import NS_PER_S, Clock, Timer
from fakecluster.sim.kernel.deadlocks import Deadlocks
from fakecluster.sim.kernel.preemption import current_thread_state
from fakecluster.sim.kernel.real_waits import RealWaits
from fakecluster.sim.kernel.spinners import Spinners
from fakecluster.sim.kernel.strand import Killed, Released, Strand, closed_gate
from fakecluster.sim.kernel.watchdog import kill_thread

_MAX_KILLS_IGNORED = 100
_LOOKS_FOR_A_SAFE_PLACE = 300


@frames.interruptible
def let_signals_in() -> None:
    """A signal that was held back is handled here."""


def on_this_thread(strand: Strand) -> Strand:
    strand.thread_id, strand.native_id = get_ident(), get_native_id()
    strand.thread_state, strand.tracer = current_thread_state(), sys.gettrace()
    return strand


class Baton:
    """The thread that creates it becomes the `main` strand."""

    def __init__(self) -> None:
        self.clock = Clock()
        self.main = self.current = on_this_thread(Strand("driver", None, is_driver=True))
        self.main.gate = closed_gate()
        self.strands: dict[Strand, None] = {}
        self.turns = 0
        # A process that belongs to the cluster: its turns and timers are not the user's work.
        self.background_owner: Any = object()
        self.background_turns = 0
        self.on_switch: Callable[[Any], None] = lambda owner: None
        self.before_timer: Callable[[], None] = lambda: None
        self.on_outsider: Callable[[], None] = lambda: None  # a thread that is no strand calls Ray
        self.on_bystander: Callable[[Any], None] = lambda frame: None  # or uses the clock there
        self.on_unwind: Callable[[Strand], None] = lambda strand: None  # on its own thread
        self.on_strand_end: Callable[[Strand], None] = lambda strand: None  # likewise
        self.deadlocks = Deadlocks(self.clock)
        self.real_waits = RealWaits(self.clock, self.main, self.strands, self.wake_from_anywhere)
        self.spinners = Spinners()
        self._ready: deque[Strand | Callable[[], object]] = deque()
        self.suspended: dict[Any, list[Strand]] = {}  # by owner: the strands that would run
        self._owned: dict[Any, dict[Strand, None]] = {}
        self._holder: int | None = get_ident()
        self._visitor: int | None = None
        self._in_callbacks = False
        self._callback_lock = _thread.RLock()
        self._recalled = False
        self._carriers = Carriers(self._run, self._hand_over)
        self._polls = 0

    @property
    def foreground_turns(self) -> int:
        return self.turns - self.background_turns

    def running(self) -> Strand | None:
        """The strand whose own code has the baton, if any."""
        strand = self.current
        return strand if self._holder == strand.thread_id and not self._in_callbacks else None

    def on_strand(self) -> bool:
        """Whether the caller is a strand, and so may wait."""
        return self._holder == get_ident() and not self._in_callbacks

    def inside(self) -> bool:
        """Whether the caller is a strand, a callback or a visitor."""
        return get_ident() in (self._holder, self._visitor)

    @contextlib.contextmanager
    def visit(self) -> Iterator[None]:
        """Act like a callback, from any thread: no other callback runs, and no time passes."""
        with self._callback_lock:
            previous, self._visitor = self._visitor, get_ident()
            was_on_strand = self.on_strand()
            if was_on_strand:
                self._in_callbacks = True
            try:
                yield
            finally:
                self._visitor = previous
                if was_on_strand:
                    self._in_callbacks = False

    def soon(self, callback: Callable[[], object]) -> None:
        """Call back before time moves on. Safe in any thread, and in the garbage collector."""
        self._ready.append(callback)

    def _enrol(self, strand: Strand) -> Strand:
        self.strands[strand] = None
        self._owned.setdefault(strand.owner, {})[strand] = None
        return strand

    def wake(self, strand: Strand) -> None:
        if strand.parked:
            strand.parked = False
            self._ready.append(strand)

    def wake_from_anywhere(self, strand: Strand) -> None:
        """As `wake`, but safe in a real thread, which may call just before the strand parks."""
        self.soon(lambda: self.wake(strand))

    def throw(self, strand: Strand, error: BaseException) -> None:
        """Raise `error` in a strand where it waits. Killed is raised at every later wait too."""
        if not strand.done and not isinstance(strand.thrown, Killed):
            strand.thrown = error
            self.wake(strand)

    def suspend(self, owner: Any) -> None:
        """As SIGSTOP: none of its strands gets another turn until `resume`."""
        self.suspended.setdefault(owner, [])

    def resume(self, owner: Any) -> None:
        self._ready.extend(self.suspended.pop(owner, ()))

    def note_progress(self) -> None:
        self.deadlocks.note_progress(self.turns)

    def check_caller(self) -> None:
        """Refuse work from a dead process. A thread that is older than the simulation joins it."""
        if not self.inside():
            self.on_outsider()
            if not self.inside():
                raise ConnectionError("The simulation that this thread used has ended.")
        if self.on_strand() and isinstance(self.current.thrown, (Killed, SystemExit)):
            self._raise_thrown(self.current)

    def declare_deadlock(self, reason: str) -> None:
        if not (self.real_waits.paces_clock() or self.spinners):
            users = (each for each in self.strands if each.owner is not self.background_owner)
            self.throw(self.main, self.deadlocks.error(reason, (self.main, *users)))

    def _park(self, why: str, deadline_ns: int | None) -> None:
        __tracebackhide__ = True
        if not self.on_strand():
            self.check_caller()
            raise RuntimeError(f"A callback tried to wait for {why}. This is a fakecluster bug.")
        strand = self.current
        if strand.thrown is None:
            timer = None
            if deadline_ns is not None:
                timer = strand.alarm = self._set_alarm(strand, why, deadline_ns)
            if strand is self.main:
                self.note_progress()
            strand.parked, strand.waiting_for, self._polls = True, why, 0
            try:
                successor = self._choose()
                if successor is not strand:
                    self._await_baton(strand, successor)
            finally:
                strand.parked, strand.waiting_for, strand.alarm = False, "", None
                if isinstance(strand.thrown, Released):
                    raise Released
                if timer:
                    timer.cancel()
                    self.deadlocks.chores.discard(timer)
                self._enter(strand)
        self._raise_thrown(strand)

    def _set_alarm(self, strand: Strand, why: str, due_ns: int) -> Timer:
        if strand.owner is self.background_owner:
            return self.clock.at_ns(due_ns, lambda: self.wake(strand), background=True)
        # A library's daemon thread, such as tqdm's monitor, would keep every wait alive.
        is_chore = strand.is_daemon and not any(map(frames.is_users, frames.stack(frames.caller())))
        timer = self.clock.at_ns(due_ns, lambda: self.wake(strand), background=is_chore)
        if is_chore:
            self.deadlocks.chores.add(timer)
        elif self.real_waits.children:
            self.real_waits.children.note_wait(strand, why, due_ns)
        return timer

    def _raise_thrown(self, strand: Strand) -> None:
        __tracebackhide__ = True
        if isinstance(strand.thrown, Killed):
            strand.kills_ignored += 1
            if strand.kills_ignored > _MAX_KILLS_IGNORED:
                # It catches BaseException in a loop. A real process would be gone: freeze it.
                self._abandon(strand)
                self.on_strand_end(strand)
                self._hand_over(self._choose())
                closed_gate().acquire()
            self.on_unwind(strand)
            raise Killed
        if strand.thrown is not None:
            try:
                raise strand.thrown
            finally:
                strand.thrown = None

    def _enter(self, strand: Strand) -> None:
        self.current, self._holder, strand.tracer = strand, get_ident(), sys.gettrace()
        self.on_switch(strand.owner)

    def _choose(self) -> Strand:
        """Run callbacks and timers until a strand is ready."""
        self._in_callbacks = True
        try:
            while not self._recalled:
                let_signals_in()
                item = self._ready.popleft() if self._ready else self._next_timer()
                if isinstance(item, Strand):
                    if item.owner in self.suspended:
                        self.suspended[item.owner].append(item)
                    elif not item.done:
                        with self._callback_lock:  # not while another thread visits
                            self.turns += 1
                        self.background_turns += item.owner is self.background_owner
                        return item
                elif item is not None:
                    try:
                        with self._callback_lock:
                            item()
                    except BaseException as error:
                        self.throw(self.main, error)
            return self.main
        finally:
            self._in_callbacks = False

    def _next_timer(self) -> Strand | Callable[[], object] | None:
        self.before_timer()
        if self._ready:
            return None
        if self.real_waits.by_strand and (strand := self.real_waits.take_ended(self.turns)):
            return strand
        if self.spinners and self._resume_spinner():
            return None
        is_out_of_timers = self.deadlocks.is_out_of_timers() and not self.spinners
        if self._waits_for_native_work(is_out_of_timers):
            return None
        if is_out_of_timers:
            self.real_waits.wait_for_any(self.turns, self._has_news)
            return None if self._has_news() else self._give_up
        if self.real_waits:
            due_ns = self.clock.next_due_ns() or 0
            if self.real_waits.hold_clock(due_ns, self.turns, self._has_news):
                return None
        if self.deadlocks.is_spinning(self.turns) and self.main.waiting_for != "sleep":
            self.note_progress()
            return lambda: self.declare_deadlock("no task has finished for a virtual week")
        if self.deadlocks.is_time_to_look():
            return self.end_wait_if_stuck
        return self.clock.pop()

    def _waits_for_native_work(self, is_out_of_timers: bool) -> bool:
        """Let threads of compiled code finish before the clock moves. Whether they brought news."""
        main, due_ns = self.main, self.clock.next_due_ns() or 0
        gap_s, timeout_s = (due_ns - self.clock.now_ns) / NS_PER_S, 0.0
        if is_out_of_timers:
            gap_s = timeout_s = math.inf
        elif main.heeds_interrupts and main.alarm and main.alarm.due_ns == due_ns:
            timeout_s = main.timeout_s
        work = self.real_waits.native_work
        if gap_s <= 0 or not work.is_worth_a_look(gap_s, timeout_s, self.foreground_turns):
            return False
        if self.real_waits.paces_clock():  # it watches all threads too, and must count the time
            return False
        work.wait(self._has_news, self.real_waits.patience_s, timeout_s)
        return self._has_news()

    def _resume_spinner(self) -> bool:
        """Wake a strand that must go on with its loop before the clock moves. Whether one must."""
        due_ns = self.clock.next_due_ns()
        if due_ns is not None and due_ns <= self.clock.now_ns:
            return False
        if strand := self.spinners.take_next(self.turns, due_ns):
            self.wake(strand)
        return strand is not None

    def end_wait_if_stuck(self) -> None:
        if reason := self.deadlocks.look():
            self.declare_deadlock(reason)

    def _has_news(self) -> bool:
        let_signals_in()
        return bool(self._ready) or self._recalled or self.real_waits.has_ended_wait()

    def _give_up(self) -> None:
        if (wait := self.real_waits.given_up()) is None:
            self.declare_deadlock("nothing is left to run")
            return
        error = NotSimulated(
            f"{wait.strand.name} has blocked on something real for "
            f"{self.real_waits.patience_s:g} s, and nothing else is left to run:\n"
            f"{wait.cause.place}  Raise fakecluster_real_block_timeout if that wait would end."
        )
        self.throw(wait.strand, Killed())
        self.throw(self.main, error)

    def _hand_over(self, strand: Strand) -> None:
        self.current, self._holder = strand, None
        if strand.gate is not None:
            strand.gate.release()
            return
        try:
            self._carriers.carry(strand)
        except RuntimeError as error:
            self._abandon(strand)
            cause = f"{len(self.strands)} tasks and actors at once, each on a thread"
            self.throw(self.main, NotSimulated(f"This machine cannot run {cause}: {error}."))
            self._hand_over(self.main)

    def _await_baton(self, strand: Strand, successor: Strand | None = None) -> None:
        assert strand.gate is not None
        try:
            if successor is not None:
                self._hand_over(successor)
            while not strand.gate.acquire(timeout=0.1 if strand.is_driver else -1):
                let_signals_in()
        except BaseException:  # Ctrl-C and pytest-timeout arrive here, without the baton
            if strand.is_driver:
                self._recall_baton(patience_s=2)
            raise

    def _recall_baton(self, patience_s: float) -> None:
        gate = self.main.gate
        assert gate is not None
        self._recalled = True
        try:
            # Killed in the middle of a change, it would leave the world's books unbalanced.
            for looks_left in reversed(range(_LOOKS_FOR_A_SAFE_PLACE)):
                if gate.acquire(timeout=0.01):
                    return
                with self._callback_lock:  # a callback must not be cut short either
                    culprit, thread_id = self.current, self._holder
                    is_running = thread_id is not None and not self._in_callbacks
                    if is_running and kill_thread(thread_id or 0, only_if_safe=looks_left > 0):
                        break
            if not gate.acquire(timeout=max(patience_s, 0.1)) and culprit is not self.main:
                self._abandon(culprit)
        finally:
            self._recalled = self._in_callbacks = False

    def _abandon(self, strand: Strand) -> None:
        """Give up on a strand whose thread does not come back."""
        self._carriers.abandon(strand)
        if not strand.done:
            self._finish(strand)

    def _finish(self, strand: Strand) -> None:
        strand.done, strand.body, strand.thrown = True, None, None
        self.real_waits.end(strand)
        del self.strands[strand], self._owned[strand.owner][strand]
        if not self._owned[strand.owner]:
            del self._owned[strand.owner]
        for joiner in strand.joiners:
            self.wake(joiner)

    def _run(self, strand: Strand) -> Strand | None:
        """Run a strand to its end. Returns who is next, or None if it was abandoned meanwhile."""
        try:
            self._enter(on_this_thread(strand))
            if strand.body is not None and not isinstance(strand.thrown, Killed):
                contextvars.Context().run(strand.body)
        except Killed:
            pass
        except BaseException as error:
            if not strand.done:
                self.throw(self.main, error)
        if not (was_abandoned := strand.done):
            self._finish(strand)
        self.on_strand_end(strand)
        return None if was_abandoned else self._choose()
