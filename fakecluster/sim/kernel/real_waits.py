"""Waits for something real: a socket, a file lock, a child process.

What they wait for needs real time, which a jump of the clock would not give it. So while one may
be about to end, the clock keeps to real time. A server that only waits for callers does not count.
"""

from __future__ import annotations

import contextlib
import enum
import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType

import psutil

from fakecluster.real_time import real
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.clock import NS_PER_S, Clock, to_ns
from fakecluster.sim.kernel.strand import Killed, Strand

DEFAULT_PATIENCE_S = 15.0
_SLICE_S = 0.0005
_SHORT_JUMP_NS = to_ns(0.05)  # as long as a real process might take to answer
_LAST_CHANCE_S = 1.0  # for an idle thread, before a deadlock is declared
_CHILD_START_S = 1.0
_LONGEST_POLL_NS = 2 * NS_PER_S
_LOWEST = {"selectors.select", "socket.readinto", "ssl.read", "ssl.recv_into"}
_WAITS_FOR_WORK = {
    "socket.accept",
    "socketserver.serve_forever",
    "socketserver.handle_request",
    "http.server.handle_one_request",
    "concurrent.futures.thread._worker",
}
_DOES_WORK = {
    "concurrent.futures.thread.run",
    "multiprocessing.pool.worker",
    "asyncio.unix_events._do_waitpid",
}


class Urgency(enum.Enum):
    IDLE = "it does not hold the clock"
    BACKGROUND = "it holds the clock, until its waits have used up the patience"
    WORK = "each of its waits holds the clock for the patience, or while a child process runs"


@dataclass(eq=False)
class RealWait:
    strand: Strand
    urgency: Callable[[], Urgency]
    place: str
    has_news: Callable[[], object] | None = None  # set if the strand is parked, and not blocked
    held_s: float = 0
    is_reported: bool = False


@dataclass
class _Child:
    pid: int
    parent: object
    started_s: float


class RealWaits:
    def __init__(self, clock: Clock, wake: Callable[[Strand], None]) -> None:
        self._clock = clock
        self._wake = wake
        self.patience_s = DEFAULT_PATIENCE_S
        self.by_strand: dict[Strand, RealWait] = {}
        self.first = ""  # who first waited, and where. From then on the run does not repeat
        self.children: list[_Child] = []
        self.own_command: int | None = None  # the pid of a child that only asks the simulation
        self._polled_until_ns = 0
        self._checked_turn = -1
        me = threading.current_thread()
        self._older = [t for t in threading.enumerate() if t not in (me, threading.main_thread())]

    def __bool__(self) -> bool:
        return bool(self.by_strand or self.children or self._older)

    def ignore_older_threads(self) -> None:
        """For a caller that knows that none of them will bring work."""
        self._older = []

    def begin_blocked(self, strand: Strand, frame: FrameType) -> None:
        self._begin(RealWait(strand, _urgency(strand, frame), _place(frame)))

    @contextlib.contextmanager
    def watching(
        self, strand: Strand, has_news: Callable[[], object], only_listens: bool
    ) -> Iterator[None]:
        """For a strand that parks while it has sockets open. It is woken when they have news."""
        urgency = Urgency.IDLE if only_listens else Urgency.WORK
        self._begin(RealWait(strand, lambda: urgency, "  in an event loop\n", has_news))
        try:
            yield
        finally:
            self.end(strand)

    def _begin(self, wait: RealWait) -> None:
        self.by_strand[wait.strand] = wait
        self.first = self.first or f"{wait.strand.name}:\n{wait.place}"

    def take_first(self) -> str:
        still_waiting = (f"{w.strand.name}:\n{w.place}" for w in list(self.by_strand.values()))
        first, self.first = self.first, next(still_waiting, "")
        return first

    def end(self, strand: Strand) -> None:
        self.by_strand.pop(strand, None)

    def look_at_sockets(self) -> None:
        for wait in list(self.by_strand.values()):
            if wait.has_news is not None and wait.has_news():
                self._wake(wait.strand)

    def note_child(self, pid: int, parent: object) -> None:
        self.children.append(_Child(pid, parent, real.monotonic()))

    def is_own_command_running(self) -> bool:
        if self.own_command is not None and not _is_running(self.own_command):
            self.own_command = None
        return self.own_command is not None

    def note_sleep(self, strand: Strand, until_ns: int) -> None:
        """A short sleep of a young child's parent is taken for a wait for that child."""
        is_short = until_ns - self._clock.now_ns <= _LONGEST_POLL_NS
        if is_short and any(child.parent is strand.owner for child in self.children):
            self._polled_until_ns = max(self._polled_until_ns, until_ns)

    def hold_clock(self, due_ns: int, turn: int, is_ready: Callable[[], object]) -> bool:
        """Let a moment of real time pass before the timer at `due_ns`. False if none is needed."""
        clock = self._clock
        if due_ns <= clock.now_ns:
            return False
        holders = self.holders()
        if not (holders or self._is_child_awaited()):
            if due_ns - clock.now_ns > _SHORT_JUMP_NS and turn != self._checked_turn:
                self._checked_turn = turn
                self._let_threads_wake(is_ready)
            return bool(is_ready())
        waited_s = self._pass_a_moment(holders)
        clock.now_ns = min(due_ns, clock.now_ns + to_ns(waited_s))
        clock.reached_ns = max(clock.reached_ns, clock.now_ns - 1)
        return True

    def wait_for_any(self, is_ready: Callable[[], object]) -> None:
        """No timer is left. Returns once something is ready, or nothing more is to be expected."""
        idle_s = 0.0
        while not is_ready() and (self.by_strand or self._live_older()):
            holders = self.holders()
            waited_s = self._pass_a_moment(holders)
            self._clock.now_ns += to_ns(waited_s) if holders else 0
            idle_s = 0 if holders else idle_s + waited_s
            if idle_s > _LAST_CHANCE_S and not (idle_s < self.patience_s and _has_children()):
                return

    def holders(self) -> list[RealWait]:
        return [wait for wait in list(self.by_strand.values()) if self._holds_clock(wait)]

    def given_up(self) -> RealWait | None:
        """Work that has outlasted our patience."""
        return next((wait for wait in self._alive() if wait.urgency() is Urgency.WORK), None)

    def _alive(self) -> list[RealWait]:
        waits = list(self.by_strand.values())
        return [wait for wait in waits if not isinstance(wait.strand.thrown, Killed)]

    def _holds_clock(self, wait: RealWait) -> bool:
        urgency = wait.urgency()
        if urgency is Urgency.IDLE or isinstance(wait.strand.thrown, Killed):
            return False
        if urgency is Urgency.BACKGROUND:
            return wait.strand.held_clock_s < self.patience_s
        if wait.held_s >= self.patience_s and not wait.is_reported:
            goes_on = (wait.strand.is_driver and wait.has_news is None) or _has_children()
            _report(wait, self.patience_s, goes_on)
            wait.held_s, wait.is_reported = (0, False) if goes_on else (wait.held_s, True)
        return not wait.is_reported

    def _pass_a_moment(self, holders: list[RealWait]) -> float:
        started_s = real.monotonic()
        real.sleep(_SLICE_S)
        self.look_at_sockets()
        waited_s: float = real.monotonic() - started_s
        for wait in holders:
            wait.held_s += waited_s
            wait.strand.held_clock_s += waited_s
        return waited_s

    def _is_child_awaited(self) -> bool:
        if not self.children:
            return False
        now_s = real.monotonic()
        young = (c for c in self.children if now_s - c.started_s < self.patience_s)
        self.children = [child for child in young if _is_running(child.pid)]
        is_polled = self._clock.now_ns < self._polled_until_ns
        return any(is_polled or now_s - c.started_s < _CHILD_START_S for c in self.children)

    def _let_threads_wake(self, is_ready: Callable[[], object]) -> None:
        """The last turn may have given an idle thread work, which it has not yet noticed."""
        threads = [w.strand.native_id for w in self._alive() if w.has_news is None]
        threads += [thread.native_id or 0 for thread in self._live_older()]
        threads = [each for each in threads if each != threading.get_native_id()]
        self.look_at_sockets()
        deadline_s = real.monotonic() + _LAST_CHANCE_S
        quiet_looks = 0
        while threads and quiet_looks < 2 and not is_ready() and real.monotonic() < deadline_s:
            real.sleep(0)
            quiet_looks = quiet_looks + 1 if all(map(is_asleep, threads)) else 0

    def _live_older(self) -> list[threading.Thread]:
        if self._older:
            alive = threading.enumerate()
            self._older = [thread for thread in self._older if thread in alive]
        return self._older


def is_asleep(native_id: int) -> bool:
    """False for a thread that is only waiting for a core or a disk, where the system can tell."""
    return _status(native_id) not in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


def _is_running(pid: int) -> bool:
    return _status(pid) not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


def _status(pid: int) -> str:
    try:
        return psutil.Process(pid).status()
    except psutil.Error:
        return psutil.STATUS_DEAD


def _has_children() -> bool:
    """Apart from the helpers that multiprocessing keeps for good."""
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            command = " ".join(child.cmdline())
            if command and "resource_tracker" not in command:
                return True
    return False


def _urgency(strand: Strand, frame: FrameType) -> Callable[[], Urgency]:
    stack = list(frames.stack(frame))
    names = [frames.name_of(each) for each in stack]
    # A process pool's threads, in concurrent.futures and loky, and in multiprocessing.
    jobs = getattr(strand.thread, "pending_work_items", None)
    if "multiprocessing.pool._handle_results" in names:
        jobs = stack[names.index("multiprocessing.pool._handle_results")].f_locals["cache"]
    if jobs is not None:
        return lambda: Urgency.WORK if jobs else Urgency.IDLE
    if (
        not strand.is_driver
        and next(name for name in names if name not in _LOWEST) in _WAITS_FOR_WORK
    ):
        return lambda: Urgency.IDLE
    if not strand.is_daemon or _DOES_WORK.intersection(names):
        return lambda: Urgency.WORK
    urgency = Urgency.BACKGROUND if any(map(frames.is_users, stack)) else Urgency.IDLE
    return lambda: urgency


def _place(frame: FrameType) -> str:
    """Where it blocks, and the user's line that led there."""
    own = next(filter(frames.is_users, frames.stack(frame)), frame)
    shown = [(each, each.f_lineno) for each in dict.fromkeys((own, frame))]
    return "".join(traceback.StackSummary.extract(iter(shown)).format())


def _report(wait: RealWait, patience_s: float, goes_on: bool) -> None:
    then = "The simulation waits with it." if goes_on else "The clock no longer waits for it."
    logging.getLogger(frames.OUR_PACKAGE).warning(
        "%s has blocked on something real for %g s more. %s\n%s",
        *(wait.strand.name, patience_s, then, wait.place.rstrip()),
    )
