"""The GCS's error and log channels, and the stand-ins for their subscribers."""

from __future__ import annotations

import io
from collections import deque
from typing import TYPE_CHECKING, Any, TextIO

import ray
from ray._private.worker import print_worker_logs

from fakecluster.rayside.stand_ins import StandIn
from fakecluster.sim.kernel.strand import Strand
from fakecluster.sim.patching.clocks import wall_time_s
from fakecluster.sim.runtime.notices import Notice
from fakecluster.sim.runtime.processes import Process

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session

Batch = dict[str, Any]
_NO_BATCH: Batch = {
    **dict.fromkeys(("ip", "pid", "job", "actor_name", "task_name"), ""),
    "is_err": False,
}


class Subscriber(StandIn):
    """A client of a GCS channel. It hears what is published after `subscribe`."""

    last_batch_size = 0

    def __init__(self, session: Session, listeners: list[Any]) -> None:
        self._kernel = session.world.kernel
        self._listeners = listeners
        self._unread: deque[Any] = deque()
        self._reader: Strand | None = None
        self._closed = False

    def subscribe(self) -> None:
        if self._hear not in self._listeners:
            self._listeners.append(self._hear)

    def close(self) -> None:
        self._closed = True
        if self._hear in self._listeners:
            self._listeners.remove(self._hear)
        self._wake()

    def _hear(self, message: Any) -> None:
        self._unread.append(message)
        self._wake()

    def _wake(self) -> None:
        if self._reader is not None:
            self._kernel.wake(self._reader)

    def _next(self, timeout_s: float | None) -> Any:
        __tracebackhide__ = True
        self._kernel.check_caller()
        self._reader = self._kernel.current
        try:
            self._kernel.wait_interruptibly(
                lambda: self._unread or self._closed, "a message from the GCS", timeout_s or None
            )
        finally:
            self._reader = None
        return self._unread.popleft() if self._unread else None


class GcsErrorSubscriber(Subscriber):
    def __init__(self, session: Session) -> None:
        super().__init__(session, session.runtime.notices.listeners)

    def poll(self, timeout: float | None = None) -> tuple[bytes | None, dict[str, Any] | None]:
        __tracebackhide__ = True
        if (notice := self._next(timeout)) is None:
            return None, None
        job_id = ray.JobID.from_hex(notice.job_id) if notice.job_id else ray.JobID.nil()
        return job_id.hex().encode(), {
            "job_id": job_id.binary(),
            "type": notice.kind,
            "error_message": notice.text,
            "timestamp": wall_time_s(self._kernel) * 1000,
        }


class GcsLogSubscriber(Subscriber):
    def __init__(self, session: Session) -> None:
        super().__init__(session, session.log_listeners)

    def poll(self, timeout: float | None = None) -> Batch:
        __tracebackhide__ = True
        return {**_NO_BATCH, "lines": [], **(self._next(timeout) or {})}


def print_on_drivers(session: Session, notice: Notice) -> None:
    """Print a notice in each driver that it concerns, as a thread of Ray's `connect` does."""
    for job in session.runtime.jobs:
        if job.ended_ns is None and job.shows_notices and notice.job_id in (None, job.id):
            stdout, _ = session.switch.streams_given_to(job.driver)
            print_worker_logs({"lines": [notice.text], "pid": "raylet"}, stdout)


def worker_streams(session: Session, worker: Process, streams: tuple[Any, Any]) -> tuple[Any, Any]:
    """Choose a worker's stdout and stderr: the driver's, or ones that also feed subscribers."""
    assert worker.job is not None
    if worker.job.shows_output and not session.log_listeners:
        return streams
    stdout, stderr = streams
    return _Output(session, worker, stdout, False), _Output(session, worker, stderr, True)


class _Output(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, session: Session, worker: Process, shown_on: TextIO, is_err: bool) -> None:
        self._session = session
        self._worker = worker
        self._shown_on = shown_on
        self._is_err = is_err
        self._unfinished = ""

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._shown_on.fileno()

    def write(self, text: str) -> int:
        worker = self._worker
        assert worker.job is not None and worker.node is not None
        if worker.job.shows_output:
            self._shown_on.write(text)
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        batch = {
            "ip": worker.node.ip,
            "pid": str(worker.pid),
            "job": worker.job.id,
            "is_err": self._is_err,
            "actor_name": worker.actor.name_in_logs if worker.actor else "",
            "task_name": worker.task.name if worker.task else "",
            "lines": lines,
        }
        for listener in self._session.log_listeners if lines else ():
            listener(batch)
        return len(text)
