"""Runs strands one at a time, and moves the clock when all of them wait.

Strands are real threads that pass a baton: greenlets would get RLock and threading.local
silently wrong. There is no scheduler thread. Whoever parks runs callbacks and timers until
another strand is ready, so a run of short tasks needs no thread switch at all.
"""

from __future__ import annotations

import _thread
import contextlib
import contextvars
import sys
import threading
from _thread import get_ident, get_native_id
from collections import deque
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from fakecluster.errors import NotSimulated
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.carriers import Carriers
from fakecluster.sim.kernel.clock import Clock, Timer, to_ns
from fakecluster.sim.kernel.deadlocks import Deadlocks
from fakecluster.sim.kernel.preemption import call_in, current_thread_state, is_armed
from fakecluster.sim.kernel.real_waits import RealWaits
from fakecluster.sim.kernel.strand import Killed, Released, Strand, closed_gate
from fakecluster.sim.kernel.watchdog import Watchdog, kill_thread

_MAX_KILLS_IGNORED = 100
_LOOKS_FOR_A_SAFE_PLACE = 300
_FREE_POLLS = 1000  # then a polling loop starts to take time, so that it can end


@frames.interruptible
def let_signals_in() -> None:
    """A signal that was held back is handled here."""


def _on_this_thread(strand: Strand) -> Strand:
    strand.thread_id, strand.native_id = get_ident(), get_native_id()
    strand.thread_state, strand.tracer = current_thread_state(), sys.gettrace()
    return strand


class Kernel:
    """The thread that creates it becomes the `main` strand."""

    def __init__(self) -> None:
        self.clock = Clock()
        self.main = self.current = _on_this_thread(Strand("driver", None, is_driver=True))
        self.main.gate = closed_gate()
        self.strands: dict[Strand, None] = {}
        self.turns = 0
        self.is_closed = False
        self.on_switch: Callable[[Any], None] = lambda owner: None
        self.on_long_turn: Callable[[Strand, float], object] = lambda *_: None
        self.before_timer: Callable[[], None] = lambda: None
        self.on_outsider: Callable[[], None] = self.join_in  # a thread that is no strand calls Ray
        self.after_release: Callable[[], object] = lambda: None  # a later simulation's chance
        self.deadlocks = Deadlocks(self.clock)
        self.real_waits = RealWaits(self.clock, self.wake_from_anywhere)
        self._ready: deque[Strand | Callable[[], object]] = deque()
        self._owned: dict[Any, dict[Strand, None]] = {}
        self._holder: int | None = get_ident()
        self._visitor: int | None = None
        self._in_callbacks = False
        self._callback_lock = _thread.RLock()
        self._blocking_lock = _thread.allocate_lock()  # between the watchdog and its target
        self._recalled = False
        self._carriers = Carriers(self._run, self._hand_over)
        self._polls = 0
        self._watchdog: Watchdog | None = Watchdog(self)

    def running(self) -> Strand | None:
        """The strand whose own code has the baton, if any."""
        strand = self.current
        return strand if self._holder == strand.thread_id and not self._in_callbacks else None

    def has_ready_thread(self) -> bool:
        return any(isinstance(item, Strand) and item.thread for item in list(self._ready))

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

    def spawn(self, body: Callable[[], object], name: str, owner: Any) -> Strand:
        strand = self._enrol(Strand(name, owner, body))
        self._ready.append(strand)
        return strand

    def adopt(
        self, body: Callable[[], object], thread: threading.Thread
    ) -> tuple[Strand, Callable[[], None]]:
        """A strand of the caller's process, and the function that a new thread must run for it."""
        strand = self.spawn(body, f'thread "{thread.name}"', self.current.owner)
        strand.thread, strand.is_daemon = thread, thread.daemon
        gate = strand.gate = closed_gate()

        def carry() -> None:
            gate.acquire()
            if isinstance(strand.thrown, Released):
                body()
            elif successor := self._run(strand):
                self._hand_over(successor)

        return strand, carry

    def join_in(self) -> None:
        """Make the calling thread a strand of the driver's process, and wait for the baton."""
        thread = threading.current_thread()
        known = (s for s in (self.main, *list(self.strands)) if s.thread_id == get_ident())
        if blocked := next((strand for strand in known if strand.is_blocked), None):
            return self._come_back(blocked)
        strand = _on_this_thread(Strand(f'thread "{thread.name}"', self.main.owner, thread=thread))
        strand.gate, strand.is_daemon = closed_gate(), thread.daemon
        with self._blocking_lock:
            if self.is_closed:
                return None
            self._ready.append(self._enrol(strand))
        self.real_waits.first = self.real_waits.first or f"{strand.name}, an older thread\n"
        strand.gate.acquire()
        return None if strand.done else self._enter(strand)

    def take_baton(self, strand: Strand, turn: int, frame: FrameType | None) -> None:
        """For the watchdog: the strand blocks in `frame`, or with None its thread has ended."""
        place = frame and frame.f_lasti
        with self._callback_lock:  # a visitor counts on the holder's being still
            if frame is not None:
                call_in(strand, frame, lambda: self._come_back(strand), at_once=True)
            with self._blocking_lock:
                is_still = frames.of_thread(strand.thread_id) is frame
                is_still = is_still and place == (frame and frame.f_lasti)
                if not is_still or self.running() is not strand or self.turns != turn:
                    return
                if frame is None:
                    self._finish(strand)
                elif not is_armed(strand):  # it has moved on, and come round to the same place
                    return
                else:
                    strand.is_blocked = True
                    self.real_waits.begin_blocked(strand, frame)
                self._holder = None
                relay = self._enrol(Strand("relay", strand.owner))  # it runs what is ready
        self._hand_over(relay)

    def _come_back(self, strand: Strand) -> None:
        """On the strand's thread, when its real wait has ended."""
        with self._blocking_lock:
            if not strand.is_blocked:
                return
            strand.is_blocked = False
            if not strand.done:
                self._ready.append(strand)
                self.real_waits.end(strand)
        if not strand.done:
            try:
                self._await_baton(strand)
            finally:
                if not strand.done:
                    self._enter(strand)
        if isinstance(strand.thrown, Released):
            self.after_release()
        elif strand.done:
            raise Killed
        elif strand.is_driver or isinstance(strand.thrown, Killed):
            self._raise_thrown(strand)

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

    def interrupt(self, strand: Strand) -> None:
        """As `_thread.interrupt_main`: KeyboardInterrupt comes when a sleep or a lock lets go."""
        if strand.heeds_interrupts:
            self.throw(strand, KeyboardInterrupt())
        elif not strand.done and strand.thrown is None:
            strand.thrown = KeyboardInterrupt()

    def kill_strands(self, owner: Any) -> None:
        for strand in self._owned.get(owner, ()):
            self.throw(strand, Killed())

    def wait(self, ready: Callable[[], object], why: str, timeout_s: float | None = None) -> bool:
        """Wait until `ready()`, which is checked whenever the strand is woken. False on timeout."""
        deadline_ns = None if timeout_s is None else self.clock.now_ns + to_ns(timeout_s)
        while not ready():
            if deadline_ns is not None and self.clock.now_ns >= deadline_ns:
                return False
            self._park(why, deadline_ns)
        return True

    def wait_interruptibly(
        self, ready: Callable[[], object], why: str, timeout_s: float | None = None
    ) -> bool:
        """As Ray's own waits do, which check for signals."""
        __tracebackhide__ = True
        strand = self.current
        strand.heeds_interrupts = True
        try:
            return self.wait(ready, why, timeout_s)
        finally:
            strand.heeds_interrupts = False

    def sleep(self, seconds: float, why: str = "sleep") -> None:
        deadline_ns = self.clock.now_ns + to_ns(seconds)
        self._park(why, deadline_ns)
        while self.clock.now_ns < deadline_ns:
            self._park(why, deadline_ns)

    def settle(self) -> None:
        """Let everything happen that is due now."""
        while self._ready or self._is_timer_due():
            self._park("settle", self.clock.now_ns)

    def poll(self) -> None:
        """Note a look at the clock or the world. A strand that only looks is made to wait."""
        self._polls += 1
        if self._polls > _FREE_POLLS and self.on_strand():
            polls = self._polls
            self.sleep(min(1.0, polls * 1e-6), "a polling loop")
            self._polls = polls

    def round_trip(self, seconds: float) -> None:
        """The time that a call to another process takes; none for callbacks and visitors."""
        if self.on_strand():
            self.sleep(seconds, "a remote call")

    def note_progress(self) -> None:
        self.deadlocks.note_progress(self.turns)

    def check_caller(self) -> None:
        """Refuse work from a dead process. A thread that is older than the simulation joins it."""
        if not self.inside():
            self.on_outsider()
            if not self.inside():
                raise ConnectionError("The simulation that this thread used has ended.")
        if self.on_strand() and isinstance(self.current.thrown, Killed):
            self._raise_thrown(self.current)

    def declare_deadlock(self, reason: str) -> None:
        if not self.real_waits.holders():
            self.throw(self.main, self.deadlocks.error(reason, (self.main, *self.strands)))

    def close(self) -> None:
        """Unwind the strands. The driver's threads that belong to a library are let go instead."""
        if self.is_closed:
            return
        self.main.thrown = None
        spared: list[Strand] = []
        while self.strands:
            with self._blocking_lock:
                for strand in list(self.strands):
                    if self._outlives_simulation(strand):
                        self._finish(strand)
                        spared.append(strand)
                    elif strand.is_blocked:
                        self._abandon(strand)
                    else:
                        self.throw(strand, Killed())
                        self._ready.append(strand)  # Ctrl-C may have struck as it got the baton
            self._park("strands to end", self.clock.now_ns)
        if self._watchdog is not None:
            self._watchdog.close()
        with self._blocking_lock:
            self._holder, self.is_closed = None, True
            for strand in (*spared, *self.strands):  # the latter have only just joined
                strand.thrown, strand.done = Released(), True
                if strand.gate is not None and not strand.is_blocked:
                    strand.gate.release()
        self._carriers.close()

    def forget_threads(self) -> None:
        """In a forked child, which has none of our threads, nobody holds the baton."""
        self._holder = self._visitor = self._watchdog = None
        self.is_closed = True

    def start_afresh(self) -> None:
        """In a forked child: the calling thread becomes the driver, and the only strand."""
        owner, hooks = self.main.owner, (self.on_switch, self.on_long_turn, self.on_outsider)
        describe, patience_s = self.deadlocks.describe_world, self.real_waits.patience_s
        Kernel.__init__(self)
        self.main.owner, (self.on_switch, self.on_long_turn, self.on_outsider) = owner, hooks
        self.deadlocks.describe_world, self.real_waits.patience_s = describe, patience_s

    def _outlives_simulation(self, strand: Strand) -> bool:
        """A pool's idle thread must serve the next test too."""
        if strand.thread is None or strand.owner is not self.main.owner or not strand.thread_id:
            return False
        if isinstance(strand.thrown, Killed):
            return False
        stack = frames.stack(frames.of_thread(strand.thread_id))
        return strand.is_blocked or not any(map(frames.is_users, stack))

    def _is_timer_due(self) -> bool:
        due_ns = self.clock.next_due_ns()
        return due_ns is not None and due_ns <= self.clock.now_ns

    def _park(self, why: str, deadline_ns: int | None) -> None:
        __tracebackhide__ = True
        if not self.on_strand():
            self.check_caller()
            raise RuntimeError(f"A callback tried to wait for {why}. This is a fakecluster bug.")
        strand = self.current
        if strand.thrown is None:
            timer = None
            if deadline_ns is not None:
                timer = strand.alarm = self._set_alarm(strand, deadline_ns)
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

    def _set_alarm(self, strand: Strand, due_ns: int) -> Timer:
        # A library's daemon thread, such as tqdm's monitor, would keep every wait alive.
        is_chore = strand.is_daemon and not any(map(frames.is_users, frames.stack(frames.caller())))
        timer = self.clock.at_ns(due_ns, lambda: self.wake(strand), background=is_chore)
        if is_chore:
            self.deadlocks.chores.add(timer)
        if self.real_waits.children:
            self.real_waits.note_sleep(strand, due_ns)
        return timer

    def _raise_thrown(self, strand: Strand) -> None:
        __tracebackhide__ = True
        if isinstance(strand.thrown, Killed):
            strand.kills_ignored += 1
            if strand.kills_ignored > _MAX_KILLS_IGNORED:
                # It catches BaseException in a loop. A real process would be gone: freeze it.
                self._abandon(strand)
                self._hand_over(self._choose())
                closed_gate().acquire()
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
                    if not item.done:
                        with self._callback_lock:  # not while another thread visits
                            self.turns += 1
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

    def _next_timer(self) -> Callable[[], object] | None:
        self.before_timer()
        if self._ready:
            return None
        if self.deadlocks.is_out_of_timers():
            self.real_waits.wait_for_any(self._is_stirred)
            return None if self._is_stirred() else self._give_up
        if self.real_waits:
            due_ns = self.clock.next_due_ns() or 0
            if self.real_waits.hold_clock(due_ns, self.turns, self._is_stirred):
                return None
        if self.deadlocks.is_spinning(self.turns) and self.main.waiting_for != "sleep":
            self.note_progress()
            return lambda: self.declare_deadlock("no task has finished for a virtual week")
        if self.deadlocks.find_stall and self.deadlocks.is_time_to_look():
            return self._look_for_stall
        return self.clock.pop()

    def _look_for_stall(self) -> None:
        if self.deadlocks.find_stall and (reason := self.deadlocks.find_stall()):
            self.declare_deadlock(reason)

    def _is_stirred(self) -> bool:
        let_signals_in()
        return bool(self._ready) or self._recalled

    def _give_up(self) -> None:
        if (wait := self.real_waits.given_up()) is None:
            self.declare_deadlock("nothing is left to run")
            return
        error = NotSimulated(
            f"{wait.strand.name} has blocked on something real for "
            f"{self.real_waits.patience_s:g} s, and nothing else is left to run:\n{wait.place}"
            "  Raise fakecluster_real_block_timeout if that wait would end."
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
            self._enter(_on_this_thread(strand))
            if strand.body is not None and not isinstance(strand.thrown, Killed):
                contextvars.Context().run(strand.body)
        except Killed:
            pass
        except BaseException as error:
            if not strand.done:
                self.throw(self.main, error)
        if strand.done:
            return None
        self._finish(strand)
        return self._choose()
