"""What the kubelets do to the pods on their machines: restart a container, and resize one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from fakecluster.record import events
from fakecluster.sim.world.kube.pods import RESIZABLE, Manifest, Pod, Resources, size_of
from fakecluster.spec import faults
from fakecluster.spec.quantities import parse_quantity

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World

_LIVENESS_PATIENCE_S = 600  # KubeRay's probe of the raylet may fail 120 times, 5 s apart
# The kubelet counts CPU in thousandths, and Ray reads the numbers back from these messages.
_UNITS = {"cpu": 1000, "memory": 1}
_NO_ROOM = {
    "Infeasible": "Node didn't have enough capacity: {}, requested: {}, capacity: {}",
    "Deferred": "Node didn't have enough resource: {}, requested: {}, used: 0, capacity: {}",
}


def tend_container(world: World, pod: Pod, on_exit: Callable[[], None]) -> None:
    """Kill a container whose raylet has left, and start one again that has exited."""
    machine = pod.machine
    if machine and pod.probe and machine.boot is pod.probe and pod.has_exited:
        pod.probe.cancel()  # a silent raylet has woken up, and heard that it counts as dead
        machine.boot = None
    if machine is None or machine.boot is not None or machine.node.death is None:
        return

    def kill() -> None:
        machine.boot, pod.killed_with = None, machine.node
        on_exit()

    def start() -> None:
        pod.restarts += 1
        world.cloud.restart_ray(machine)

    after = functools.partial(world.kernel.clock.after, background=True)
    if not pod.has_exited:
        silence = machine.node.silence
        failing_s = world.now - world.seconds_at(silence.since_ns) if silence else 0
        machine.boot = pod.probe = after(max(_LIVENESS_PATIENCE_S - failing_s, 0), kill)
    elif pod.restarts_in_place:
        machine.boot = after(pod.back_off.next_delay_s(world.now), start)


def resize_container(world: World, pod: Pod) -> None:
    """Give the container what its spec asks for, or set the condition that says why not."""
    if pod.machine is None or (pod.resize and pod.resize.get("reason") == "Infeasible"):
        return  # the kubelet looks at an infeasible resize again only if the spec changes
    before = pod.resize
    if size_of(pod.wanted) == size_of(pod.granted):
        pod.granted, pod.resize = pod.wanted, None
    else:
        pod.resize = _obstacle(world, pod)
        size = "{CPU:g} CPU and {memory:,.0f} bytes".format(**size_of(pod.wanted))
        if pod.resize is None:
            has, wants = _requests(pod.granted), _requests(pod.wanted)
            world.fleet.grow(pod.name, {name: wants[name] - has[name] for name in has})
            pod.granted = pod.wanted
            world.record(events.POD_RESIZED, pod.machine.node, detail=size)
        elif pod.resize != before:
            reason = pod.resize.get("reason", "InProgress")
            world.record(events.RESIZE_HELD_UP, pod.machine.node, detail=f"{reason}: {size}")
    world.changed()


def _obstacle(world: World, pod: Pod) -> Manifest | None:
    in_force, pool = world.faults, pod.pool.name
    for reason, cpus, memory in (
        *(("Infeasible", x.cpus, x.memory) for x in in_force.of(faults.InfeasibleResize, pool)),
        *(("Deferred", x.cpus, x.memory) for x in in_force.of(faults.DeferredResize, pool)),
        *_room_on_machine(world, pod),
    ):
        room = {"cpu": cpus, "memory": memory}
        for name in RESIZABLE:
            has, wants = (parse_quantity(x["requests"][name]) for x in (pod.granted, pod.wanted))
            most = has if cpus is None and memory is None else room[name]
            if most is not None and wants > max(most, has):
                amounts = (round(each * _UNITS[name]) for each in (wants, max(most, has)))
                message = _NO_ROOM[reason].format(name, *amounts)
                return _condition("PodResizePending", reason=reason, message=message)
    for stuck in in_force.of(faults.StuckResize, pool):
        error = {"reason": "Error", "message": "the container runtime failed"}
        return _condition("PodResizeInProgress", **(error if stuck.with_error else {}))
    return None


def _requests(resources: Resources) -> dict[str, int]:
    """A container's CPU and memory, in thousandths."""
    stated = resources["requests"]
    return {name: round(parse_quantity(stated.get(name, 0)) * 1000) for name in RESIZABLE}


def _room_on_machine(world: World, pod: Pod) -> Iterator[tuple[str, float, float]]:
    """The most CPU and memory for the container: if its pod were alone, and beside the others."""
    if machine := world.fleet.machine_of(pod.name):
        has, own = _requests(pod.granted), machine.pods[pod.name]
        alone = {name: machine.kind.room[name] - own[name] for name in RESIZABLE}
        for reason, spare in (("Infeasible", alone), ("Deferred", machine.free)):
            cpus, memory = ((has[name] + spare[name]) / 1000 for name in RESIZABLE)
            yield reason, cpus, memory


def _condition(kind: str, **details: str) -> Manifest:
    return {"type": kind, "status": "True", **details}
