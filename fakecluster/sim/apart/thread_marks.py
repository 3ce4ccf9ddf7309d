"""Tells which process started a thread, even if compiled code did it.

Linux gives each thread a timer slack: the nanoseconds by which its timers may be late. A new
thread inherits its creator's. So each process gets a number of its own, a little above the usual.
"""

from __future__ import annotations

import ctypes
import itertools
import sys
import threading
import weakref
from typing import Any

_GET_NAME, _SET_SLACK, _GET_SLACK = 16, 29, 30  # of prctl
_NAME_BYTES = 16
_NO_MARK = -1
_prctl: Any = ctypes.PyDLL(None).prctl if sys.platform == "linux" else lambda *_: _NO_MARK
_USUAL: int = _prctl(_GET_SLACK, 0, 0, 0, 0)
_unused = itertools.count(_USUAL + 1)  # for all simulations, since a thread may outlive its own


class _ThisThread(threading.local):
    mark = _NO_MARK  # the one that it was last given


class ThreadMarks:
    are_readable = _USUAL > 0  # not on other systems, nor under real-time scheduling

    def __init__(self, driver: Any) -> None:
        self._marks: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._owners: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._this_thread = _ThisThread()
        if self.are_readable:
            self._marks[driver], self._owners[_USUAL] = _USUAL, driver

    def put_on(self, owner: Any) -> None:
        """The threads that the calling thread starts from now on belong to `owner`."""
        if (mark := self._marks.get(owner)) is None:
            mark = self._marks[owner] = next(_unused)
            self._owners[mark] = owner
        if mark != self._this_thread.mark and self.are_readable:
            self._this_thread.mark = mark
            _prctl(_SET_SLACK, ctypes.c_ulong(mark), 0, 0, 0)

    def read(self) -> Any:
        """The owner of the calling thread. None if it is gone, or if the system cannot tell."""
        return self._owners.get(_prctl(_GET_SLACK, 0, 0, 0, 0))


def native_name() -> str:
    """What compiled code has named the calling thread, as far as the system tells."""
    name = ctypes.create_string_buffer(_NAME_BYTES)
    _prctl(_GET_NAME, name, 0, 0, 0)
    return name.value.decode(errors="replace")
