"""The one owner of a simulated cluster's state."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Mapping

from fakecluster.errors import unknown_name
from fakecluster.injection.faults_in_force import FaultsInForce
from fakecluster.record import events
from fakecluster.record.events import Event
from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.sim.world.cloud import FIRST_HEAD, Cloud
from fakecluster.sim.world.groups import Groups
from fakecluster.sim.world.head_loss import HeadLoss
from fakecluster.sim.world.health import HealthChecks
from fakecluster.sim.world.kube.fleet import Fleet
from fakecluster.sim.world.kube.operator import Operator
from fakecluster.sim.world.leases import Lease, Loss, LossKind, Request
from fakecluster.sim.world.memory_monitor import MemoryMonitor
from fakecluster.sim.world.nodes import Departure, Exit, Node
from fakecluster.sim.world.resources import Amounts
from fakecluster.sim.world.rest import ClusterProgress, cluster_waits
from fakecluster.sim.world.scheduler import Scheduler
from fakecluster.sim.world.stores import Stores
from fakecluster.spec import system
from fakecluster.spec.pools import ClusterSpec
from fakecluster.spec.system import SystemSettings

# KubeRay gives this to the workers of a cluster with GCS fault tolerance (common/pod.go).
_WAITING_FOR_A_HEAD = {"gcs_rpc_server_reconnect_timeout_s": 600}


class World:
    """Changes take effect at once; what follows from them is settled before time moves on."""

    def __init__(
        self,
        kernel: Kernel,
        spec: ClusterSpec,
        seed: int,
        epoch_s: float = 0,
        default_labels: Callable[[str], Mapping[str, str]] = lambda pool: {},
        variables: Mapping[str, str] = {},
    ) -> None:
        """`variables` are the environment that every node inherits."""
        self._inherited_settings = system.of_a_node(variables)
        self.default_labels = default_labels
        self.kernel = kernel
        self.spec = spec  # replaced when the configuration changes
        self.seed = seed
        self.started_ns = kernel.clock.now_ns
        self.epoch_s = epoch_s  # the date at which the clock reads 0
        self.stopped = False
        self.is_attended = False  # a command gives it work, and so counts as a driver
        self.nodes: dict[str, Node] = {}  # the live ones by id, in the order of joining
        self.settings = SystemSettings.read(spec.system_config)
        self.dead_nodes: deque[Node] = deque(
            maxlen=self.settings.maximum_gcs_dead_node_cached_count
        )
        self.requested: list[tuple[Request, int]] = []  # request_resources, with counts
        self.requesters: dict[str, set[Amounts]] = {}  # the libraries behind it, and their shapes
        self.faults = FaultsInForce()
        self.events: list[Event] = []
        self.revision = 0  # rises with every change
        self.grants = 0  # leases and groups placed so far

        self.on_event: list[Callable[[Event], object]] = []
        self.on_node_change: list[Callable[[Node], object]] = []  # joined, or its holdings changed
        self.on_node_lost: list[Callable[[Node], object]] = []  # before its leases fail
        self.on_node_death: list[Callable[[Node], object]] = []
        self.on_lease_request: list[Callable[[Lease], object]] = []
        self.on_lease_grant: list[Callable[[Lease], object]] = []
        self.on_lease_release: list[Callable[[Lease], object]] = []  # also if it only waited
        self.on_room: list[Callable[[], object]] = []  # the moment to place manual leases
        self.on_settled: list[Callable[[], object]] = []
        self.on_stop: list[Callable[[], object]] = []

        self._settling = self._has_gained = self._has_joined = False
        self._joins = 0
        self._ranks = stream(seed, "ties").random if seed else itertools.count().__next__
        self._draining: list[Node] = []
        self.stores = Stores(self)
        self.scheduler = Scheduler(self)
        self.groups = Groups(self)
        self.health = HealthChecks(self)
        self.memory = MemoryMonitor(self)
        self.head_loss = HeadLoss(self)
        self.cloud = Cloud(self)
        self.fleet = Fleet(self)
        self.operator: Operator | None = None  # KubeRay's, while a RayCluster autoscales
        head = spec.as_running(spec.head)
        self.head = self.cloud.start_head(head.name, head.ray_resources, head.labels).node
        self.fleet.bind(self.head.name, spec.head, is_up=True)
        kernel.deadlocks.progress = ClusterProgress(self)
        kernel.deadlocks.waits = [lambda: cluster_waits(self)]

    @property
    def now(self) -> float:
        """Seconds since the cluster started."""
        return self.seconds_at(self.kernel.clock.now_ns)

    def seconds_at(self, clock_ns: int) -> float:
        return (clock_ns - self.started_ns) / NS_PER_S

    def record(
        self, kind: str, node: Node | None = None, pool: str = "", detail: str = "", name: str = ""
    ) -> None:
        """Note an event of a node, or else of a `pool` or of the machine with this `name`."""
        event = Event(
            self.now, kind, node.pool if node else pool, node.name if node else name, detail
        )
        self.events.append(event)
        for observer in self.on_event:
            observer(event)

    def find_node(self, id_or_name: str) -> Node:
        """A node that is alive, booting or lately dead. "head" is the latest that has joined."""
        if id_or_name == FIRST_HEAD:
            return self.head
        known = [*(machine.node for machine in self.cloud.machines.values()), *self.dead_nodes]
        for node in known:
            if id_or_name in (node.id, node.name):
                return node
        raise unknown_name("node", id_or_name, (node.name for node in known))

    def settings_on(self, node: Node) -> SystemSettings:
        """A raylet also reads its own variables, though the cluster's system config comes first."""
        own = {
            **(_WAITING_FOR_A_HEAD if self.spec.gcs_fault_tolerance else {}),
            **self._inherited_settings,
            **system.of_a_node(self.spec.variables_on(node.pool, node.is_head)),
            **node.own_settings,
        }
        return SystemSettings.read({**own, **self.spec.system_config}) if own else self.settings

    def is_heard(self, node: Node) -> bool:
        """Whether work that ends on a live node can say so."""
        return node.silence is None and not self.head_loss.has_lost_cluster

    def new_rank(self) -> float:
        """Breaks a tie that Ray leaves to a hash: in order of arrival on seed 0, else at random."""
        return self._ranks()

    def join(self, node: Node) -> None:
        self._joins += 1
        node.alive, node.serial, node.joined_ns = True, self._joins, self.kernel.clock.now_ns
        node.rank = self.new_rank()
        self.nodes[node.id] = node
        self._has_joined = True
        self.record(events.NODE_ALIVE, node)
        self.touch(node, gained=True)
        self.memory.note_join(node)

    def drain(self, node: Node, departure: Departure) -> bool:
        """Take no new work, and leave once idle.

        A busy node refuses an idle drain, and a silent one hears of none.
        """
        if node.silence is not None or (
            departure.reason is Exit.AUTOSCALER_DRAIN_IDLE and node.busy
        ):
            return False
        if node.alive:
            if node.drain is None:
                self._draining.append(node)
                self.record(events.NODE_DRAINING, node, detail=departure.message)
            node.drain = departure
            self._revise(node)
            self.changed()
        return True

    def remove(self, node: Node, departure: Departure) -> None:
        """Ray's node dies. Its machine is the cloud's affair."""
        if not node.alive:
            return
        if node.is_head and self.head_loss.is_expected:
            self.head_loss.begin()
        preempted = node.drain is not None and node.drain.reason is Exit.AUTOSCALER_DRAIN_PREEMPTED
        if node.drain is not None and departure.reason is Exit.UNEXPECTED_TERMINATION:
            # The GCS takes a crash for the preemption only past its deadline (InferDeathInfo).
            preempted &= 0 < node.drain.deadline_ms <= (self.epoch_s + self.kernel.clock.now) * 1000
        node.death = node.drain if preempted and node.drain else departure
        node.alive, node.died_ns = False, self.kernel.clock.now_ns
        self._revise(node)
        del self.nodes[node.id]
        self.dead_nodes.append(node)
        self.record(events.NODE_DEAD, node, detail=node.death.reason.value)
        # Free everything first: whoever hears of it asks again at once, and must not be
        # offered room on a node that no longer exists.
        leases = list(node.leases)
        for lease in leases:
            self.scheduler.release(lease)
        self._has_gained |= bool(node.bundles)  # its groups may fit elsewhere at once
        for observer in self.on_node_lost:
            observer(node)
        self.groups.evict(node)
        loss = Loss(LossKind.NODE_DIED, node.death.message, node, preempted)
        for lease in leases:
            lease.on_fail(loss)
        for observer in self.on_node_death:
            observer(node)
        self.changed()

    def resize(self, node: Node, targets: Mapping[str, float]) -> None:
        node.resize(targets)
        self.touch(node, gained=True)

    def touch(self, node: Node, gained: bool = False) -> None:
        """Note that what a node holds has changed. `gained`: it may have more room now."""
        if not node.alive:
            return
        self._revise(node)
        if node.silence is None:
            node.idle_since_ns = self.kernel.clock.now_ns  # read only once the node is idle
        self._has_gained |= gained
        for observer in self.on_node_change:
            observer(node)
        self.changed()

    def changed(self) -> None:
        self.revision += 1
        if not self._settling:
            self._settling = True
            self.kernel.soon(self._settle)

    def stop(self) -> None:
        """Leave no timer behind. The record stays readable."""
        self.stopped = True
        self.kernel.deadlocks.progress, self.kernel.deadlocks.waits = None, []
        for machine in self.cloud.machines.values():
            if machine.boot is not None:
                machine.boot.cancel()
        for observer in self.on_stop:
            observer()

    def _revise(self, node: Node) -> None:
        node.version += 1
        self.scheduler.note_change(node)

    def _settle(self) -> None:
        settled = None
        try:
            while settled != self.revision and not self.stopped:
                settled = self.revision
                self._retire_drained_nodes()
                self._place_work()
        finally:
            self._settling = False
        if not self.stopped:
            for observer in self.on_settled:
                observer()

    def _place_work(self) -> None:
        joined, gained = self._has_joined, self._has_gained
        self._has_joined = self._has_gained = False
        # The GCS mostly hears of a new node before the raylets do, and of freed resources after
        # them. It is a race, which seed 0 always settles that way.
        groups_first = joined
        if self.seed and gained and self.groups.waiting:
            groups_first = self._ranks() < (0.5 if joined else 0.15)
        if groups_first:
            self.groups.place_waiting()
        self.scheduler.dispatch()
        if gained:
            for observer in self.on_room:
                observer()
            if not groups_first:
                self.groups.place_waiting()

    def _retire_drained_nodes(self) -> None:
        for node in self._draining:
            if node.drain and not (node.busy or node.silence or node.drain.stays_when_idle):
                self.remove(node, node.drain)
        if self._draining:
            self._draining = [node for node in self._draining if node.alive]
