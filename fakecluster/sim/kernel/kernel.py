"""Runs strands one at a time, and moves the clock when all of them wait.

Strands are real threads that pass a baton: greenlets would get RLock and threading.local
silently wrong. There is no scheduler thread. Whoever parks runs callbacks and timers until
another strand is ready, so a run of short tasks needs no thread switch at all.
"""

from __future__ import annotations

import _thread
import contextlib
import contextvars
import threading
from _thread import get_ident
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from fakecluster.errors import NotSimulated
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.carriers import Carriers
from fakecluster.sim.kernel.clock import Clock, to_ns
from fakecluster.sim.kernel.deadlocks import Deadlocks
from fakecluster.sim.kernel.outsiders import PATIENCE_S, Outsiders
from fakecluster.sim.kernel.preemption import current_thread_state
from fakecluster.sim.kernel.strand import Killed, Strand, closed_gate
from fakecluster.sim.kernel.watchdog import DEFAULT_PATIENCE_S, Watchdog, kill_thread

_MAX_KILLS_IGNORED = 100
_LOOKS_FOR_A_SAFE_PLACE = 300
_FREE_POLLS = 1000  # then a polling loop starts to take time, so that it can end


@frames.interruptible
def let_signals_in() -> None:
    """A signal that was held back is handled here."""


class Kernel:
    """The thread that creates it becomes the `main` strand."""

    def __init__(self) -> None:
        self.clock = Clock()
        self.main = self.current = Strand("driver", None)
        self.main.gate = closed_gate()
        self.strands: dict[Strand, None] = {}
        self.turns = 0
        self.real_block_patience_s = DEFAULT_PATIENCE_S
        self.on_switch: Callable[[Any], None] = lambda owner: None
        self.on_long_turn: Callable[[Strand, int, float], object] = lambda *_: None
        self.before_timer: Callable[[], None] = lambda: None
        self.deadlocks = Deadlocks(self.clock)
        self.outsiders = Outsiders()
        self._ready: deque[Strand | Callable[[], object]] = deque()
        self._owned: dict[Any, dict[Strand, None]] = {}
        self._holder: int | None = get_ident()
        self._visitor: int | None = None
        self._in_callbacks = False
        self._callback_lock = _thread.RLock()
        self._recalled = False
        self._carriers = Carriers(self._run, self._hand_over)
        self._polls = 0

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
        strand = Strand(name, owner, body)
        self.strands[strand] = None
        self._owned.setdefault(owner, {})[strand] = None
        self._ready.append(strand)
        return strand

    def adopt(self, body: Callable[[], object], name: str) -> tuple[Strand, Callable[[], None]]:
        """A strand of the caller's process, and the function that a new thread must run for it."""
        strand = self.spawn(body, name, self.current.owner)
        gate = strand.gate = closed_gate()

        def carry() -> None:
            gate.acquire()
            if successor := self._run(strand):
                self._hand_over(successor)

        return strand, carry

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
        """Refuse work from a dead process, or from a thread that is not a strand."""
        if not self.inside():
            raise NotSimulated(
                f'Ray was called from thread "{threading.current_thread().name}", which a library '
                "started or which is older than the simulation.\n"
                "  Call Ray from a thread that your own code starts, pass --fakecluster to start "
                "the simulation earlier, or use the real backend."
            )
        if self.on_strand() and isinstance(self.current.thrown, Killed):
            self._raise_thrown(self.current)

    def declare_deadlock(self, reason: str) -> None:
        self.throw(self.main, self.deadlocks.error(reason, (self.main, *self.strands)))

    def close(self) -> None:
        """Unwind every strand and end the threads that carried them."""
        self.main.thrown = None
        while self.strands:
            for strand in list(self.strands):
                self.throw(strand, Killed())
                # Ctrl-C may have struck as it was being handed the baton.
                self._ready.append(strand)
            self._park("strands to end", self.clock.now_ns)
        self._holder = None
        self._carriers.close()

    def forget_threads(self) -> None:
        """In a forked child, which has none of our threads, nobody holds the baton."""
        self._holder = self._visitor = None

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
                timer = self.clock.at_ns(deadline_ns, lambda: self.wake(strand))
            if strand is self.main:
                self.note_progress()
            strand.parked, strand.waiting_for, self._polls = True, why, 0
            try:
                successor = self._choose()
                if successor is not strand:
                    self._switch(strand, successor)
            finally:
                strand.parked, strand.waiting_for = False, ""
                if timer:
                    timer.cancel()
                self._enter(strand)
        self._raise_thrown(strand)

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
        self.current, self._holder = strand, get_ident()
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
            self.outsiders.wait(lambda: self._ready, PATIENCE_S)
            return None if self._ready else lambda: self.declare_deadlock("nothing is left to run")
        if self.deadlocks.is_spinning(self.turns) and self.main.waiting_for != "sleep":
            self.note_progress()
            return lambda: self.declare_deadlock("no task has finished for a virtual week")
        return self.clock.pop()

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

    def _switch(self, strand: Strand, successor: Strand) -> None:
        assert strand.gate is not None
        if strand is not self.main:
            self._hand_over(successor)
            strand.gate.acquire()
            return
        watchdog = Watchdog(self.real_block_patience_s)
        stack = None
        try:
            self._hand_over(successor)
            while not stack and not strand.gate.acquire(timeout=0.1):
                let_signals_in()
                stack = watchdog.blocked_stack(self.turns, self._holder)
                if (holder := self._holder) is not None and not self._in_callbacks:
                    self.on_long_turn(self.current, holder, watchdog.turn_cpu_s())
        except BaseException:  # Ctrl-C and pytest-timeout arrive here, without the baton
            self._recall_baton(patience_s=2)
            raise
        if stack:
            culprit = self.current.name
            self._recall_baton(patience_s=0)
            raise NotSimulated(
                f"{culprit} has blocked on something real for {self.real_block_patience_s:g} s, "
                f"and nothing else can run meanwhile:\n{stack}"
                "  Use the real backend, or raise fakecluster_real_block_timeout if it would end.\n"
                "  For a lock or a pool that is older than the cluster, pass --fakecluster."
            )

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
        del self.strands[strand], self._owned[strand.owner][strand]
        if not self._owned[strand.owner]:
            del self._owned[strand.owner]
        for joiner in strand.joiners:
            self.wake(joiner)

    def _run(self, strand: Strand) -> Strand | None:
        """Run a strand to its end. Returns who is next, or None if it was abandoned meanwhile."""
        try:
            self._enter(strand)
            strand.thread_state = current_thread_state()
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
