"""A process that replays scenarios for its parent. A replay patches Ray, so it needs its own."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from typing import IO, Any

from fakecluster.analysis.summary import job_rows, summarize
from fakecluster.errors import FakeClusterError
from fakecluster.report.figures import run_notes
from fakecluster.scratch import socket_root, sweep
from fakecluster.tools.replay.runner import Replay
from fakecluster.tools.replay.scenario import Scenario

Result = dict[str, Any]  # the `summary`, `jobs`, `notes` and `failure` of one run

_LAST_WORDS_BYTES = 4000


class Child:
    """A process that plays runs. It ends at once if its parent closes it or dies."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # With -m, a ray.py or a random.py in the user's folder would hide the real one.
        program = f"import sys; del sys.path[0]; import {__name__} as child; child.serve()"
        self._process = subprocess.Popen(
            [sys.executable, "-c", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )

    def replay(self, scenario: Scenario) -> Result:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(scenario, self._process.stdin)
            self._process.stdin.flush()
            answer: Result | FakeClusterError = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            code = self._process.wait()
            self._errors.seek(max(self._errors.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES, 0))
            last_words = self._errors.read().decode(errors="replace")
            raise FakeClusterError(f"A run's process ended with {code}.\n{last_words}") from None
        if isinstance(answer, FakeClusterError):
            raise answer
        return answer

    def close(self) -> None:
        """A `replay` that is waiting in another thread raises."""
        self._process.kill()
        with contextlib.suppress(OSError), self._errors, self._process:
            pass
        sweep(socket_root())  # a run that was cut short has left its folder


def serve() -> None:
    """The child's main program: answer each pickled scenario on standard input."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)  # a script must not read or print into the conversation
    os.dup2(nothing, 1)
    scenarios: queue.SimpleQueue[Scenario] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, scenarios), daemon=True).start()
    while True:
        pickle.dump(_answer(scenarios.get()), answers)
        answers.flush()


def _listen(requests: IO[bytes], scenarios: queue.SimpleQueue[Scenario]) -> None:
    try:
        while True:
            scenarios.put(pickle.load(requests))
    except Exception as error:  # EOFError, when the parent has gone
        print(repr(error), file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def _answer(scenario: Scenario) -> Result | FakeClusterError:
    try:
        record = Replay(scenario).play()
    except FakeClusterError as error:
        return error
    return {
        "summary": summarize(record),
        "jobs": job_rows(record),
        "notes": run_notes(record),
        "failure": record.failure,
    }
