"""What the kubelets do to the pods on their machines: restart a container, and resize one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fakecluster.record import events
from fakecluster.sim.world.kube.pods import RESIZABLE, Manifest, Pod, size_of
from fakecluster.spec import faults
from fakecluster.spec.quantities import parse_quantity

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World

# The kubelet counts CPU in thousandths, and Ray reads the numbers back from these messages.
_UNITS = {"cpu": 1000, "memory": 1}
_NO_ROOM = {
    "Infeasible": "Node didn't have enough capacity: {}, requested: {}, capacity: {}",
    "Deferred": "Node didn't have enough resource: {}, requested: {}, used: 0, capacity: {}",
}


def restart_container(world: World, pod: Pod) -> None:
    """Have Ray started again, after the back-off. Its command line is the one it had at first."""
    machine = pod.machine
    if machine is None or machine.boot is not None:
        return

    def start() -> None:
        pod.restarts += 1
        world.cloud.restart_ray(machine)

    delay_s = pod.back_off.next_delay_s(world.now)
    machine.boot = world.kernel.clock.after(delay_s, start, background=True)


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


def _condition(kind: str, **details: str) -> Manifest:
    return {"type": kind, "status": "True", **details}
