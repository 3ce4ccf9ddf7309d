"""Waits for something real: a child process, a file, a socket.

Real work that somebody waits for stops the clock. But a wait may also be for simulated code that
needs the clock to move. So when nothing has worked for a while, the clock goes on from event to
event, no faster than real time. `_LIMITS` says how long that while is.

A wait with a real timeout of its own stops the clock for at most a quarter of that timeout. When
the patience has run out, a warning names the wait and the clock may jump again, unless the wait is
the driver's, its thread is joined, or a child process still runs. Even then, `ray.get` gives a
blocked task its whole timeout in real time.
"""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from fakecluster.real_time import real
from fakecluster.sim.kernel import activity, frames
from fakecluster.sim.kernel.clock import NS_PER_S, Clock, to_ns
from fakecluster.sim.kernel.native_work import NativeWork
from fakecluster.sim.kernel.polled_children import PolledChildren
from fakecluster.sim.kernel.strand import Killed, Strand
from fakecluster.sim.kernel.wait_causes import Awaited, WaitCause

DEFAULT_PATIENCE_S = 15.0
_SHORT_S = 2.0
_BUSY_PATIENCES = 4  # work that visibly goes on is waited for so many times as long
_OWN_TIMEOUT_SHARE = 0.25  # the rest of a real timeout is left for simulated code to answer in
_SLICE_S, _LONG_SLICE_S = 0.0005, 0.005
_QUIET_LOOKS = 2  # one look may miss work that passes from thread to thread
_AT_ONCE_S = 0.05  # as long as a real process might take to answer
_SAME_INSTANT_NS = to_ns(0.001)  # reading the clock moves it a little
_LAST_CHANCE_S = 1.0  # for an idle thread, before a deadlock is declared
_SURVEY_S = 0.05  # between two lists of the child processes


class _Limits(NamedTuple):
    """Real seconds in which nothing works, after which a wait no longer stops..."""

    others_s: float  # ... the other strands
    clock_s: float  # ... the clock. The patience caps both


_LIMITS = {
    Awaited.NOTHING: _Limits(0, 0),
    Awaited.PEERS: _Limits(0, 0),
    Awaited.SIMULATION: _Limits(0.25, 0),
    Awaited.MESSAGE: _Limits(1, _SHORT_S),
    Awaited.WORK: _Limits(_SHORT_S, float("inf")),
    Awaited.CHILD: _Limits(_SHORT_S, float("inf")),
}


@dataclass(eq=False)
class RealWait:
    strand: Strand
    cause: WaitCause
    began_s: float
    has_news: Callable[[], object] | None = None  # set if the strand is parked, and not blocked
    is_retry: bool = False  # the strand has done nothing but wait for real, for a long time
    quiet_s: float = 0
    is_given_up: bool = False
    has_ended: bool = False  # its strand has yet to get the baton back

    @property
    def awaited(self) -> Awaited:
        cause = self.cause
        if cause.awaited is not Awaited.NOTHING:
            return cause.awaited
        if cause.is_wanted is not None and cause.is_wanted():
            return Awaited.WORK
        return Awaited.MESSAGE if self.strand.joiners else Awaited.NOTHING

    @property
    def is_background(self) -> bool:
        cause = self.cause
        return cause.is_background and cause.is_wanted is None and not self.strand.joiners


class RealWaits:
    def __init__(
        self,
        clock: Clock,
        driver: Strand,
        strands: Iterable[Strand],
        wake: Callable[[Strand], None],
    ) -> None:
        self._clock = clock
        self._driver = driver
        self._strands = strands
        self._wake = wake
        self.patience_s = DEFAULT_PATIENCE_S
        self.by_strand: dict[Strand, RealWait] = {}
        self.children = PolledChildren(clock)
        self.own_command: int | None = None  # the pid of a child that only asks the simulation
        self.watchdog_id = 0  # the native id of its thread
        self.native_work = NativeWork(strands, lambda: self.watchdog_id)
        self._descendants: list[psutil.Process] = []
        self._surveyed_s = 0.0
        self._turn = self._checked_turn = self._woken_turn = -1
        self._quiet_looks = 0
        self._quiet_s = 0.0  # since the last turn
        me = threading.current_thread()
        self._older = [t for t in threading.enumerate() if t not in (me, threading.main_thread())]
        self.forget()

    def __bool__(self) -> bool:
        return bool(self.by_strand or self.children or self._older)

    def forget(self) -> None:
        """Drop what earlier waits have taught, so that it has no effect on the next run."""
        self.first = ""  # who first waited so that the run may not repeat, and where
        self.are_frequent = bool(self.by_strand)
        self.native_work.forget()
        self._answered_sites: set[object] = set()  # where simulated code has ended a wait
        self._credit_s = 0.0  # the real time that has passed towards the next timer
        self._older_held_s = self._driver.quiet_s = self._driver.busy_s = 0.0

    def ignore_older_threads(self) -> None:
        """For a caller that knows that none of them will bring work."""
        self._older = []

    def keeps_baton(self, strand: Strand, cause: WaitCause, quiet_s: float, busy_s: float) -> bool:
        """Whether the others still wait for a strand that has been blocked for so long.

        While they do, the order of events does not depend on how long the wait takes.
        """
        self._look_for_answerer(strand, cause)
        if self._is_retry(strand) and not self._has_clock_moved(strand):
            return False
        is_known = cause.site in self._answered_sites or self._clock.follows_real_time
        limit_s = 0 if is_known else _LIMITS[cause.awaited].others_s
        is_idle = cause.awaited is Awaited.NOTHING
        busy_limit_s = self._busy_limit_s(cause) if limit_s >= _SHORT_S else _LAST_CHANCE_S
        busy_limit_s = _AT_ONCE_S if is_idle else busy_limit_s
        return quiet_s <= min(limit_s, self._limit_s(cause)) and busy_s < busy_limit_s

    def begin_blocked(self, strand: Strand, cause: WaitCause) -> None:
        if not cause.is_background and self._has_clock_moved(strand):
            strand.quiet_s = strand.busy_s = 0
        # Such a thread wakes when a real timeout runs out, and so at no fixed virtual time.
        strand.reads_for_free |= cause.awaited is Awaited.NOTHING and cause.is_wanted is None
        self._begin(RealWait(strand, cause, real.monotonic(), is_retry=self._is_retry(strand)))
        strand.quiet_s += cause.quiet_s
        if cause.awaited is Awaited.MESSAGE:  # the work beside it may be anybody's
            strand.busy_s += cause.busy_s

    @contextlib.contextmanager
    def watching(
        self, strand: Strand, has_news: Callable[[], object], awaited: Awaited
    ) -> Iterator[None]:
        """For a strand that parks while it has sockets open. It is woken when they have news."""
        cause = WaitCause(awaited, "  in an event loop\n")
        # A loop with a connection that stays open must not stop the clock anew at each timer.
        if strand.quiet_s < min(_SHORT_S, self.patience_s) and self._has_clock_moved(strand):
            strand.quiet_s = strand.busy_s = 0
        self._begin(RealWait(strand, cause, real.monotonic(), has_news))
        try:
            yield
        finally:
            self.end(strand)

    def end(self, strand: Strand) -> None:
        if self.by_strand.pop(strand, None):
            strand.real_wait_ended_ns = self._clock.now_ns

    def has_ended_wait(self) -> bool:
        return any(wait.has_ended for wait in list(self.by_strand.values()))

    def take_ended(self, turn: int) -> Strand | None:
        """The blocked strand that is to go on next, if any.

        Waits that end together, as in a collective operation, go on in the order of their start.
        """
        if turn != self._woken_turn:
            self._woken_turn = turn
            self._let_blocked_strands_wake()
        if not self.has_ended_wait():
            return None
        self._note_turn(turn)
        waits = list(self.by_strand.values())
        if any(not wait.has_ended and wait.awaited is not Awaited.NOTHING for wait in waits):
            self._wait_while(self.do_threads_work, _AT_ONCE_S)
        wait = next(wait for wait in waits if wait.has_ended)
        if self._quiet_s < _AT_ONCE_S and wait.cause.awaited is not Awaited.CHILD:
            self._answered_sites.add(wait.cause.site)
        self.end(wait.strand)
        return wait.strand

    def take_first(self) -> str:
        first, self.first = self.first, ""
        return first or next(map(_describe, self.holders()), "")

    def look_at_sockets(self) -> None:
        for wait in list(self.by_strand.values()):
            if wait.has_news is not None and wait.has_news():
                self._wake(wait.strand)

    def is_own_command_running(self) -> bool:
        if self.own_command is not None and not activity.is_running(self.own_command):
            self.own_command = None
        return self.own_command is not None

    def do_threads_work(self) -> bool:
        parked = {strand.native_id for strand in (self._driver, *self._strands) if strand.parked}
        return activity.do_threads_work({self.watchdog_id, *parked})

    def does_anything_work(self) -> bool:
        return self.do_threads_work() or any(map(activity.does_work, self._survey()))

    def hold_clock(self, due_ns: int, turn: int, is_ready: Callable[[], object]) -> bool:
        """Let a moment of real time pass before the timer at `due_ns`. False if none is needed."""
        gap_s = (due_ns - self._clock.now_ns) / NS_PER_S
        if gap_s <= 0:
            return False
        self._note_turn(turn)
        holders = self.holders()
        is_paced = self.children.need_real_time() or self._is_timeout_early(due_ns)
        if not (holders or is_paced):
            self._credit_s = 0
            if gap_s > _AT_ONCE_S and turn != self._checked_turn:
                self._checked_turn = turn
                self._let_threads_wake(is_ready)
            return bool(is_ready())
        if is_paced and not self.first:
            self.first = "a child process that nobody blocked on\n"
        is_paced = is_paced or _any_paces(holders)
        may_move = not holders or self._quiet_looks >= _QUIET_LOOKS
        if may_move and (self._credit_s >= gap_s or not is_paced):
            if is_ready():
                return True
            self._credit_s = max(0, self._credit_s - gap_s)
            return False
        self._pass_a_moment(holders, gap_s)
        return True

    def wait_for_any(self, turn: int, is_ready: Callable[[], object]) -> None:
        """No timer is left. Returns once something is ready, or nothing more is to be expected."""
        self._note_turn(turn)
        idle_s = 0.0
        while not is_ready() and (self.by_strand or self._live_older()):
            holders = self.holders()
            waited_s = self._pass_a_moment(holders, float("inf"))
            idle_s = 0 if holders else idle_s + waited_s
            has_hope = idle_s < self.patience_s and (self._survey() or self.do_threads_work())
            if idle_s > _LAST_CHANCE_S and not has_hope:
                return

    def holders(self) -> list[RealWait]:
        """The waits that the clock must heed."""
        return [wait for wait in self._alive() if self._holds_clock(wait)]

    def paces_clock(self) -> bool:
        """Whether a wait keeps the clock from running faster than real time."""
        return _any_paces(self.holders())

    def given_up(self) -> RealWait | None:
        """Work that has outlasted our patience."""
        return next((wait for wait in self._alive() if wait.is_given_up), None)

    def _begin(self, wait: RealWait) -> None:
        self.by_strand[wait.strand] = wait
        self.are_frequent = True
        if not self.first and wait.awaited is not Awaited.NOTHING:
            self.first = _describe(wait)

    def _is_retry(self, strand: Strand) -> bool:
        return strand.quiet_s > min(_SHORT_S, self.patience_s)

    def _has_clock_moved(self, strand: Strand) -> bool:
        return self._clock.now_ns - strand.real_wait_ended_ns > _SAME_INSTANT_NS

    def _note_turn(self, turn: int) -> None:
        if turn != self._turn:
            self._turn, self._quiet_looks, self._quiet_s = turn, 0, 0

    def _alive(self) -> list[RealWait]:
        waits = list(self.by_strand.values())
        return [wait for wait in waits if not isinstance(wait.strand.thrown, Killed)]

    def _limit_s(self, cause: WaitCause) -> float:
        return min(self.patience_s, _OWN_TIMEOUT_SHARE * cause.timeout_s)

    def _busy_limit_s(self, cause: WaitCause) -> float:
        patiences = 1 if cause.is_background else _BUSY_PATIENCES * activity.slowdown()
        return min(patiences * self.patience_s, _OWN_TIMEOUT_SHARE * cause.timeout_s)

    def _look_for_answerer(self, strand: Strand, cause: WaitCause) -> None:
        """Change the cause if it turns out that simulated code must end the wait."""
        if cause.awaited is Awaited.WORK and self.native_work.has_strand_of(strand.owner):
            cause.awaited = Awaited.PEERS
        elif (
            cause.awaited in (Awaited.MESSAGE, Awaited.WORK) and cause.site in self._answered_sites
        ):
            cause.awaited = Awaited.SIMULATION
        elif cause.awaited in (Awaited.MESSAGE, Awaited.CHILD):
            clients = self._survey() if cause.awaited is Awaited.CHILD else [psutil.Process()]
            if activity.is_served_here(clients):
                cause.awaited = Awaited.SIMULATION

    def _holds_clock(self, wait: RealWait) -> bool:
        strand = wait.strand
        if wait.awaited is Awaited.NOTHING or wait.is_given_up:
            return False
        if wait.is_background:
            limit_s = self.patience_s if wait.cause.is_users else _SHORT_S
            return strand.quiet_s < limit_s and strand.busy_s < self.patience_s
        if wait.quiet_s >= self.patience_s:
            is_stuck_driver = strand.is_driver and wait.has_news is None
            goes_on = bool(is_stuck_driver or strand.joiners or self._survey())
            _report(wait, self.patience_s, goes_on)
            wait.quiet_s, wait.is_given_up = 0, not goes_on
        return not wait.is_given_up

    def _stops_clock(self, wait: RealWait, is_busy: bool) -> bool:
        if self._clock.follows_real_time:
            return False
        if is_busy and wait.strand.busy_s < self._busy_limit_s(wait.cause):
            return True
        limit_s = min(_LIMITS[wait.awaited].clock_s, self._limit_s(wait.cause))
        return wait.strand.quiet_s < (min(limit_s, _SHORT_S) if wait.is_background else limit_s)

    def _is_timeout_early(self, due_ns: int) -> bool:
        """Whether the driver would time out on a task that has not had so long in real time."""
        driver = self._driver
        if not (driver.heeds_interrupts and driver.alarm and driver.alarm.due_ns == due_ns):
            return False
        tasks = (w for w in self._alive() if w.is_given_up and w.strand.thread is None)
        return any(real.monotonic() - wait.began_s < driver.timeout_s for wait in tasks)

    def _pass_a_moment(self, holders: list[RealWait], gap_s: float) -> float:
        started_s = real.monotonic()
        is_slow = self._quiet_s > _AT_ONCE_S and gap_s > _LONG_SLICE_S
        real.sleep(_LONG_SLICE_S if is_slow else _SLICE_S)
        self.look_at_sockets()
        if real.monotonic() - self._surveyed_s > _SURVEY_S:
            self._survey()
            for wait in holders:
                self._look_for_answerer(wait.strand, wait.cause)
        is_busy = bool(holders) and self.does_anything_work()
        waited_s: float = real.monotonic() - started_s
        is_stopped = any(self._stops_clock(wait, is_busy) for wait in holders)
        for wait in holders:
            if is_busy and wait.strand.busy_s < self._busy_limit_s(wait.cause):
                wait.strand.busy_s += waited_s
            else:
                wait.quiet_s += waited_s
                wait.strand.quiet_s += waited_s
        self._quiet_s += waited_s
        self._quiet_looks = 0 if is_stopped else self._quiet_looks + 1
        if not is_stopped:
            self._credit_s += waited_s
            if any(wait.is_retry and not wait.is_background for wait in holders):
                self._move_clock(min(waited_s, gap_s))  # it may try until a deadline has passed
        return waited_s

    def _move_clock(self, seconds: float) -> None:
        clock = self._clock
        self._credit_s -= seconds
        clock.now_ns += to_ns(seconds)
        clock.reached_ns = max(clock.reached_ns, clock.now_ns - 1)

    def _survey(self) -> list[psutil.Process]:
        if real.monotonic() - self._surveyed_s > _SURVEY_S:
            self._descendants, self._surveyed_s = activity.descendants(), real.monotonic()
        return self._descendants

    def _let_blocked_strands_wake(self) -> None:
        """The last turn may have ended a real wait. Its thread must say so before anything else."""
        waits = [w for w in self._alive() if w.has_news is None and w.awaited is Awaited.NOTHING]

        def is_waking() -> bool:
            return not all(w.has_ended or activity.is_asleep(w.strand.native_id) for w in waits)

        if is_waking():
            self._wait_while(is_waking, _LAST_CHANCE_S)

    def _let_threads_wake(self, is_ready: Callable[[], object]) -> None:
        """The last turn may have given an idle thread work, which it has not yet noticed."""
        threads = [w.strand.native_id for w in self._alive() if w.has_news is None]
        threads += [thread.native_id or 0 for thread in self._live_older()]
        threads = [each for each in threads if each != threading.get_native_id()]
        self.look_at_sockets()
        if threads:
            limit_s = max(_AT_ONCE_S, self.patience_s - self._older_held_s)
            waited_s = self._wait_while(
                lambda: not (is_ready() or all(map(activity.is_asleep, threads))), limit_s
            )
            self._older_held_s += waited_s if waited_s > _AT_ONCE_S else 0

    def _wait_while(self, is_busy: Callable[[], bool], limit_s: float) -> float:
        """Returns the real seconds that it took."""
        started_s, quiet_looks = real.monotonic(), 0
        while quiet_looks < _QUIET_LOOKS and real.monotonic() - started_s < limit_s:
            real.sleep(0)
            quiet_looks = 0 if is_busy() else quiet_looks + 1
        waited_s: float = real.monotonic() - started_s
        return waited_s

    def _live_older(self) -> list[threading.Thread]:
        if self._older:
            alive = threading.enumerate()
            self._older = [thread for thread in self._older if thread in alive]
        return self._older


def _any_paces(holders: list[RealWait]) -> bool:
    return any(wait.awaited is not Awaited.PEERS for wait in holders)


def _describe(wait: RealWait) -> str:
    return f"{wait.strand.name}:\n{wait.cause.place}"


def _report(wait: RealWait, patience_s: float, goes_on: bool) -> None:
    then = "The clock keeps to real time." if goes_on else "The clock no longer waits for it."
    logging.getLogger(frames.OUR_PACKAGE).warning(
        "%s has blocked on something real for %g s more. %s\n%s",
        *(wait.strand.name, patience_s, then, wait.cause.place.rstrip()),
    )
