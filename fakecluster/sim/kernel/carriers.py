"""The threads that carry strands. One that has finished a strand waits for the next."""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable

from fakecluster.sim.kernel.strand import Strand, closed_gate

_MAX_IDLE = 32


class _Carrier(threading.Thread):
    start = threading.Thread.start  # as it is before any patch
    daemon = True

    def run(self) -> None:
        self.daemon = False  # what a task's threads inherit, as from a worker's main thread
        super().run()


class Carriers:
    """Only the baton's holder may call these methods.

    `run` takes a strand to its end, and returns who is next; None if it was abandoned meanwhile.
    """

    def __init__(
        self, run: Callable[[Strand], Strand | None], hand_over: Callable[[Strand], None]
    ) -> None:
        self._run = run
        self._hand_over = hand_over
        self._threads: dict[_thread.LockType, _Carrier] = {}  # by the gate that each waits at
        self._idle: list[_thread.LockType] = []
        self._next: Strand | None = None  # for the thread that is being woken; None ends it

    def carry(self, strand: Strand) -> None:
        """Give a new strand a thread, and the baton. RuntimeError if there is no thread to have."""
        self._next = strand
        if self._idle:
            self._idle.pop().release()
            return
        gate = closed_gate()
        thread = _Carrier(target=self._serve, args=(gate,), name="fakecluster", daemon=True)
        self._threads[gate] = thread
        try:
            thread.start()
        except RuntimeError:
            del self._threads[gate]
            raise

    def abandon(self, strand: Strand) -> None:
        """Its thread will not come back, so `close` must not wait for it."""
        if strand.gate is not None:
            self._threads.pop(strand.gate, None)

    def close(self) -> None:
        self._next = None
        for gate in self._idle:
            gate.release()
        for thread in list(self._threads.values()):
            if thread.is_alive():  # Ctrl-C may have struck before it was started
                thread.join()
        self._threads.clear()

    def _serve(self, gate: _thread.LockType) -> None:
        while (strand := self._next) is not None:
            while strand is not None and strand.gate is None:
                strand.gate = gate
                strand = self._run(strand)
            if strand is None:
                return
            if len(self._idle) >= _MAX_IDLE:
                del self._threads[gate]
                self._hand_over(strand)
                return
            self._idle.append(gate)
            self._hand_over(strand)
            gate.acquire()
