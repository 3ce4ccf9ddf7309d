"""What a node's object store has to do with waiting work, and with a node that stays."""

from __future__ import annotations

from collections.abc import Iterator

from fakecluster.analysis.explain.shapes import amount_text
from fakecluster.record.explanation import Cause, on_behalf_of
from fakecluster.record.snapshot import MachineState, Snapshot, Waiting
from fakecluster.sim.world.nodes import OBJECT_STORE
from fakecluster.spec.system import SystemSettings


def wait_for_store(snapshot: Snapshot, waiting: Waiting) -> Cause | None:
    """Why work waits at a node whose resources are free, if its store is the reason."""
    name = waiting.store_pinned_on or waiting.store_full_on
    machine = next((each for each in snapshot.machines if each.name == name), None)
    if machine is None:
        return None
    store = f"the {_size(machine.resources.get(OBJECT_STORE, 0))} object store of {name}"
    if waiting.store_full_on:
        return Cause("store_full", f"its arguments wait for room in {store}, or to be restored")
    share = SystemSettings.read(snapshot.spec.system_config).max_task_args_memory_fraction
    return Cause(
        "store_pinned",
        f"running tasks pin {_size(machine.store.argument_bytes)} of arguments in {store}, and "
        f"its own would pass the limit of {share:.0%}",
    )


def objects_that_keep(machine: MachineState) -> Iterator[Cause]:
    store, whose = machine.store, on_behalf_of(machine.store.requesters)
    if store.pinned_count:
        objects = _objects(store.pinned_count)
        yield Cause("object", f"{objects} still referred to ({_size(store.pinned_bytes)}){whose}")
    if store.spilled_count:
        objects, size = _objects(store.spilled_count), _size(store.spilled_bytes)
        text = f"{objects} spilled to its disk, still referred to ({size}){whose}"
        yield Cause("spilled_object", text)
    if store.copy_count:
        objects = _objects(store.copy_count)
        yield Cause("object", f"copies of {objects}, as scheduler_report_pinned_bytes_only is off")


def store_notes(snapshot: Snapshot) -> Iterator[str]:
    """A put, a result or a fetch that waits for room is no demand, so it gets a note."""
    for machine in snapshot.machines:
        store, signs = machine.store, []
        if store.waiting_count:
            signs.append(f"room is awaited for {_objects(store.waiting_count)}")
        if store.fallback_bytes:
            signs.append(f"{_size(store.fallback_bytes)} did not fit, and is mapped from its disk")
        if signs:
            yield f"The object store of {machine.name} is full: {'; '.join(signs)}"


def _objects(count: int) -> str:
    return f"{count:,} object{'s' * (count > 1)}"


def _size(size_bytes: float) -> str:
    return amount_text("memory", size_bytes)
