"""Slow nodes and links in a workload. They last, so they can wait for a node to be launched."""

from __future__ import annotations

from collections.abc import Callable

from fakecluster.record import events
from fakecluster.spec.faults import Fault, SlowLink, SlowNode
from fakecluster.world.injection import Injector
from fakecluster.world.world import World

MAX_FACTOR = 1000


def check_factor(fault: Fault) -> None:
    if isinstance(fault, SlowNode | SlowLink) and not 1 <= fault.factor <= MAX_FACTOR:
        raise ValueError(
            f"factor is {fault.factor:g}. Write how many times slower it is, "
            f"from 1 to {MAX_FACTOR:,}."
        )


def inject_or_await_node(
    world: World, injector: Injector, fault: Fault, notes: list[str]
) -> Callable[[], None]:
    """Like `Injector.inject`. A note stands in `notes` for as long as the node has not come."""
    if not isinstance(fault, SlowNode | SlowLink) or fault.node_id in world.cloud.machines:
        return injector.inject(fault, 0)
    name, note = fault.node_id, f"{fault!r} did nothing: there was no such node while it lasted."
    notes.append(note)
    heals: list[Callable[[], None]] = []

    def on_event(event: events.Event) -> None:
        if event.kind == events.NODE_ALIVE and event.node == name:
            notes.remove(note)
            heals.append(injector.inject(fault, 0))

    def heal() -> None:
        world.on_event.remove(on_event)
        for each in heals:
            each()

    world.on_event.append(on_event)
    return heal
