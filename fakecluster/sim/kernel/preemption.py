"""Makes another thread call a function: at the next line of one of its frames, or at once.

Python has no direct way. From 3.12 on `sys.monitoring` serves; before, the thread's tracer does.
"""

from __future__ import annotations

import ctypes
import sys
from _thread import get_ident
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.strand import Strand

current_thread_state: Callable[[], int] = ctypes.PYFUNCTYPE(ctypes.c_void_p)(
    ("PyThreadState_Get", ctypes.pythonapi)
)


class _Request(NamedTuple):
    frame: FrameType
    function: Callable[[], object]
    at_once: bool
    tracer: Any  # coverage's or a debugger's, to be put back


_requests: dict[int, _Request] = {}  # by thread


def call_in(
    strand: Strand, frame: FrameType, function: Callable[[], object], at_once: bool = False
) -> None:
    """Only a thread's latest request stands. What `function` raises is raised in the thread.

    With `at_once`, `frame` is in a call to C, and `function` comes before its next instruction.
    """
    _requests[strand.thread_id] = _Request(frame, function, at_once, strand.tracer)
    _arm(frame, strand.thread_state)


def is_armed(strand: Strand) -> bool:
    return strand.thread_id in _requests


if sys.version_info >= (3, 12):
    _TOOL_ID = 4  # of the six, one that no kind of tool has reserved
    _EVENTS = sys.monitoring.events
    _armed: set[CodeType] = set()

    def _on_event(*_: object) -> None:
        request = _requests.get(get_ident())
        if request is not None and (request.at_once or frames.caller(1) is request.frame):
            del _requests[get_ident()]
            _set_events()
            request.function()

    def _on_raise(*_: object) -> None:
        if (request := _requests.get(get_ident())) is not None and request.at_once:
            _on_event()

    def _set_events() -> None:
        wanted = dict.fromkeys(list(_armed), 0)
        for request in list(_requests.values()):
            code = request.frame.f_code
            events = _EVENTS.INSTRUCTION if request.at_once else _EVENTS.LINE | _EVENTS.JUMP
            wanted[code] = wanted.get(code, 0) | events
        for code, events in wanted.items():
            sys.monitoring.set_local_events(_TOOL_ID, code, events)
            (_armed.add if events else _armed.discard)(code)
        is_in_call = any(events & _EVENTS.INSTRUCTION for events in wanted.values())
        sys.monitoring.set_events(_TOOL_ID, _EVENTS.RAISE if is_in_call else 0)

    def _arm(frame: FrameType, thread_state: int) -> None:
        if sys.monitoring.get_tool(_TOOL_ID) is None:
            sys.monitoring.use_tool_id(_TOOL_ID, "fakecluster")
            for event in (_EVENTS.LINE, _EVENTS.JUMP, _EVENTS.INSTRUCTION):
                sys.monitoring.register_callback(_TOOL_ID, event, _on_event)
            sys.monitoring.register_callback(_TOOL_ID, _EVENTS.RAISE, _on_raise)
        _set_events()

else:
    _POINTER = ctypes.c_void_p
    _Tracer = ctypes.PYFUNCTYPE(ctypes.c_int, _POINTER, _POINTER, ctypes.c_int, _POINTER)
    _set_tracer = ctypes.PYFUNCTYPE(ctypes.c_int, _POINTER, _Tracer, _POINTER)(
        ("_PyEval_SetTrace", ctypes.pythonapi)
    )

    @_Tracer  # type: ignore[untyped-decorator]
    def _on_first_event(*_: object) -> int:
        """It cannot raise. Only Python's own tracer can, so that takes over for what may."""
        if (request := _requests.pop(get_ident(), None)) is None:
            return 0
        request.frame.f_trace_opcodes = False
        if not request.at_once:
            _trace_next_line([request.frame], request.function, request.tracer)
            return 0
        sys.settrace(request.tracer)
        try:
            request.function()
        except BaseException as error:
            callers = list(frames.stack(frames.caller(1)))
            _trace_next_line(callers, _raiser(error), request.tracer)
        return 0

    def _raiser(error: BaseException) -> Callable[[], None]:
        def raise_it() -> None:
            raise error

        return raise_it

    def _trace_next_line(
        among: list[FrameType], function: Callable[[], object], tracer: Any
    ) -> None:
        def on_event(frame: FrameType, event: str, _: object) -> None:
            if event == "line" or (event == "return" and frame is among[-1]):
                for each in among:
                    each.f_trace = None
                sys.settrace(tracer)
                if event == "line":
                    function()

        for frame in among:
            frame.f_trace = on_event
        sys.settrace(lambda *_: None)

    def _arm(frame: FrameType, thread_state: int) -> None:
        frame.f_trace_opcodes = True
        _set_tracer(thread_state, _on_first_event, None)
