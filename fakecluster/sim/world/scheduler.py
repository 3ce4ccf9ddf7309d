"""Queues leases and grants them, as the raylets would together."""

from __future__ import annotations

import heapq
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from fakecluster.record.events import NODE_ALIVE, NODE_DEAD, Event
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.sim.world.groups import REMOVED, Bundle
from fakecluster.sim.world.lease_inputs import LeaseInputs, inputs_of
from fakecluster.sim.world.leases import (
    STORE_OBSTACLES,
    Lease,
    Loss,
    LossKind,
    Obstacle,
    Request,
    obeys,
)
from fakecluster.sim.world.lines import Line
from fakecluster.sim.world.nodes import Node, by_rank
from fakecluster.sim.world.policies import Policies
from fakecluster.sim.world.queues import Queues
from fakecluster.sim.world.resources import Capacity
from fakecluster.sim.world.sleeping_lines import SleepingLines
from fakecluster.sim.world.vacancies import Vacancies, Vacancy
from fakecluster.sim.world.worker_cap import WorkerCap
from fakecluster.spec import labels

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World

_MIN_SENT = 10  # ClusterSizeBasedLeaseRequestRateLimiter
_FEW_LINES = 16  # with no more, each is simply tried after every change
_AFFINITY_LOST = (
    "The node specified via NodeAffinitySchedulingStrategy doesn't exist any more or is "
    "infeasible, and soft=False was specified."
)


class Scheduler:
    def __init__(self, world: World) -> None:
        self._world = world
        self._policies = Policies(world.settings, stream(world.seed, "scheduler"))
        self._draws = stream(world.seed, "contests")
        self._lines: dict[Request, Line] = {}
        self._manual: dict[Request, Line] = {}
        self.waiting_count = 0
        self._vacancies = Vacancies(world.nodes)
        self._sleeping = SleepingLines(self._vacancies)
        self._awake: dict[Line, None] = {}  # the other lines that are not manual
        self._cap = WorkerCap(world)
        self._queues = Queues(world.kernel.clock, self._cap)
        self.inputs = LeaseInputs(world)
        self._alone: Request | None = None  # all that waits, if no node was chosen for it
        world.on_node_death.append(self._on_node_death)
        world.on_event.append(self._on_event)

    def waiting(self) -> Iterator[tuple[Request, Line]]:
        """Each distinct request that waits, with its leases, oldest first."""
        yield from self._lines.items()
        yield from self._manual.items()

    def request(self, lease: Lease) -> None:
        lines = self._lines_for(lease)
        line = lines.get(lease.request)
        if line is None:
            line = lines[lease.request] = Line(lease.request)
        line.add(lease)
        self.waiting_count += 1
        if not lease.manual:
            self._wake(line)
        if (group := lease.request.group) is not None and group.state == REMOVED:
            self._send(lease.request, line)  # a restart, while the bundles are still there
        for observer in self._world.on_lease_request:
            observer(lease)
        self._world.changed()

    def release(self, lease: Lease) -> None:
        """Give back a lease, or withdraw it if it still waits. A second call does nothing."""
        for observer in self._world.on_lease_release:
            observer(lease)
        if lease.inputs:
            self.inputs.release(lease)
        node = lease.node
        if node is None:
            self._dequeue(lease)
            self._world.changed()
            return
        self.reclaim_cpu(lease)
        for name, amount in lease.request.hold:
            lease.source_of(name).give_back_one(name, amount, lease.devices)
        del node.leases[lease]
        self._cap.count(lease, node, -1)
        if lease.bundle is not None:
            lease.bundle.lease_count -= 1
        lease.node = lease.bundle = lease.sources = None
        self._world.touch(node, gained=True)

    def fail(self, lease: Lease, loss: Loss) -> None:
        self.release(lease)
        lease.on_fail(loss)

    def fail_waiting(self, loss_for: Callable[[Request], Loss | None]) -> list[Lease]:
        """Fail the waiting leases of every request for which `loss_for` has a loss."""
        doomed = [
            (lease, loss)
            for request, line in self.waiting()
            if (loss := loss_for(request)) is not None
            for lease in line
        ]
        for lease, loss in doomed:
            if self._is_waiting(lease):  # an earlier failure may have withdrawn it
                self.fail(lease, loss)
        return [lease for lease, _ in doomed]

    def lend_cpu(self, lease: Lease) -> None:
        """A task that blocks in ray.get gives back its CPU, and nothing else."""
        if lease.node is not None and not lease.lent_cpu:
            lease.lent_cpu = dict(lease.request.hold).get("CPU", 0)
            if lease.lent_cpu:
                lease.source_of("CPU").free["CPU"] += lease.lent_cpu
                self._world.touch(lease.node, gained=True)

    def reclaim_cpu(self, lease: Lease) -> None:
        """It resumes even if the CPU has been taken, which overdraws the node."""
        if lease.node is not None and lease.lent_cpu:
            lease.source_of("CPU").free["CPU"] -= lease.lent_cpu
            lease.lent_cpu = 0
            self._world.touch(lease.node)

    def could_hold(self, request: Request) -> bool:
        """Whether some live node is large enough, however busy it is."""
        return any(self.nodes_for(request))

    def nodes_for(self, request: Request) -> Iterator[Node]:
        return (node for node in self._world.nodes.values() if self.suits(request, node))

    @staticmethod
    def suits(request: Request, node: Node) -> bool:
        """Whether the node would take it, were it empty."""
        return (
            node.capacity.could_hold(request.need)
            and any(labels.matches(selector, node.labels) for selector in request.selectors)
            and obeys(node, request.hard_labels)
        )

    def has_fetches_queued(self, node: Node) -> bool:
        """Whether the arguments of the leases that wait at a node are too much for its store."""
        queued = [lease for lease in self._queues.at(node) if lease.inputs]
        return len(queued) > 1 and not self._world.stores[node].could_open(inputs_of(queued))

    def note_change(self, node: Node) -> None:
        self._vacancies.note_change(node)
        self._policies.note_change(node)

    def dispatch(self) -> None:
        self._queues.begin_round()
        alone, self._alone = self._alone, None
        if alone in self._lines and self._queue_matters(alone, self._lines[alone]):
            self._send(alone, self._lines[alone])  # it was there before the newcomers
        while not all(map(self._serve, self._lines_in_turn())):
            pass
        for line in self._awake:
            if not line.to_send:
                continue
            if self._queue_matters(line.request, line):
                self._send(line.request, line)
            else:
                self._alone = line.request
        if len(self._lines) > _FEW_LINES:
            for line in list(filter(self._only_lacks_room, self._awake)):
                del self._awake[line]
                self._sleeping.add(line)

    def _lines_in_turn(self) -> Iterable[Line]:
        if not self._sleeping:
            return sorted(self._awake, key=self._turn_of)
        with_room = self._sleeping.with_room()
        if self._world.seed:
            return sorted(itertools.chain(self._awake, *with_room), key=self._turn_of)
        return heapq.merge(sorted(self._awake, key=by_rank), *with_room, key=by_rank)

    def _only_lacks_room(self, line: Line) -> bool:
        """Whether trying the line would do nothing until some node has its resources free."""
        request, running = line.request, self._cap.running
        if request.group or request.affinity or request.names_nodes or line.rank == math.inf:
            return False
        # A function that runs where it is queued may be over its share, and lose its turn.
        firsts = (next(iter(backlog)) for backlog in line.by_function.values())
        return not any(x.obstacle or (x.queued_at, x.function) in running for x in firsts)

    def _wake(self, line: Line) -> None:
        if line not in self._awake:
            self._sleeping.discard(line)
            self._awake[line] = None

    def _on_event(self, event: Event) -> None:
        """When a node comes or goes, sleeping lines may have to be sent to another raylet."""
        if self._sleeping and event.kind in (NODE_ALIVE, NODE_DEAD):
            self._sleeping.clear()
            self._awake = dict.fromkeys(self._lines.values())

    def _turn_of(self, line: Line) -> float:
        """Those that have waited go first: on seed 0 in order, else as drawn for each contest."""
        return self._draws.random() if self._world.seed and line.rank < math.inf else line.rank

    def _serve(self, line: Line) -> bool:
        """Place what can be. False if it has won a contest, and the next must be drawn anew."""
        is_drawn = self._world.seed and line.rank < math.inf
        if self._sleeping and line:
            self._wake(line)
        while (lease := line.first(self._draws if is_drawn else None)) is not None:
            if not (self.try_place(lease) or self._overtake(lease, line)):
                break
            if is_drawn and len(self._lines) > 1:
                return False
        if lease and (line.rank == math.inf or lease.obstacle is Obstacle.FAIR_SHARE):
            line.rank = self._world.new_rank()
        return True

    def _overtake(self, first: Lease, line: Line) -> bool:
        """Place those behind a lease that is stuck at its raylet. Whether there were any."""
        count = len(line)
        fronts: Iterable[Lease]
        if first.obstacle in STORE_OBSTACLES:
            fronts = line.fronts_by_input(self.most_sent(first.request))
        elif first.obstacle is not None and self._suitable_nodes(first.request):
            fronts = line.fronts(self.most_sent(first.request))
        else:
            return False
        for lease in fronts:
            if lease in line and not self.try_place(lease) and lease.obstacle is None:
                break  # there is no room for any of them
        return len(line) < count

    def most_sent(self, request: Request) -> int:
        """How many leases of one function raylets know of. Each actor asks for itself."""
        if request.is_actor:
            return sys.maxsize
        limit = self._world.settings.max_pending_lease_requests_per_scheduling_category
        return limit if limit > 0 else max(_MIN_SENT, len(self._world.nodes))

    def _queue_matters(self, request: Request, line: Line) -> bool:
        """An actor dies with the node where it waits, a task pulls its input there, and
        functions share it. Otherwise it is not worth the time to choose one.
        """
        is_shared = len(self._lines) > 1 or len(line.by_function) > 1
        return is_shared or request.is_actor or next(iter(line)).has_input

    def _send(self, request: Request, line: Line) -> None:
        """Queue leases that have found no room at nodes that would take them, were they empty."""
        if request.affinity and (target := self._target_of(request)):
            nodes = [target]
        elif request.group is None:
            vacancies = (
                Vacancy((), request.need, s, request.hard_labels) for s in request.selectors
            )
            nodes = next(filter(None, map(self._vacancies.nodes_with, vacancies)), [])
        else:
            homes = _homes(request).items()
            large = {node for bundle, node in homes if bundle.capacity.could_hold(request.need)}
            nodes = sorted(large, key=by_rank)
        if nodes:
            most, cluster_size = self.most_sent(request), len(self._world.nodes)
            for backlog in line.to_send:
                while backlog.unsent and len(backlog.sent) < most:
                    lease = next(iter(backlog.unsent))
                    node = self._policies.choose(lease, nodes, cluster_size, are_full=True)
                    self._queue(lease, node)
            line.to_send.clear()

    def _queue(self, lease: Lease, node: Node, obstacle: Obstacle | None = None) -> None:
        lease.obstacle = obstacle
        if lease.queued_at is not node:
            self._queues.put(lease, node)
            self._lines_for(lease)[lease.request].mark_sent(lease)
            if lease.on_queue is not None:
                lease.on_queue(node)

    def _take_back(self, lease: Lease) -> None:
        self._queues.remove(lease)
        self._lines_for(lease)[lease.request].take_back(lease)
        lease.obstacle = None

    def _on_node_death(self, node: Node) -> None:
        """A task asks again. So does an actor, if the raylet was draining and passed it on."""
        queued = self._queues.at(node)
        for lease in reversed(queued):
            self._take_back(lease)
        if node.drain is None and node.death is not None and not self._world.head_loss.is_down:
            for lease in queued:
                if lease.request.is_actor and self._is_waiting(lease):
                    self.fail(lease, Loss(LossKind.NODE_DIED, node.death.message, node))

    def try_place(self, lease: Lease) -> bool:
        """Grant a lease, or fail it if it can never be granted. False if it must wait."""
        request, node = lease.request, lease.queued_at
        if request.is_actor and self._world.head_loss.is_down:  # it is the GCS that places actors
            return False
        if request.group is not None:
            return self._place_in_group(lease)
        if node is not None and node.schedulable and self._stays(lease, node):
            return self._start_on(node, lease)
        lease.obstacle = None
        if request.affinity is not None and not request.goes_anywhere:
            if target := self._target_of(request):
                if target.capacity.seems_to_fit(request.hold):
                    return self._start_on(target, lease)
                if not (
                    request.affinity.spill_on_unavailable or request.affinity.fail_on_unavailable
                ):
                    return False
            if not request.affinity.soft:
                self.fail(lease, Loss(LossKind.UNSCHEDULABLE, _AFFINITY_LOST))
                return True
        if suitable := self._suitable_nodes(request):
            chosen = self._policies.choose(lease, suitable, len(self._world.nodes))
            return self._start_on(chosen, lease)
        if request.names_nodes and not any(node.schedulable for node in self.nodes_for(request)):
            self.fail(lease, Loss(LossKind.UNSCHEDULABLE, _AFFINITY_LOST))
            return True
        return False

    def _target_of(self, request: Request) -> Node | None:
        """The node of its affinity, if that can ever take it."""
        node = self._world.nodes.get(request.affinity.node_id) if request.affinity else None
        return node if node and node.schedulable and self.suits(request, node) else None

    def _stays(self, lease: Lease, node: Node) -> bool:
        """A raylet passes a lease on only if it has had its turn, and the node looks full."""
        seems_to_fit = node.capacity.seems_to_fit(lease.request.need)
        return seems_to_fit or self._queues.is_over_share(lease, node)

    def _start_on(self, node: Node, lease: Lease) -> bool:
        """The lease stays with this node even if it cannot start yet, and another has room."""
        if lease.inputs and self.inputs.is_blocked(lease, node):
            node = self._node_that_can_fetch(lease) or node
        if self._queues.is_over_share(lease, node):
            self._queue(lease, node, Obstacle.FAIR_SHARE)
        elif not self._cap.admits(lease, node):
            self._queue(lease, node, Obstacle.WORKER_CAP)
        elif not node.capacity.fits(lease.request.hold):
            self._queue(lease, node, Obstacle.SPLIT_DEVICES)
        else:
            return self._grant_with_inputs(lease, node)
        return False

    def _node_that_can_fetch(self, lease: Lease) -> Node | None:
        """Where a raylet sends a lease whose arguments it has no room for (SpillWaitingLeases)."""
        request = lease.request
        if request.spread or (request.affinity and not request.affinity.spill_on_unavailable):
            return None
        nodes = [n for n in self._suitable_nodes(request) if not self.inputs.is_blocked(lease, n)]
        return self._policies.choose(lease, nodes, len(self._world.nodes)) if nodes else None

    def _grant_with_inputs(self, lease: Lease, node: Node, bundle: Bundle | None = None) -> bool:
        """Grant a lease whose resources are free, unless it must wait for the node's store."""
        if lease.inputs:
            if obstacle := self.inputs.obstacle(lease, node):
                self._queue(lease, node, obstacle)
                return False
            self.inputs.pin(lease, node)
        self._grant(lease, node, bundle)
        return True

    def _suitable_nodes(self, request: Request) -> list[Node]:
        """By the first selector that finds any. Room for all it needs beats room for its hold."""
        need, hold = request.need, request.hold
        for selector in request.selectors:
            for free in (need,) if need == hold else (need, hold):
                vacancy = Vacancy(free, need, selector, request.hard_labels)
                if nodes := self._queues.unpromised(self._vacancies.nodes_with(vacancy), free):
                    return nodes
        return []

    def _place_in_group(self, lease: Lease) -> bool:
        request, lease.obstacle = lease.request, None
        homes = _homes(request)
        large_enough = [bundle for bundle in homes if bundle.capacity.could_hold(request.need)]
        usable = [bundle for bundle in large_enough if bundle.capacity.fits(request.hold)]
        if usable:
            usable = [bundle for bundle in usable if bundle.capacity.fits(request.need)] or usable
            first_on = {homes[bundle]: bundle for bundle in reversed(usable)}
            nodes = sorted(first_on, key=by_rank)
            if lease.inputs and lease.queued_at in first_on:
                nodes = [lease.queued_at]  # its arguments are on their way there
            node = self._policies.choose(lease, nodes, len(self._world.nodes))
            return self._grant_with_inputs(lease, node, first_on[node])
        if request.bundle_index < 0 and len(request.hold) > 1:
            for node, bundle in {homes[bundle]: bundle for bundle in large_enough}.items():
                lease.sources = _sources(request, [b for b in node.bundles if b in homes])
                if lease.sources is not None:
                    if self._grant_with_inputs(lease, node, bundle):
                        return True
                    lease.sources = None
                    break
        return False

    def _grant(self, lease: Lease, node: Node, bundle: Bundle | None = None) -> None:
        self._dequeue(lease)
        lease.node, lease.bundle, lease.devices = node, bundle, {}
        for name, amount in lease.request.hold:
            lease.source_of(name).take_one(name, amount, lease.devices)
        node.leases[lease] = None
        self._cap.count(lease, node, +1)
        if bundle is not None:
            bundle.lease_count += 1
        self._world.grants += 1
        self._world.touch(node)
        if node.silence is None:
            self._announce_grant(lease)
        else:  # the others have sent it there for the room that they last heard of
            node.silence.held_up.append(lambda: self._announce_grant(lease))

    def _announce_grant(self, lease: Lease) -> None:
        if lease.node is None:  # it was withdrawn while its node was silent
            return
        for observer in self._world.on_lease_grant:
            observer(lease)
        lease.on_grant(lease)

    def _lines_for(self, lease: Lease) -> dict[Request, Line]:
        return self._manual if lease.manual else self._lines

    def _is_waiting(self, lease: Lease) -> bool:
        return lease in self._lines_for(lease).get(lease.request, ())

    def _dequeue(self, lease: Lease) -> None:
        self._queues.remove(lease)
        lines = self._lines_for(lease)
        line = lines.get(lease.request)
        if line is not None and lease in line:
            line.remove(lease)
            self.waiting_count -= 1
            if not line:
                del lines[lease.request]
                self._sleeping.discard(line)
                self._awake.pop(line, None)
            elif self._sleeping and not lease.manual:
                self._wake(line)


def _homes(request: Request) -> dict[Bundle, Node]:
    """The bundles of its group that it may use, and where they are."""
    assert request.group is not None
    group, index = request.group, request.bundle_index
    return {
        bundle: node
        for bundle in (group.in_order_of_use if index < 0 else group.bundles[index : index + 1])
        if (node := bundle.node) is not None
        and node.schedulable
        and any(labels.matches(selector, node.labels) for selector in request.selectors)
    }


def _sources(request: Request, bundles: list[Bundle]) -> dict[str, Capacity] | None:
    """Without a bundle index, each resource may come from another bundle on the node."""
    sources = {}
    for name, amount in request.hold:
        bundle = next((b for b in bundles if b.capacity.fits(((name, amount),))), None)
        if bundle is None:
            return None
        sources[name] = bundle.capacity
    return sources
