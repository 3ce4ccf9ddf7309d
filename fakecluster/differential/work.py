"""A scenario's tasks, actors and groups, in plain Ray.

Tasks and actors talk to the driver through files: one that waited in `ray.get` would give up
its CPU.
"""

from __future__ import annotations

import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group

from fakecluster.differential.steps import RUNNING, WAITING, Submit

_POLL_S = 0.2


def _hold(log: Path, order: Path) -> str:
    with log.open("a") as file:
        file.write(f"{ray.get_runtime_context().get_node_id()}\n")
    while not order.is_symlink():
        time.sleep(_POLL_S)
    if order.readlink().name == "fail":
        raise ValueError("told to fail")
    return "finished"


class _Holder:
    def hold(self, log: Path, order: Path) -> str:
        return _hold(log, order)


class Calls:
    """Tasks, or actors with one call each."""

    def __init__(self, step: Submit, folder: Path) -> None:
        self.step = step
        self._order = folder / step.name
        self._logs = [folder / f"{step.name}.{index}" for index in range(step.count)]
        custom = dict(step.shape)
        options = {
            "num_cpus": custom.pop("CPU"),
            "num_gpus": custom.pop("GPU", 0),
            "resources": custom,
            "label_selector": {"pool": step.pool} if step.pool else None,
        }
        self._actors: list[Any] = []
        if step.kind == "task":
            calls = [ray.remote(**options, max_retries=step.retries)(_hold)] * step.count
        else:
            retries = {"max_restarts": step.retries, "max_task_retries": step.retries}
            holder = ray.remote(**options, **retries)(_Holder)
            self._actors = [holder.remote() for _ in self._logs]
            calls = [actor.hold for actor in self._actors]
        self._refs = {
            log: call.remote(log, self._order) for log, call in zip(self._logs, calls, strict=True)
        }

    def end(self, how: str) -> None:
        if how in ("finish", "fail"):
            self._order.symlink_to(how)  # appears whole, unlike a file's content
        # Those that wait go first, or they might start in the room that the others leave.
        for index in sorted(range(self.step.count), key=lambda i: self._logs[i].exists()):
            if how == "cancel":
                ray.cancel(self._refs[self._logs[index]])
            elif how == "kill":
                ray.kill(self._actors[index])
        self._actors.clear()  # an actor that has finished goes out of scope

    def abandon(self) -> None:
        """Leave nothing in flight, for Ray's driver to trip over as it shuts down."""
        if self._actors or self.step.kind == "task":
            self.end("kill" if self._actors else "cancel")
            ray.wait(list(self._refs.values()), num_returns=len(self._refs), timeout=10)

    def look(self, alive: Collection[str]) -> tuple[list[str], list[str]]:
        """Each unit's outcome, and the ids of the nodes that hold one."""
        refs = list(self._refs.values())
        done, _ = ray.wait(refs, num_returns=len(refs), timeout=0)
        outcomes, node_ids = [], []
        for log, ref in self._refs.items():
            starts = log.read_text().split() if log.exists() else []
            if ref in done:
                outcomes.append(_result(ref))
            elif starts and starts[-1] in alive:
                outcomes.append(f"{RUNNING}, attempt {len(starts)}")
                node_ids.append(starts[-1])
            else:
                outcomes.append(WAITING)
        return sorted(outcomes), node_ids


def _result(ref: Any) -> str:
    try:
        return str(ray.get(ref))
    except ray.exceptions.RayError as error:
        return type(error).__name__


class Group:
    def __init__(self, step: Submit) -> None:
        self.step = step
        self._group = placement_group([dict(step.shape)] * step.count, strategy=step.strategy)

    def end(self, how: str) -> None:
        remove_placement_group(self._group)

    def look(self, alive: Collection[str]) -> tuple[list[str], list[str]]:
        table = placement_group_table(self._group)
        if table["state"] == "REMOVED":
            return ["removed"], []
        node_ids = [node for node in table["bundles_to_node_id"].values() if node in alive]
        return [RUNNING if table["state"] == "CREATED" else WAITING, table["state"]], node_ids
