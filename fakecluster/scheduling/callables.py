"""The job queue for real functions. It uses only Ray's public API, so it runs on any cluster."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fakecluster.errors import FakeClusterError
from fakecluster.job_order.graph import JobGraph
from fakecluster.job_order.queue import JobQueue
from fakecluster.sim.kernel import frames
from fakecluster.spec.units import is_amount, parse_bytes
from fakecluster.spec.workload import Job, Workload, gpus_problem

frames.simulate(__name__)
_SAME_INSTANT_S = 0.05  # completions this close together are seen before anything starts
_LOOK_FOR_NODES_S = 5
_MAX_STAND_INS = 500  # of each shape
_SLACK = 1e-6

_Shape = tuple[tuple[str, float], ...]


class NotEnoughResources(FakeClusterError):
    """A job asks for more than the limits, or than any node, can give."""


@dataclass(frozen=True, eq=False)
class Call:
    """A function to run as a Ray task, once the jobs that it needs have finished.

    It needs those named in `needs`, and each Call in `args`, also inside lists, tuples and dicts.
    The function gets that Call's result in its place.
    """

    name: str
    function: Callable[..., Any]
    args: Sequence[Any] = ()
    _: KW_ONLY
    needs: Sequence[Call | str] = ()
    task: str | None = None  # its kind; by default the function's name
    cpus: float | None = None  # None: what `cpus_per_task` gives its kind, else 1
    gpus: float = 0
    memory: int | str = 0
    estimate_s: float = 1  # only the critical-path order reads it
    done: bool = False  # finished earlier: it is skipped, and its result is None

    def __post_init__(self) -> None:
        if not all(map(is_amount, (self.cpus or 0, self.gpus, self.estimate_s))):
            raise ValueError(f'Call "{self.name}": cpus, gpus and estimate_s must be 0 or more.')
        if problem := gpus_problem(self.gpus):
            raise ValueError(f'Call "{self.name}": {problem}.')
        parse_bytes(self.memory)


@dataclass
class CallResults:
    """What became of each job, by name. Times are seconds since `run_calls` began."""

    values: dict[str, Any] = field(default_factory=dict)
    failed: dict[str, Exception] = field(default_factory=dict)
    blocked: list[str] = field(default_factory=list)  # never started, since a dependency failed
    start_s: dict[str, float] = field(default_factory=dict)
    finish_s: dict[str, float] = field(default_factory=dict)


def run_calls(
    calls: Iterable[Call],
    *,
    order: str = "priority",
    targets: Iterable[Call | str] = (),
    cpus_per_task: Mapping[str, float] | None = None,
    cpus: float | None = None,
    memory: int | str | None = None,
    strict: bool = False,
    patience_s: float = 1800,
) -> CallResults:
    """Run the targets and what they need on the connected Ray cluster, and wait for the end.

    `cpus` and `memory` limit what all running jobs hold together; a job that exceeds one alone
    raises NotEnoughResources before anything starts. Ready jobs that fit on no node are the
    autoscaler's demand. If nothing runs for `patience_s`, they fail with NotEnoughResources.
    """
    known = _with_dependencies(calls)
    workload = Workload(
        "run_calls",
        tuple(map(_as_job, known)),
        targets=tuple(map(_name_of, targets)),
        cpus_per_task=cpus_per_task or {},
    )
    limits = {"CPU": cpus, "memory": None if memory is None else parse_bytes(memory)}
    given = {name: limit for name, limit in limits.items() if limit is not None}
    return _Runner(workload, known, given, order, strict).run(patience_s)


class _Runner:
    """Decides where each job runs from its own books, since Ray's view of free resources lags."""

    def __init__(
        self,
        workload: Workload,
        calls: list[Call],
        limits: dict[str, float],
        order: str,
        strict: bool,
    ) -> None:
        self._graph = JobGraph(workload)
        by_name = {call.name: call for call in calls}
        self._calls = [by_name[job.name] for job in self._graph.jobs]
        self._shapes = [tuple(workload.request(job).items()) for job in self._graph.jobs]
        for call, shape in zip(self._calls, self._shapes, strict=True):
            if not _fits(shape, limits, float("inf")):
                raise NotEnoughResources(
                    f'Not enough resources for "{call.name}": it asks for {dict(shape)}, '
                    f"and the limits are {limits}."
                )
        self._queue = JobQueue(self._graph, self._shapes, order, strict)
        self._within_limits = dict(limits)
        self._free: dict[str, dict[str, float]] = {}  # by node id
        self._running: dict[Any, tuple[int, str]] = {}  # job and node, by ObjectRef
        self._stand_ins: dict[_Shape, list[Any]] = {}
        self._results = CallResults()
        self._call_remotely: Any = ray.remote(_call)
        self._began_s = time.monotonic()

    def run(self, patience_s: float) -> CallResults:
        for job in self._queue.without_needs():
            self._queue.add(job)
        try:
            last_busy_s = self._now()
            while self._running or self._queue.waiting():
                self._look_at_nodes()
                self._queue.start_ready(self._try_start)
                self._show_demand()
                if self._running:
                    self._collect()
                    last_busy_s = self._now()
                elif self._now() - last_busy_s < patience_s:
                    self._collect()
                else:
                    self._give_up(patience_s)
        finally:
            self._withdraw_demand()
            for ref in self._running:
                ray.cancel(ref)
        results = self._results
        names = (call.name for call in self._calls)
        results.blocked = [n for n in names if n not in results.values and n not in results.failed]
        return results

    def _now(self) -> float:
        return time.monotonic() - self._began_s

    def _look_at_nodes(self) -> None:
        alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        if alive.keys() - self._free.keys():
            self._withdraw_demand()  # or it would run on the new nodes
        self._free = {node: self._free.get(node) or dict(total) for node, total in alive.items()}

    def _try_start(self, job: int) -> bool:
        call, shape = self._calls[job], self._shapes[job]
        node = next((node for node, free in self._free.items() if _fits(shape, free, 0)), None)
        if node is None or not _fits(shape, self._within_limits, float("inf")):
            return False
        self._book(shape, node, -1)
        ref = self._call_remotely.options(
            name=call.name,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True),
            **_ray_options(shape),
        ).remote(call.function, _with_results(tuple(call.args), self._results.values))
        self._running[ref] = job, node
        self._results.start_s[call.name] = self._now()
        return True

    def _book(self, shape: _Shape, node: str, sign: int) -> None:
        for free in (self._free.get(node, {}), self._within_limits):
            for name, amount in shape:
                if name in free:
                    free[name] += sign * amount

    def _show_demand(self) -> None:
        """Keep an empty task pending for each waiting job that only a new node would start.

        They may not run on the nodes that we know, so they never take a real job's place.
        """
        wanted: Counter[_Shape] = Counter()
        room = dict(self._within_limits)
        for jobs in self._queue.waiting():
            shape = self._shapes[next(iter(jobs))]
            while wanted[shape] < min(len(jobs), _MAX_STAND_INS):
                if not _fits(shape, room, float("inf")):
                    break
                wanted[shape] += 1
                room.update((name, room[name] - amount) for name, amount in shape if name in room)
        elsewhere = {"ray.io/node-id": f"!in({','.join(self._free)})"}
        for shape in dict.fromkeys([*wanted, *self._stand_ins]):
            refs = self._stand_ins.setdefault(shape, [])
            while len(refs) > wanted[shape]:
                ray.cancel(refs.pop())
            while len(refs) < wanted[shape]:
                options = {"name": "waiting job", "label_selector": elsewhere}
                refs.append(self._call_remotely.options(**options, **_ray_options(shape)).remote())

    def _withdraw_demand(self) -> None:
        for refs in self._stand_ins.values():
            while refs:
                ray.cancel(refs.pop())

    def _collect(self) -> None:
        """Wait until a job ends or a node may have joined, and settle the jobs that have ended."""
        running = list(self._running)
        lookouts = [refs[0] for refs in self._stand_ins.values() if refs]
        timeout_s: float | None = _LOOK_FOR_NODES_S if self._queue.waiting() else None
        if not running and not lookouts:
            time.sleep(_LOOK_FOR_NODES_S)
            return
        ready, _ = ray.wait(running + lookouts, timeout=timeout_s)
        for refs in self._stand_ins.values():
            if refs and refs[0] in ready:
                del refs[0]
                time.sleep(_SAME_INSTANT_S)  # if Ray refuses stand-ins, do not spin
        if running:
            contended = ready and self._queue.waiting()
            timeout_s = _SAME_INSTANT_S if contended else 0
            for ref in ray.wait(running, num_returns=len(running), timeout=timeout_s)[0]:
                self._settle(ref)

    def _settle(self, ref: Any) -> None:
        job, node = self._running.pop(ref)
        name = self._calls[job].name
        self._book(self._shapes[job], node, +1)
        self._results.finish_s[name] = self._now()
        try:
            self._results.values[name] = ray.get(ref)
        except ray.exceptions.RayError as error:
            self._results.failed[name] = error
        else:
            for freed in self._queue.finish(job):
                self._queue.add(freed)

    def _give_up(self, patience_s: float) -> None:
        """Fail the jobs that no node can hold. Those that only queued behind them go on."""
        for job in sorted(job for jobs in self._queue.waiting() for job in jobs):
            name, shape = self._calls[job].name, self._shapes[job]
            if not any(_fits(shape, free, 0) for free in self._free.values()):
                self._queue.remove(job)
                self._results.failed[name] = NotEnoughResources(
                    f'Not enough resources for "{name}": no node with {dict(shape)} '
                    f"appeared in {patience_s:g}s."
                )


def _call(function: Callable[..., Any] = tuple, args: tuple[Any, ...] = ()) -> Any:
    return function(*args)


def _fits(shape: _Shape, free: Mapping[str, float], if_absent: float) -> bool:
    return all(amount <= free.get(name, if_absent) + _SLACK for name, amount in shape)


def _ray_options(shape: _Shape) -> dict[str, float]:
    names = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
    return {"num_cpus": 0} | {names[name]: amount for name, amount in shape}


def _name_of(job: Call | str) -> str:
    return job.name if isinstance(job, Call) else job


def _calls_in(value: object) -> Iterator[Call]:
    if isinstance(value, Call):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _calls_in(item)


def _with_results(value: Any, results: Mapping[str, Any]) -> Any:
    if isinstance(value, Call):
        return results.get(value.name)
    if next(_calls_in(value), None) is None:
        return value
    if isinstance(value, dict):
        return {key: _with_results(item, results) for key, item in value.items()}
    items = [_with_results(item, results) for item in value]
    return items if isinstance(value, list) else tuple(items)


def _with_dependencies(calls: Iterable[Call]) -> list[Call]:
    """These calls and all that they hold, each once."""
    found = list(dict.fromkeys(calls))
    seen = set(found)
    for call in found:  # grows meanwhile
        for other in _calls_in([*call.needs, *call.args]):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found


def _as_job(call: Call) -> Job:
    return Job(
        call.name,
        needs=tuple(map(_name_of, [*call.needs, *_calls_in(list(call.args))])),
        task=call.task or getattr(call.function, "__name__", None),
        cpus=call.cpus,
        gpus=call.gpus,
        memory_bytes=parse_bytes(call.memory),
        duration_s=call.estimate_s,
        done=call.done,
    )
