"""Machines: launched on request, booted in time, and subject to faults."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fakecluster.errors import NotSimulated
from fakecluster.injection.faults_in_force import CloudRefusal
from fakecluster.record import events
from fakecluster.sim.kernel.clock import Timer
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.sim.world.nodes import HEAD_RESOURCE, OBJECT_STORE, Departure, Exit, Node
from fakecluster.spec import faults
from fakecluster.spec.pools import MAX_NODES, Pool

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World

HEAD_IP = "127.0.0.1"
FIRST_HEAD = "head"  # its name. Those that replace it are numbered, as workers are
TERMINATED = Departure(Exit.EXPECTED_TERMINATION, "received SIGTERM")
CRASHED = Departure(
    Exit.UNEXPECTED_TERMINATION, "health check failed due to missing too many heartbeats"
)


@dataclass(eq=False)
class Machine:
    """A cloud instance, or a pod. It has its `node` at once, which is alive once Ray has joined."""

    node: Node
    tags: dict[str, str]
    launched_ns: int
    boot: Timer | None = None  # until Ray joins, or joins again. None if it never will
    joined: bool = False
    is_set_up: bool = False  # a node updater has finished with it

    @property
    def name(self) -> str:
        return self.node.name


class Cloud:
    def __init__(self, world: World) -> None:
        self._world = world
        self._node_ids = stream(world.seed, "nodes")
        self._jitter = stream(world.seed, "boot jitter")
        self._named: Counter[str] = Counter()
        self._addresses_given = 0
        self.starts_ray = True  # False while the node updaters, whose job that is, are down
        self.machines: dict[str, Machine] = {}  # those not terminated, by name
        self.on_terminate: list[Callable[[str], object]] = []  # asked for, whatever comes of it

    def start_head(
        self, pool: str, resources: Mapping[str, float], labels: Mapping[str, str]
    ) -> Machine:
        """The head's machine, on which Ray has not joined yet."""
        labels = {**self._world.default_labels(pool), **labels}
        return self._create(FIRST_HEAD, pool, HEAD_IP, {**resources, HEAD_RESOURCE: 1}, labels, {})

    def add(self, pool: str, resources: Mapping[str, float], labels: Mapping[str, str]) -> Machine:
        """A worker that joins at once, whatever the faults."""
        machine = self.create(pool, resources, {**self._world.default_labels(pool), **labels})
        self.join(machine)
        return machine

    def create(
        self, pool: str, resources: Mapping[str, float], labels: Mapping[str, str], ip: str = ""
    ) -> Machine:
        """A worker with just these labels, which waits for `join`."""
        return self._create_worker(self.new_name(pool), pool, resources, labels, {}, ip)

    def launch(self, pool: str, tags: Mapping[str, str]) -> Machine | None:
        """One machine, which joins after its boot time. None if the launch is lost."""
        world = self._world
        workers = (each.node.pool for each in self.machines.values() if not each.node.is_head)
        refusal = world.faults.stockout(pool) or world.faults.over_quota(pool, workers, world.spec)
        if pool not in world.spec.pool_names:  # v2 had queued it, and now has no node_config
            refusal = CloudRefusal("InvalidConfiguration", "its pool has been removed")
        if refusal:
            world.record(events.LAUNCH_FAILED, pool=pool, detail=str(refusal))
            raise refusal
        if world.faults.of(faults.LostLaunch, pool):
            world.record(events.LAUNCH_LOST, pool=pool)
            return None
        kind = world.spec.as_running(world.spec.pool(pool))
        return self.start(self.new_name(pool), kind, kind.ray_resources, tags)

    def workers_by_pool(self) -> Counter[str]:
        """The machines that run, whether or not Ray has started on them."""
        return Counter(each.node.pool for each in self.machines.values() if not each.node.is_head)

    @property
    def names_given(self) -> int:
        return self._named.total()

    def new_name(self, pool: str) -> str:
        self._named[pool] += 1
        return f"{pool}-{self._named[pool]}"

    def start(
        self, name: str, pool: Pool, resources: Mapping[str, float], tags: Mapping[str, str]
    ) -> Machine:
        """The machine of a launch that has been granted."""
        world = self._world
        labels = {**world.default_labels(pool.name), **pool.labels}
        if HEAD_RESOURCE in resources:
            machine = self._create(name, pool.name, self._next_ip(), resources, labels, tags)
            world.record(events.HEAD_LAUNCHED, machine.node)
        else:
            machine = self._create_worker(name, pool.name, resources, labels, tags)
        boot_s = world.fleet.start_delay_s(name, pool, world.faults.boot_s(pool, self._jitter))
        if boot_s is not None:
            machine.boot = world.kernel.clock.after(
                boot_s, lambda: self._end_boot(machine), background=True
            )
        return machine

    def _end_boot(self, machine: Machine) -> None:
        if self.starts_ray and not machine.joined:
            self.join(machine)

    def start_ray(self, machine: Machine) -> None:
        """An updater's `ray stop; ray start`.

        The first is part of the boot, so that a boot takes its time however late the updater is.
        """
        is_first, machine.is_set_up = not machine.is_set_up, True
        if is_first and machine.node.alive:
            return
        (self.restart_ray if machine.joined else self.join)(machine)

    def restart_ray(self, machine: Machine) -> None:
        """A second Ray on one machine is a new node, of the size that the first began with."""
        old = machine.node
        self._world.remove(old, TERMINATED)
        self._world.health.hang_up(old)
        resources = old.registered_resources()
        machine.node = self._node(old.name, old.pool, old.ip, resources, old.labels)
        machine.node.compute_slowdown = old.compute_slowdown
        machine.node.link_slowdown = old.link_slowdown
        self.join(machine)

    def join(self, machine: Machine) -> None:
        head_loss = self._world.head_loss
        machine.boot, machine.joined = None, machine.node.is_head or not head_loss.is_down
        if not machine.joined:
            head_loss.waiting_to_join.append(machine)
        elif head_loss.is_down:
            head_loss.end(machine.node)
        else:
            self._world.join(machine.node)

    def terminate(self, name: str) -> None:
        """End a machine at the autoscaler's request."""
        for observer in self.on_terminate:
            observer(name)
        machine = self.machines.get(name)
        if machine is None:
            return
        failures = self._world.faults.of(faults.FailedTermination, machine.node.pool)
        if not failures:
            self.destroy(machine, TERMINATED)
            return
        self._world.record(events.TERMINATION_FAILED, machine.node)
        if not all(failure.silently for failure in failures):
            raise CloudRefusal("TerminationFailed", f"the cloud could not terminate {name}")

    def destroy(self, machine: Machine, departure: Departure) -> None:
        if self.machines.pop(machine.name, None) is None:
            return
        if machine.boot is not None:
            machine.boot.cancel()
        self._world.remove(machine.node, departure)
        self._world.health.hang_up(machine.node)
        self._world.fleet.release(machine.name)
        self._world.record(events.NODE_TERMINATED, machine.node)
        self._world.changed()

    def _create_worker(
        self,
        name: str,
        pool: str,
        resources: Mapping[str, float],
        labels: Mapping[str, str],
        tags: Mapping[str, str],
        ip: str = "",
    ) -> Machine:
        if len(self.machines) > MAX_NODES:
            raise NotSimulated(f"A simulated cluster has at most {MAX_NODES:,} workers at once.")
        next_ip = self._next_ip()
        return self._create(name, pool, ip or next_ip, resources, labels, tags)

    def _next_ip(self) -> str:
        """A loopback address, so that user code which dials a node never leaves this machine."""
        rest, last = divmod(self._addresses_given, 254)
        self._addresses_given += 1
        return f"127.{1 + rest // 256 % 254}.{rest % 256}.{last + 1}"

    def _create(
        self,
        name: str,
        pool: str,
        ip: str,
        resources: Mapping[str, float],
        labels: Mapping[str, str],
        tags: Mapping[str, str],
    ) -> Machine:
        node = self._node(name, pool, ip, resources, labels)
        machine = self.machines[name] = Machine(node, dict(tags), self._world.kernel.clock.now_ns)
        if not node.is_head:
            self._world.record(events.LAUNCH_REQUESTED, node)
        self._world.changed()
        return machine

    def _node(
        self,
        name: str,
        pool: str,
        ip: str,
        resources: Mapping[str, float],
        labels: Mapping[str, str],
    ) -> Node:
        node_id, devices = self._node_ids.randbytes(28).hex(), self._world.settings.device_resources
        if store_bytes := self._world.spec.store_bytes.get(pool):
            resources = {OBJECT_STORE: store_bytes, **resources}
        return Node(node_id, name, pool, ip, resources, labels, devices)
