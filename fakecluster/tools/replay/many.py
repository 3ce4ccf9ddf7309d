"""Many scenarios at once: on this machine's cores, or on the nodes of a real Ray cluster."""

from __future__ import annotations

import contextlib
import dataclasses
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

# One run's `summary`, `caveats`, `jobs`, `decisions`, `notes`, `failure` and read `files`.
Result = dict[str, Any]
_Finished = Generator[tuple[str, Result], None, None]

_CONNECT_TIMEOUT_S = 10


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_many(
    scenarios: Sequence[Scenario],
    *,
    processes: int | None = None,
    address: str | None = None,
    keep: Path | None = None,
) -> list[Result]:
    """Each scenario's result, in order. Equal scenarios run once, and progress goes to stderr.

    A finished run is cached until all are done, or for good in the folder `keep`.
    """
    cache = Cache.create(keep) if keep else Cache(cache_home() / "compare")
    keys = _keys(scenarios, address)
    runs = dict(zip(keys, scenarios, strict=True))
    done = {key: old for key in runs if (old := cache.get(key)) and are_unchanged(old["files"])}
    if done:
        print(f"note: resuming; {len(done)} of {len(runs)} runs are done.", file=sys.stderr)
    # A copy has none of what this process's Ray made of the cluster file.
    todo = {key: dataclasses.replace(run) for key, run in runs.items() if key not in done}
    finished = _on_ray(todo, address) if address and todo else _locally(todo, processes)
    progress = showing_progress(lambda: f"{len(done):,} of {len(runs):,} runs are done")
    unkept: OSError | None = None
    try:
        with contextlib.closing(finished), progress:
            for key, done[key] in finished:
                try:
                    cache.put(key, done[key])
                except OSError as error:  # only resuming depends on it
                    unkept = error
    except KeyboardInterrupt:
        if done and not unkept:
            kept = f"{len(done)} of {len(runs)} runs are kept"
            print(f"\n{kept}: the same command resumes.", file=sys.stderr)
        raise
    finally:
        if unkept:
            print(f"warning: finished runs could not be kept: {unkept}", file=sys.stderr)
    for key in () if keep else runs:
        cache.forget(key)
    return [done[key] for key in keys]


def call_in_child(scenario: Scenario, function: Callable[..., T], *arguments: object) -> T:
    """Call it in a new process that has the scenario's Python and environment."""
    with contextlib.closing(Child(scenario.python, scenario.environment)) as child:
        return child.call(function, *arguments)


def _keys(scenarios: Sequence[Scenario], address: str | None) -> list[str]:
    """A digest of all that each run depends on. What many runs share is looked at once."""
    codes: dict[object, object] = {}
    workloads: dict[int, str] = {}
    keys = []
    for each in scenarios:
        if (python := (each.python, each.environment.get("PYTHONPATH"))) not in codes:
            codes[python] = call_in_child(each, installed_code)
        if id(each.workload) not in workloads:
            workloads[id(each.workload)] = digest(each.workload)
        parts = (each.cluster, sorted(each.settings.items()), each.prices, each.is_default)
        where = (codes[python], each.surroundings(), address)
        keys.append(digest((parts, workloads[id(each.workload)], where)))
    return keys


def _result_of(scenario: Scenario) -> Result:
    """Replay it in this process, which must be a child."""
    from fakecluster.analysis.decisions import decisions
    from fakecluster.analysis.summary import caveats, job_rows, summarize
    from fakecluster.report.figures import run_notes
    from fakecluster.tools.replay.runner import Replay

    files = watch_reading() if isinstance(scenario.workload, Script) else {}
    record = Replay(scenario).play()
    summary = summarize(record)
    return {
        "summary": summary,
        "caveats": caveats(record),
        "jobs": job_rows(record),
        "decisions": [list(each) for each in decisions(record.events)],  # as the cache gives them
        "notes": run_notes(record),
        "failure": record.failure,
        "files": dict(files),
    }


def _locally(scenarios: Mapping[str, Scenario], processes: int | None) -> _Finished:
    todo, processes = list(scenarios)[::-1], processes or usable_cores()
    running: dict[futures.Future[Result], tuple[str, Child]] = {}

    def start(warm: Child | None = None) -> None:
        scenario = scenarios[key := todo.pop()]
        child = warm or Child(scenario.python, scenario.environment)
        running[threads.submit(child.call, _result_of, scenario)] = key, child

    with futures.ThreadPoolExecutor(processes) as threads:
        try:
            while todo or running:
                while todo and len(running) < processes:
                    start()
                key, child = running[answer := next(futures.as_completed(running))]
                yield key, answer.result()
                if todo and _can_share_process(scenarios[key], scenarios[todo[-1]]):
                    start(child)
                else:
                    child.close()
                del running[answer]
        finally:
            for _, child in running.values():
                child.close()


def _can_share_process(last: Scenario, following: Scenario) -> bool:
    """Whether one child can run both. A script may leave state in its modules."""
    is_alike = (last.python, last.environment) == (following.python, following.environment)
    return is_alike and not isinstance(last.workload, Script)


def _on_ray(scenarios: Mapping[str, Scenario], address: str) -> _Finished:
    """Replay each in a child of a one-CPU task. Only Ray's variables leave this machine."""
    import ray

    if any(each.python != sys.executable for each in scenarios.values()):
        raise InputError(Problem("--address", "the nodes run their own Python.", "Leave it out."))
    _check_listening(address)
    try:
        ray.init(address=address, log_to_driver=False, logging_level="ERROR")
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(Problem("--address", f"cannot join {address}: {error}")) from None
    try:
        task, keys = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(_on_node), {}
        code, _ = installed_code()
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
        raise FakeClusterError(f"A run failed on {address}. {remedy}\n{error}") from None
    finally:
        ray.shutdown()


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
