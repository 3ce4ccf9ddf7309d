"""Makes a running thread call a function at the next line of one of its frames.

Python has no direct way. From 3.12 on `sys.monitoring` serves; before, the thread's tracer does.
"""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from fakecluster.sim.kernel import frames

current_thread_state: Callable[[], int] = ctypes.PYFUNCTYPE(ctypes.c_void_p)(
    ("PyThreadState_Get", ctypes.pythonapi)
)

if sys.version_info >= (3, 12):
    _TOOL_ID = 4  # of the six, one that no kind of tool has reserved

    def call_in(frame: FrameType, thread_state: int, function: Callable[[], object]) -> None:
        """Only the latest request stands. What `function` raises is raised in the frame."""
        monitoring, code = sys.monitoring, frame.f_code

        def on_event(event_code: Any, *_: object) -> None:
            if event_code is not code or frames.caller(1) is frame:
                monitoring.set_local_events(_TOOL_ID, event_code, 0)
                if event_code is code:
                    function()

        if monitoring.get_tool(_TOOL_ID) is None:
            monitoring.use_tool_id(_TOOL_ID, "fakecluster")
        line, jump = monitoring.events.LINE, monitoring.events.JUMP
        for event in (line, jump):
            monitoring.register_callback(_TOOL_ID, event, on_event)
        monitoring.set_local_events(_TOOL_ID, code, line | jump)

else:
    _POINTER = ctypes.c_void_p
    _Tracer = ctypes.PYFUNCTYPE(ctypes.c_int, _POINTER, _POINTER, ctypes.c_int, _POINTER)
    _set_tracer = ctypes.PYFUNCTYPE(ctypes.c_int, _POINTER, _Tracer, _POINTER)(
        ("_PyEval_SetTrace", ctypes.pythonapi)
    )

    @_Tracer  # type: ignore[untyped-decorator]
    def _start_tracing(*_: object) -> int:
        """Only Python's own tracer calls a frame's `f_trace`, and lets it raise."""
        sys.settrace(lambda *_: None)
        return 0

    def call_in(frame: FrameType, thread_state: int, function: Callable[[], object]) -> None:
        """Only the latest request stands. What `function` raises is raised in the frame."""

        def on_event(frame: FrameType, event: str, _: object) -> None:
            frame.f_trace = None
            sys.settrace(threading.gettrace())  # coverage's, if it is measuring
            if event == "line":
                function()

        frame.f_trace = on_event
        _set_tracer(thread_state, _start_tracing, None)
