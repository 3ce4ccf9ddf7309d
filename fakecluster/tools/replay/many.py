"""Many scenarios at once: on this machine's cores, or on the nodes of a real Ray cluster."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import socket
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fakecluster.errors import FakeClusterError, InputError, Problem
from fakecluster.report.progress import showing_progress
from fakecluster.tools.cache import Cache, cache_home, digest
from fakecluster.tools.replay.child import Child, T
from fakecluster.tools.replay.fingerprints import are_unchanged, installed_code, watch_reading
from fakecluster.tools.replay.scenario import Scenario, Script, ray_variables

# What `_result_of` gives. A run that stopped early has only `files` and `excess`.
Result = dict[str, Any]
_Finished = Generator[tuple[str, Result], None, None]

_CONNECT_TIMEOUT_S = 10


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_many(scenarios: Sequence[Scenario], **where: Any) -> list[Result]:
    """Each scenario's result, in order. See `Runs`."""
    with Runs(**where) as runs:
        return runs.results(scenarios)


class Runs:
    """Makes runs inside its `with` block, and shows their progress on stderr.

    A finished run is cached until the block has ended well, or for good in the folder `keep`.
    """

    def __init__(
        self, processes: int | None = None, address: str | None = None, keep: Path | None = None
    ) -> None:
        self.asked: set[str] = set()  # the keys of all runs so far
        self.done: set[str] = set()
        self.describe: Callable[[], str] = self._count
        self._cache = Cache.create(keep) if keep else Cache(cache_home() / "compare")
        self._keeps, self._address = keep is not None, address
        self._place = _OnRay(address) if address else _Locally(processes or usable_cores())
        self._codes: dict[object, object] = {}  # by Python and its path
        self._is_resuming = False
        self._unkept: OSError | None = None
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Runs:
        self._stack.enter_context(contextlib.closing(self._place))
        self._stack.enter_context(showing_progress(lambda: self.describe()))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._stack.close()
        if self._unkept:
            print(f"warning: finished runs could not be kept: {self._unkept}", file=sys.stderr)
        elif self.done and isinstance(error, KeyboardInterrupt):
            kept = f"{len(self.done)} of {len(self.asked)} runs are kept"
            print(f"\n{kept}: the same command resumes.", file=sys.stderr)
        for key in () if self._keeps or error else self.asked:
            self._cache.forget(key)

    def results(self, scenarios: Sequence[Scenario]) -> list[Result]:
        """Each scenario's result, in order. Equal scenarios run once."""
        keys, cache = self._keys(scenarios), self._cache
        runs = dict(zip(keys, scenarios, strict=True))
        done = {k: old for k in runs if (old := cache.get(k)) and are_unchanged(old["files"])}
        if done.keys() - self.asked and not self._is_resuming:
            self._is_resuming = True
            print(f"note: resuming; {len(done)} of {len(runs)} runs are done.", file=sys.stderr)
        self.asked.update(runs)
        self.done.update(done)
        # A copy has none of what this process's Ray made of the cluster file.
        if todo := {key: dataclasses.replace(run) for key, run in runs.items() if key not in done}:
            with contextlib.closing(self._place.finish(todo)) as finished:
                for key, done[key] in finished:
                    try:
                        cache.put(key, done[key])
                    except OSError as error:  # only resuming depends on it
                        self._unkept = error
                    self.done.add(key)
        return [done[key] for key in keys]

    def _count(self) -> str:
        return f"{len(self.done):,} of {len(self.asked):,} runs are done"

    def _keys(self, scenarios: Sequence[Scenario]) -> list[str]:
        """A digest of all that each run depends on. What many runs share is looked at once."""
        workloads: dict[int, str] = {}
        keys = []
        for each in scenarios:
            if (python := (each.python, each.environment.get("PYTHONPATH"))) not in self._codes:
                self._codes[python] = call_in_child(each, installed_code)
            if id(each.workload) not in workloads:
                workloads[id(each.workload)] = digest(each.workload)
            parts = (each.cluster, sorted(each.settings.items()), each.prices, each.is_default)
            where = (self._codes[python], each.surroundings(), self._address)
            keys.append(digest((parts, each.stops_unless, workloads[id(each.workload)], where)))
        return keys


def call_in_child(scenario: Scenario, function: Callable[..., T], *arguments: object) -> T:
    """Call it in a new process that has the scenario's Python and environment."""
    with contextlib.closing(Child(scenario.python, scenario.environment)) as child:
        return child.call(function, *arguments)


def _result_of(scenario: Scenario) -> Result:
    """Replay it in this process, which must be a child."""
    from fakecluster.analysis.cost import peak_nodes, standing_per_hour
    from fakecluster.analysis.decisions import decisions
    from fakecluster.analysis.summary import caveats, job_rows, summarize
    from fakecluster.report.figures import run_notes
    from fakecluster.tools.replay.early_stop import AlreadyUnmet
    from fakecluster.tools.replay.runner import Replay

    files = watch_reading() if isinstance(scenario.workload, Script) else {}
    try:
        record = Replay(scenario).play()
    except AlreadyUnmet as stop:
        return {"excess": stop.excess, "files": {}}
    summary = summarize(record)
    return {
        "summary": summary,
        "caveats": caveats(record),
        "jobs": job_rows(record),
        "peak_nodes": peak_nodes(record),
        "standing": standing_per_hour(record),
        "limits": {each.deployment: each.limit.text for each in record.serve if each.limit},
        "decisions": [list(each) for each in decisions(record.events)],  # as the cache gives them
        "notes": run_notes(record),
        "failure": record.failure,
        "files": dict(files),
    }


class _Locally:
    """Replays in children of this process. A child that has finished may get a later run."""

    def __init__(self, processes: int) -> None:
        self._processes = processes
        self._spare: list[tuple[Scenario, Child]] = []  # each with its last run

    def finish(self, scenarios: Mapping[str, Scenario]) -> _Finished:
        todo = list(scenarios)[::-1]
        running: dict[futures.Future[Result], tuple[str, Child]] = {}
        with futures.ThreadPoolExecutor(self._processes) as threads:
            try:
                while todo or running:
                    while todo and len(running) < self._processes:
                        child = self._child_for(scenario := scenarios[key := todo.pop()])
                        running[threads.submit(child.call, _result_of, scenario)] = key, child
                    key, child = running[answer := next(futures.as_completed(running))]
                    yield key, answer.result()
                    self._spare.append((scenarios[key], child))
                    del running[answer]
            finally:
                for _, child in running.values():
                    child.close()

    def _child_for(self, scenario: Scenario) -> Child:
        if self._spare:
            last, child = self._spare.pop()
            if _can_share_process(last, scenario):
                return child
            child.close()
        return Child(scenario.python, scenario.environment)

    def close(self) -> None:
        while self._spare:
            self._spare.pop()[1].close()


def _can_share_process(last: Scenario, following: Scenario) -> bool:
    """Whether one child can run both. A script may leave state in its modules."""
    is_alike = (last.python, last.environment) == (following.python, following.environment)
    return is_alike and not isinstance(last.workload, Script)


class _OnRay:
    """Replays each in a child of a one-CPU task. Only Ray's variables leave this machine."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._joined = contextlib.ExitStack()

    def finish(self, scenarios: Mapping[str, Scenario]) -> _Finished:
        import ray

        if any(each.python != sys.executable for each in scenarios.values()):
            why = "the nodes run their own Python."
            raise InputError(Problem("--address", why, "Leave it out."))
        task, keys = self._task, {}
        code, _ = installed_code()
        try:
            for key, each in scenarios.items():
                sent = dataclasses.replace(each, environment=ray_variables(each.environment))
                keys[task.remote(sent, code)] = key
            while keys:
                [ref], _ = ray.wait(list(keys))
                yield keys.pop(ref), ray.get(ref)
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), FakeClusterError):
                raise cause from None
            remedy = "Every node needs the same release of fakecluster."
            raise FakeClusterError(f"A run failed on {self._address}. {remedy}\n{error}") from None

    @functools.cached_property
    def _task(self) -> Any:
        """The remote function. Its first use joins the cluster."""
        import ray

        _check_listening(self._address)
        try:
            ray.init(address=self._address, log_to_driver=False, logging_level="ERROR")
        except (ConnectionError, RuntimeError, ValueError) as error:
            cause = f"cannot join {self._address}: {error}"
            raise InputError(Problem("--address", cause)) from None
        self._joined.callback(ray.shutdown)
        return ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(_on_node)

    def close(self) -> None:
        self._joined.close()


def _on_node(scenario: Scenario, code: str) -> Result:
    """Replay it with the caller's Ray settings, and not those of the worker around it."""
    if installed_code()[0] != code:
        cause = f"{socket.gethostname()} has other code of Ray or fakecluster than this machine."
        raise InputError(Problem("--address", cause, "Install the same on every node."))
    variables = dict(os.environ.items() - ray_variables(os.environ).items(), **scenario.environment)
    here = dataclasses.replace(scenario, python=sys.executable, environment=variables)
    return call_in_child(here, _result_of, scenario)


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
