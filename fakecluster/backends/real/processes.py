"""Finds and ends the processes that we started, and no others.

Each Ray daemon leads a POSIX session of its own. Its agents and workers stay in that session even
after it has died, which a walk down from the parent would miss.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable

import psutil

_POLL_S = 0.01
_PATIENCE_S = 8


class ProcessTree:
    """A process that has called setsid(), and all that it went on to start."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._leader = _process(pid)

    @property
    def leader_runs(self) -> bool:
        return self._leader is not None and runs(self._leader)

    def ask_to_exit(self) -> None:
        """Send SIGTERM to the leader alone."""
        if self._leader is not None:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._leader.terminate()

    def send_to_all(self, signal_number: int) -> None:
        for member in self.members():
            with contextlib.suppress(psutil.Error):
                member.send_signal(signal_number)

    def members(self) -> list[psutil.Process]:
        """The leader first, so that a raylet is not left to report the end of its workers."""
        holder = _process(self.pid)
        if holder is not None and holder != self._leader:
            return []  # the number has gone to a stranger, which it only can once all ours ended
        pids = sorted(filter(self._holds, psutil.pids()), key=lambda pid: pid != self.pid)
        inside = [process for process in map(_process, pids) if process is not None]
        found = dict.fromkeys(inside)
        for process in inside:
            with contextlib.suppress(psutil.Error):
                if process.ppid() not in pids:  # a task may start sessions of its own
                    found |= dict.fromkeys(process.children(recursive=True))
        return [process for process in found if runs(process)]

    def _holds(self, pid: int) -> bool:
        try:
            return os.getsid(pid) == self.pid
        except OSError:
            return False


def kill(sessions: Iterable[ProcessTree]) -> None:
    """SIGKILL every member, and look again for those that were forked meanwhile."""
    sessions = list(sessions)
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        members = [process for session in sessions for process in session.members()]
        if not members:
            return
        for process in members:
            with contextlib.suppress(psutil.Error):
                process.kill()  # psutil checks the start time, so a reused pid is safe
        time.sleep(_POLL_S)


def runs(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _process(pid: int) -> psutil.Process | None:
    try:
        return psutil.Process(pid)
    except psutil.Error:
        return None
