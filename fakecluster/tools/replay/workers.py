"""Many scenarios at once: on this machine's cores, or on the nodes of a real Ray cluster."""

from __future__ import annotations

import contextlib
import os
import queue
import socket
import threading
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

from fakecluster.errors import FakeClusterError, InputError, Problem
from fakecluster.tools.replay.child import Child, Result
from fakecluster.tools.replay.scenario import Scenario, Script

OnResult = Callable[[str, Result], None]

_CONNECT_TIMEOUT_S = 10
_RAY_SETTINGS = ("RAY_", "AUTOSCALER_")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def replay_locally(scenarios: Mapping[str, Scenario], processes: int, on_result: OnResult) -> None:
    """Replay each in a child process, and call `on_result` with its key as it ends."""
    todo = list(scenarios.items())[::-1]
    children: dict[Child, str] = {}
    answers: queue.SimpleQueue[tuple[Child, Result | Exception]] = queue.SimpleQueue()

    def ask(child: Child, scenario: Scenario) -> None:
        try:
            answers.put((child, child.replay(scenario)))
        except Exception as error:
            answers.put((child, error))

    def give_work(child: Child) -> None:
        children[child], scenario = todo.pop()
        threading.Thread(target=ask, args=(child, scenario), daemon=True).start()

    try:
        while todo or children:
            while todo and len(children) < processes:
                give_work(Child())
            child, answer = answers.get()
            if isinstance(answer, Exception):
                raise answer
            on_result(children[child], answer)
            # A script may leave state in its modules; declared jobs can reuse a warm process.
            if todo and not isinstance(scenarios[children[child]].work, Script):
                give_work(child)
            else:
                del children[child]
                child.close()
    finally:
        for child in children:
            child.close()


def replay_on_ray(scenarios: Mapping[str, Scenario], address: str, on_result: OnResult) -> None:
    """Replay each in a child of a one-CPU task. Every node needs fakecluster installed."""
    import ray

    _check_listening(address)
    settings = {name: text for name, text in os.environ.items() if name.startswith(_RAY_SETTINGS)}
    try:
        ray.init(address=address, log_to_driver=False, logging_level="ERROR")
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(Problem("--address", f"cannot join {address}: {error}")) from None
    try:
        task = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(_replay_in_child)
        keys = {task.remote(scenario, settings): key for key, scenario in scenarios.items()}
        while keys:
            [ref], _ = ray.wait(list(keys))
            on_result(keys.pop(ref), ray.get(ref))
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), FakeClusterError):
            raise cause from None
        remedy = "Every node needs the same release of fakecluster."
        raise FakeClusterError(f"A run failed on {address}. {remedy}\n{error}") from None
    finally:
        ray.shutdown()


def _replay_in_child(scenario: Scenario, settings: dict[str, str]) -> Result:
    """The child gets the caller's Ray settings, and not those of the worker around it."""
    own = {name: text for name, text in os.environ.items() if not name.startswith(_RAY_SETTINGS)}
    with contextlib.closing(Child(own | settings)) as child:
        return child.replay(scenario)


def _check_listening(address: str) -> None:
    """Ray would retry a wrong address for minutes, and would start a cluster for `local`."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not parts.hostname or parts.port is None:
            raise ValueError("it is not HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT_S).close()
    except (OSError, ValueError) as error:
        remedy = "Give the HOST:PORT that `ray start --head` printed, or auto."
        raise InputError(
            Problem("--address", f"cannot reach {address}: {error}.", remedy)
        ) from None
