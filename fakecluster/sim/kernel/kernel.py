"""What simulated code may do on the baton: start strands, wait, block for real, and end."""

from __future__ import annotations

import _thread
import sys
import threading
from _thread import get_ident
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.baton import Baton, on_this_thread
from fakecluster.sim.kernel.clock import NS_PER_S, to_ns
from fakecluster.sim.kernel.preemption import call_in, is_armed
from fakecluster.sim.kernel.strand import Killed, Released, Strand, closed_gate
from fakecluster.sim.kernel.wait_causes import WaitCause
from fakecluster.sim.kernel.watchdog import Watchdog

_NEVER_NS = 2**63
_FREE_POLLS = 1000  # then a polling loop starts to take time, so that it can end


class Kernel(Baton):
    def __init__(self) -> None:
        super().__init__()
        self.is_closed = False
        self.on_outsider = self.join_in
        self.on_long_turn: Callable[[Strand, float], object] = lambda *_: None
        self.waiting_loops: set[object] = set()  # the code of those that have had to give way
        self.after_release: Callable[[], object] = lambda: None  # a later simulation's chance
        self._blocking_lock = _thread.allocate_lock()  # between the watchdog and its target
        self._watchdog: Watchdog | None = Watchdog(self)

    def begin_run(self, follows_real_time: bool) -> None:
        """Start a test or a cluster, on which the earlier ones must have no effect."""
        self.real_waits.forget()
        self.waiting_loops.clear()
        self.clock.follow_real_time(follows_real_time)
        self._polls = 0
        if follows_real_time:  # a cluster starts on a whole second, so its test does too
            self.clock.now_ns += -self.clock.now_ns % NS_PER_S

    def has_ready_thread(self) -> bool:
        is_ready = any(isinstance(item, Strand) and item.thread for item in list(self._ready))
        return is_ready or self.real_waits.has_ended_wait()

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

    def join_in(self, owner: Any = None) -> None:
        """Make the calling thread a strand of `owner`, or of the driver, and wait for the baton."""
        thread = threading.current_thread()
        known = (s for s in (self.main, *list(self.strands)) if s.thread_id == get_ident())
        if blocked := next((strand for strand in known if strand.is_blocked), None):
            return self._come_back(blocked)
        owner = owner or self.main.owner
        strand = on_this_thread(Strand(f'thread "{thread.name}"', owner, thread=thread))
        strand.gate, strand.is_daemon = closed_gate(), thread.daemon
        with self._blocking_lock:
            if self.is_closed:
                return None
            self._ready.append(self._enrol(strand))
        self.real_waits.first = self.real_waits.first or f"{strand.name}, an older thread\n"
        if report := vars(thread).get("_invoke_excepthook"):  # its process may be killed
            vars(thread)["_invoke_excepthook"] = lambda _: sys.exc_info()[0] is Killed or report(_)
        strand.gate.acquire()
        return None if strand.done else self._enter(strand)

    def take_baton(
        self, strand: Strand, turn: int, frame: FrameType | None, cause: WaitCause | None = None
    ) -> None:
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
                if cause is None:
                    self._finish(strand)
                elif not is_armed(strand):  # it has moved on, and come round to the same place
                    return
                else:
                    strand.is_blocked = True
                    self.real_waits.begin_blocked(strand, cause)
                self._holder = None
                relay = self._enrol(Strand("relay", strand.owner))  # it runs what is ready
        self._hand_over(relay)

    def _come_back(self, strand: Strand) -> None:
        """On the strand's thread, when its real wait has ended."""
        with self._blocking_lock:
            if not strand.is_blocked:
                return
            strand.is_blocked = False
            if wait := self.real_waits.by_strand.get(strand):
                wait.has_ended = True
        if not strand.done:
            try:
                self._await_baton(strand)
            finally:
                self.real_waits.end(strand)  # Ctrl-C brings the baton without that
                if not strand.done:
                    self._enter(strand)
        if isinstance(strand.thrown, Released):
            self.after_release()
        elif strand.done:
            self.on_unwind(strand)
            raise Killed
        elif strand.is_driver or isinstance(strand.thrown, Killed):
            self._raise_thrown(strand)

    def interrupt(self, strand: Strand) -> None:
        """As `_thread.interrupt_main`: KeyboardInterrupt comes when a sleep or a lock lets go."""
        if strand.heeds_interrupts:
            self.throw(strand, KeyboardInterrupt())
        elif not strand.done and strand.thrown is None:
            strand.thrown = KeyboardInterrupt()

    def strands_of(self, owner: Any) -> Iterable[Strand]:
        return self._owned.get(owner, ())

    def kill_strands(self, owner: Any) -> None:
        for strand in self.strands_of(owner):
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
        strand.heeds_interrupts, strand.timeout_s = True, timeout_s or 0
        try:
            return self.wait(ready, why, timeout_s)
        finally:
            strand.heeds_interrupts = False

    def sleep(self, seconds: float, why: str = "sleep") -> None:
        deadline_ns = self.clock.now_ns + to_ns(seconds)
        self._park(why, deadline_ns)
        while self.clock.now_ns < deadline_ns:
            self._park(why, deadline_ns)

    def give_way(self, why: str, computed_s: float | None) -> None:
        """Let the others run in the middle of a loop that has computed for `computed_s` more.

        With None, the loop is known to wait for another strand, so the clock does not wait for it.
        """
        __tracebackhide__ = True
        strand, now_ns = self.current, self.clock.now_ns
        is_resumed = strand.resumed_turn == self.turns and computed_s is not None
        start_ns = max(strand.computed_until_ns, now_ns) if is_resumed else now_ns
        strand.computed_until_ns = _NEVER_NS if computed_s is None else start_ns + to_ns(computed_s)
        if is_resumed and self._polls and not self.clock.follows_real_time:  # it reads the clock
            ahead_ns = strand.computed_until_ns - self.clock.now_ns
            self.wait_interruptibly(lambda: False, why, ahead_ns / NS_PER_S)
        else:
            self.spinners.add(strand, self.turns)
            try:
                self.wait_interruptibly(lambda: strand not in self.spinners, why)
            finally:
                self.spinners.discard(strand)
        strand.resumed_turn = self.turns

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

    def close(self) -> None:
        """Unwind the strands. The driver's threads that belong to a library are let go instead."""
        if self.is_closed:
            return
        self.main.thrown = None
        spared: list[Strand] = []
        while self.strands:
            with self._blocking_lock:
                for strand in list(self.strands):
                    if (wait := self.real_waits.by_strand.get(strand)) and wait.has_ended:
                        self.real_waits.end(strand)  # it waits for the baton, like any other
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
