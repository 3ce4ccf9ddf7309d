"""A process that calls our functions for its parent. A replay patches Ray, so it needs its own."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from typing import IO, Any, TypeVar, cast

import fakecluster
from fakecluster.errors import FakeClusterError, InputError, Problem
from fakecluster.scratch import socket_root, sweep

T = TypeVar("T")
_LAST_WORDS_BYTES = 4000
# The child takes this package from the parent, and all others, Ray included, from its own Python.
_PROGRAM = f"""
import importlib.util, sys
sys.path[:] = filter(None, sys.path)  # a ray.py in the user's folder would hide the real one
spec = importlib.util.spec_from_file_location("fakecluster", {fakecluster.__file__!r})
sys.modules["fakecluster"] = package = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
importlib.import_module({__name__!r}).serve()
"""


class Child:
    """A process of any Python. It ends at once if its parent closes it or dies."""

    def __init__(self, python: str, environment: Mapping[str, str]) -> None:
        self._python, self._errors = python, tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [python, "-c", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Call a module's function there. A FakeClusterError that it raises is raised here."""
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(pickle.dumps((function, arguments)), self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            ending = f"A run in {self._python} ended with {self._process.wait()}."
            self._errors.seek(max(self._errors.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES, 0))
            last_words = self._errors.read().decode(errors="replace")
            raise FakeClusterError(f"{ending}\n{last_words}") from None
        if isinstance(answer, FakeClusterError):
            raise answer
        return cast(T, answer)

    def close(self) -> None:
        """End the process. A `call` that is waiting in another thread raises."""
        self._process.kill()
        with contextlib.suppress(OSError), contextlib.closing(self._errors), self._process:
            pass
        sweep(socket_root())  # a run that was cut short has left its folder


def serve() -> None:
    """The child's main program: answer each pickled call on standard input."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)  # a script must not read or print into the conversation
    os.dup2(nothing, 1)
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, calls), daemon=True).start()
    while True:
        pickle.dump(_answer(calls.get()), answers)
        answers.flush()


def _listen(requests: IO[bytes], calls: queue.SimpleQueue[bytes]) -> None:
    with contextlib.suppress(EOFError, pickle.UnpicklingError):  # the parent has gone
        while True:
            calls.put(pickle.load(requests))
    os._exit(1)


def _answer(call: bytes) -> Any:
    try:
        function, arguments = pickle.loads(call)
        return function(*arguments)
    except FakeClusterError as error:
        return error
    except ModuleNotFoundError as error:
        remedy = "Install Ray and fakecluster's other dependencies there."
        return InputError(Problem(sys.executable, f"there is no module {error.name}.", remedy))
