"""A scenario's tasks, actors, objects and groups, in plain Ray.

Tasks and actors talk to the driver through files: one that waited in `ray.get` would give up
its CPU.
"""

from __future__ import annotations

import json
import random
import time
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.experimental import get_object_locations
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from fakecluster.tools.diff.observations import READY, RUNNING, WAITING
from fakecluster.tools.diff.scenario_steps import BatchSpec
from fakecluster.tools.diff.timing import Timing

_POLL_S = 0.2
_OBJECT_BYTES = 300_000  # Ray keeps a result of 100 KiB or more on the node that made it
_READ_TIMEOUT_S = 20
_WORKER_START_FILE = "worker-start"


class _Start(NamedTuple):
    """What a task or an actor's call writes to its log as it begins."""

    node_id: str
    gpu_ids: list[str]
    given: str  # the checksums of its arguments


def _checksums(values: Sequence[bytes]) -> str:
    return " ".join(f"{zlib.crc32(value):08x}" for value in values)


def _log_start(log: Path, values: Sequence[bytes]) -> None:
    gpu_ids = [str(each) for each in ray.get_gpu_ids()]
    start = _Start(ray.get_runtime_context().get_node_id(), gpu_ids, _checksums(values))
    with log.open("a") as file:
        file.write(json.dumps(start) + "\n")


def _starts(log: Path) -> list[_Start]:
    whole_lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [_Start(*json.loads(line)) for line in whole_lines]


def _order_for(log: Path) -> Path:
    return log.with_suffix(".order")


def _hold(log: Path, *values: bytes) -> str:
    _log_start(log, values)
    order = _order_for(log)
    while not order.is_symlink():
        time.sleep(_POLL_S)
    if order.readlink().name == "fail":
        raise ValueError("told to fail")
    return "finished"


def set_worker_start(folder: Path, seconds: float) -> None:
    """Delay the makers of objects: a slow one leaves time for another node to join."""
    (folder / _WORKER_START_FILE).unlink(missing_ok=True)
    if seconds:
        (folder / _WORKER_START_FILE).write_text(str(seconds))


def _make(log: Path, *values: bytes) -> bytes:
    if (delay := log.with_name(_WORKER_START_FILE)).exists():
        time.sleep(float(delay.read_text()))
    _log_start(log, values)
    return random.Random(f"{log.name} {_checksums(values)}").randbytes(_OBJECT_BYTES)


class _Holder:
    def hold(self, log: Path) -> str:
        return _hold(log)


def _named(name: str, body: Callable[..., object]) -> Callable[..., object]:
    """`body` as a function of this name. Ray keeps a queue for each function's name."""

    def function(*arguments: object) -> object:
        return body(*arguments)

    function.__name__ = function.__qualname__ = name
    return function


@dataclass
class Sighting:
    """Each unit's outcome, and the ids of the nodes that hold a unit or a copy of an object."""

    outcomes: list[str] = field(default_factory=list)
    held_on: list[str] = field(default_factory=list)
    stored_on: list[str] = field(default_factory=list)
    gpus: list[tuple[str, str]] = field(default_factory=list)  # node id and GPU id


class GroupBatch:
    def __init__(self, work: BatchSpec) -> None:
        self.work = work
        self.handle = placement_group([dict(work.shape)] * work.count, strategy=work.strategy)

    def end(self, how: str, timing: Timing) -> None:
        remove_placement_group(self.handle)

    def look(self, alive: Collection[str]) -> Sighting:
        table = placement_group_table(self.handle)
        if table["state"] == "REMOVED":
            return Sighting(["removed"])
        node_ids = [node for node in table["bundles_to_node_id"].values() if node in alive]
        state = RUNNING if table["state"] == "CREATED" else WAITING
        return Sighting([f"{state}, {table['state']}"], held_on=node_ids)


class Batch:
    """Equal calls, each with a log of its starts."""

    def __init__(self, work: BatchSpec, folder: Path, earlier: Mapping[str, Any]) -> None:
        self.work = work
        self.refs: dict[Path, Any] = {}  # by log
        self._folder = folder
        self._logs: list[Path] = []
        self._given = earlier[work.argument].refs if work.argument else {}
        custom = dict(work.shape)
        self._options: dict[str, Any] = {
            "num_cpus": custom.pop("CPU"),
            "num_gpus": custom.pop("GPU", 0),
            "resources": custom,
            "label_selector": {"pool": work.pool} if work.pool else None,
        }
        if work.group:
            self._options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(
                earlier[work.group].handle, placement_group_bundle_index=work.bundle
            )

    def submit_one(self) -> None:
        log = self._folder / f"{self.work.name}-{len(self._logs)}"
        self._logs.append(log)
        self.refs[log] = self._callee(log).remote(log, *self._given.values())

    def _callee(self, log: Path) -> Any:
        raise NotImplementedError

    def _remote(self, body: Callable[..., object]) -> Any:
        options = {**self._options, "max_retries": self.work.retries}
        return ray.remote(**options)(_named(self.work.name, body))

    def _ready(self) -> list[Any]:
        refs = list(self.refs.values())
        return list(ray.wait(refs, num_returns=len(refs), timeout=0, fetch_local=False)[0])


class CallBatch(Batch):
    """Tasks, or actors with one call each, that hold their resources until they are ended."""

    def __init__(self, work: BatchSpec, folder: Path, earlier: Mapping[str, Any]) -> None:
        super().__init__(work, folder, earlier)
        self._actors: dict[Path, Any] = {}
        retries = {"max_restarts": work.retries, "max_task_retries": work.retries}
        is_task = work.kind == "task"
        self._code = (
            self._remote(_hold) if is_task else ray.remote(**self._options, **retries)(_Holder)
        )

    def _callee(self, log: Path) -> Any:
        if self.work.kind == "task":
            return self._code
        self._actors[log] = self._code.remote()
        return self._actors[log].hold

    def end(self, how: str, timing: Timing) -> None:
        # Those that wait go first, or they might start in the room that the others leave.
        running = self._running()
        for log in [log for log in self._logs if log not in running]:
            self._end_one(log, how)
        for log in timing.one_by_one(running):
            self._end_one(log, how)

    def finish_one_on(self, node_id: str) -> None:
        running = self._running()
        there = [log for log, starts in running.items() if starts[-1].node_id == node_id]
        self._end_one(min(there, key=lambda log: len(running[log])), "finish")

    def abandon(self) -> None:
        """Leave nothing in flight, for Ray's driver to trip over as it shuts down."""
        if self._actors or self.work.kind == "task":
            self.end("kill" if self._actors else "cancel", Timing())
            ray.wait(list(self.refs.values()), num_returns=len(self.refs), timeout=3)

    def look(self, alive: Collection[str]) -> Sighting:
        ready, sighting = self._ready(), Sighting()
        for log, ref in self.refs.items():
            starts = _starts(log)
            if ref in ready:
                sighting.outcomes.append(_result(ref, str))
            elif starts and (last := starts[-1]).node_id in alive:
                given = f", given {last.given}" if last.given else ""
                sighting.outcomes.append(f"{RUNNING}, attempt {len(starts)}{given}")
                sighting.held_on.append(last.node_id)
                sighting.gpus += [(last.node_id, gpu_id) for gpu_id in last.gpu_ids]
            else:
                sighting.outcomes.append(WAITING)
        return sighting

    def _running(self) -> dict[Path, list[_Start]]:
        ready = self._ready()
        alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        unfinished = {log: _starts(log) for log, ref in self.refs.items() if ref not in ready}
        return {log: seen for log, seen in unfinished.items() if seen and seen[-1].node_id in alive}

    def _end_one(self, log: Path, how: str) -> None:
        actor = self._actors.pop(log, None)  # one that has finished goes out of scope
        if how == "cancel":
            ray.cancel(self.refs[log])
        elif how == "kill":
            if actor is not None:
                ray.kill(actor)
        elif not _order_for(log).is_symlink():
            _order_for(log).symlink_to(how)  # appears whole, unlike a file's content


class Objects(Batch):
    """Large results. Looking at them fetches nothing, since a copy would outlive their node."""

    def __init__(self, work: BatchSpec, folder: Path, earlier: Mapping[str, Any]) -> None:
        super().__init__(work, folder, earlier)
        self._code = self._remote(_make)
        self._values_read: list[str] = []

    def _callee(self, log: Path) -> Any:
        return self._code

    def end(self, how: str, timing: Timing) -> None:
        for log in timing.one_by_one(list(self.refs)):
            del self.refs[log]

    def read(self) -> None:
        self._values_read = [
            f"read {_result(ref, lambda value: _checksums([value]))}" for ref in self._ready()
        ]

    def abandon(self) -> None:
        for ref in self.refs.values():
            ray.cancel(ref)

    def look(self, alive: Collection[str]) -> Sighting:
        ready = self._ready() if self.refs else []
        sighting = Sighting(list(self._values_read))
        for log in self._logs:
            state = (
                "freed" if log not in self.refs else READY if self.refs[log] in ready else WAITING
            )
            sighting.outcomes.append(f"{state}, made {len(_starts(log))} x")
        for location in get_object_locations(ready).values() if ready else ():
            sighting.stored_on += [node for node in location["node_ids"] if node in alive]
        return sighting


def _result(ref: Any, describe: Callable[[Any], str]) -> str:
    try:
        return describe(ray.get(ref, timeout=_READ_TIMEOUT_S))
    except ray.exceptions.RayError as error:
        return type(error).__name__
