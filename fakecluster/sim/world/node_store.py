"""One node's object store: what fits in it, what is evicted or spilled, and who waits for room.

Only sizes are counted. An object's bytes exist once in the simulation, wherever its copies are.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from fakecluster.sim.kernel.clock import NS_PER_S, Timer, to_ns
from fakecluster.sim.world.nodes import OBJECT_STORE, Node
from fakecluster.sim.world.resources import UNIT
from fakecluster.sim.world.worker_cap import add_count

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World

DISK_BYTES_PER_S = 2**29  # assumed, for spilling and for restoring
_LEAST_EVICTED = 0.2  # of the store, once anything must go (EvictionPolicy::RequireSpace)


class Storable(Protocol):
    """An object as the stores see it. `node` is None once it is freed or lost."""

    node: Node | None
    copies: tuple[Node, ...]

    @property
    def size_bytes(self) -> int: ...

    @property
    def requester(self) -> str: ...

    def __hash__(self) -> int: ...


@dataclass(slots=True, eq=False)
class Room:
    """A request for room for a new object. What is granted stays reserved until it is returned."""

    size_bytes: int
    on_grant: Callable[[], object]
    is_granted: bool = False
    reserved_bytes: int = 0  # none if the object must go to the fallback


@dataclass(slots=True)
class Transfers:
    """All that a store has written to its disk, or read from it."""

    count: int = 0
    size_bytes: int = 0
    busy_until_ns: int = 0


class Hold:
    """Keeps objects in a store's memory until it is closed or dropped, and fetches the missing."""

    __slots__ = ("__weakref__", "objects", "store")

    def __init__(self, store: NodeStore, objects: Collection[Storable]) -> None:
        self.store: NodeStore | None = store
        self.objects = objects
        store.open(objects)

    @property
    def is_ready(self) -> bool:
        return self.store is None or not self.store.awaits(self.objects)

    def close(self) -> None:
        store, objects, self.store, self.objects = self.store, self.objects, None, ()
        if store is not None:
            store.close_later(objects)

    __del__ = close


class NodeStore:
    """Plasma with the raylet's LocalObjectManager.

    A primary copy is `pinned` in memory until it is spilled. Any other copy may be evicted while
    nobody has it open. What finds no room goes to the fallback, a file that is mapped as memory.
    """

    def __init__(self, world: World, node: Node) -> None:
        self._world = world
        self._clock = world.kernel.clock
        self._settings = world.settings
        self.node = node
        self.size_bytes = node.capacity.total.get(OBJECT_STORE, 0) // UNIT
        self._threshold_bytes = world.settings.object_spilling_threshold * self.size_bytes
        self.is_running = node.alive and not world.stopped
        self.pinned: dict[Storable, None] = {}
        self.spilled: dict[Storable, None] = {}  # to this node's disk
        self.pinned_bytes = self.fallback_bytes = 0
        self.used_bytes = 0  # with what is reserved, and without the fallback
        self.spills, self.restores = Transfers(), Transfers()
        self.queue: deque[Room] = deque()
        self.on_arrival: list[Callable[[], object]] = []
        self._unpinned: dict[Storable, int] = {}  # with their sizes, least recently used first
        self._in_fallback: set[Storable] = set()
        self._readers: dict[Storable, int] = {}
        self._closed: deque[Collection[Storable]] = deque()
        self._arriving: set[Storable] = set()
        self._spilling: dict[Storable, None] = {}
        self._full_since_ns: int | None = None
        self._timers: dict[int, Timer] = {}  # by when they are due

    def __contains__(self, stored: Storable) -> bool:
        """Whether it is in memory."""
        return stored in self.pinned or stored in self._unpinned

    @property
    def object_count(self) -> int:
        """How many are in memory."""
        return len(self.pinned) + len(self._unpinned)

    def size_of(self, stored: Storable) -> int:
        """Known also for an object that was freed while it was open."""
        return self._unpinned.get(stored, stored.size_bytes)

    def has_free(self, size_bytes: int) -> bool:
        """Whether a new object fits with nothing evicted, and nobody ahead of it."""
        return not self.queue and self.used_bytes + size_bytes <= self.size_bytes

    def could_open(self, objects: Iterable[Storable]) -> bool:
        """Whether they fit beside what is pinned or open (PullManager::RemainingQuota)."""
        self.count_closed()
        wanted = sum(each.size_bytes for each in objects if each not in self._readers)
        unused = sum(self._unpinned[s] for s in self._evictable() if s not in self._in_fallback)
        return wanted <= self.size_bytes - self.used_bytes + unused

    def awaits(self, objects: Iterable[Storable]) -> bool:
        """Whether any of them is still on its way into memory."""
        return bool(self._arriving) and not self._arriving.isdisjoint(objects)

    def pin(self, stored: Storable) -> None:
        """Keep the primary copy of a new object, or make a copy the primary."""
        self._spill_if_over_threshold()  # the raylet looks before it has pinned the newcomer
        size_bytes = stored.size_bytes
        if self._unpinned.pop(stored, None) is None:
            self._allocate(stored, size_bytes)
        self.pinned[stored] = None
        self.pinned_bytes += size_bytes
        self._report()
        self._watch_threshold()

    def delete(self, stored: Storable) -> None:
        """Forget an object that is freed or lost. Its memory stays in use while it is open."""
        self.count_closed()
        if stored in self.pinned:
            self._unpin(stored)
        self.spilled.pop(stored, None)
        if stored in self._unpinned and stored not in self._readers:
            self._evict(stored)
        self._report()
        self._serve_soon()

    def request(self, room: Room) -> None:
        """Requests are served in order, and each is granted in the end."""
        self.queue.append(room)
        if len(self.queue) == 1:
            self._serve()

    def give_back(self, room: Room) -> None:
        """Withdraw a request, or free its room for the object that is about to be stored."""
        if not room.is_granted:
            self.queue.remove(room)
        self.used_bytes -= room.reserved_bytes
        self._serve_soon()

    def open(self, objects: Collection[Storable]) -> None:
        self.count_closed()
        for stored in objects:
            add_count(self._readers, stored, +1)
        for stored in objects:
            if stored not in self.pinned:
                self.fetch(stored)

    def close_later(self, objects: Collection[Storable]) -> None:
        """Safe in the garbage collector: `count_closed` does the work, once that matters."""
        if self.is_running:
            self._closed.append(objects)
            is_pressed = self.queue or self.pinned_bytes >= self._threshold_bytes
            if is_pressed or not all(stored.node for stored in objects):
                self._world.kernel.soon(self._after_closing)

    def count_closed(self) -> None:
        """Take note of the holds that have been closed."""
        while self._closed:
            for stored in self._closed.popleft():
                add_count(self._readers, stored, -1)
                if stored.node is None and stored in self._unpinned and stored not in self._readers:
                    self._evict(stored)

    def fetch(self, stored: Storable) -> None:
        """Start to bring an object into memory. It comes from another node at once, if it fits."""
        if stored in self._unpinned:
            self._unpinned[stored] = self._unpinned.pop(stored)
            self._list_copy(stored)
        elif self.is_running and stored not in self.pinned and stored not in self._arriving:
            self._arriving.add(stored)
            self._pull(stored)

    def _pull(self, stored: Storable) -> None:
        holders = [node for node in (stored.node, *stored.copies) if node and node.alive]
        if holders and all(node.silence and node is not self.node for node in holders):
            self._world.health.after_a_silence.append(lambda: self._pull(stored))
        elif self.is_running:
            room = Room(stored.size_bytes, lambda: self._receive(stored, room))
            self.request(room)

    def stop(self) -> None:
        """The node has gone. A driver may outlive it, so nobody is left waiting."""
        self.is_running = False
        for timer in self._timers.values():
            timer.cancel()
        self._arriving.clear()
        self._serve()
        self._tell_of_arrival()

    def _receive(self, stored: Storable, room: Room) -> None:
        def arrive() -> None:
            self.give_back(room)
            self._arriving.discard(stored)
            if stored.node is not None and stored not in self:
                self._allocate(stored, stored.size_bytes)
                self._unpinned[stored] = stored.size_bytes
                self._list_copy(stored)
                self._report()
                self._spill_if_over_threshold()
            self._tell_of_arrival()

        is_on_disk = stored in self.spilled or stored in self._world.stores.spilled_outside
        if is_on_disk and not any(copy.alive for copy in stored.copies):
            self._use_disk(self.restores, 1, room.size_bytes, arrive)
        else:
            arrive()

    def _tell_of_arrival(self) -> None:
        for listener in list(self.on_arrival):
            listener()

    def _list_copy(self, stored: Storable) -> None:
        if self.node not in stored.copies and stored not in self.spilled:
            stored.copies += (self.node,)

    def _serve_soon(self) -> None:
        if self.queue:
            self._world.kernel.soon(self._serve)

    def _serve(self) -> None:
        """Evict, or else spill, or else use the fallback (CreateRequestQueue::ProcessRequests)."""
        while self.queue:
            room = self.queue[0]
            if self._make_room(room.size_bytes):
                room.reserved_bytes, self._full_since_ns = room.size_bytes, None
                self.used_bytes += room.size_bytes
            elif self.is_running and self._is_worth_waiting():
                return
            self.queue.popleft().is_granted = True
            room.on_grant()

    def _is_worth_waiting(self) -> bool:
        """Wait for a spill however long it takes, and otherwise for the grace period."""
        if self._spill():
            self._full_since_ns = None
            return True
        self._world.stores.collect_garbage()
        if self._full_since_ns is None:
            self._full_since_ns = self._clock.now_ns
        settings = self._settings
        grace_s = settings.oom_grace_period_s + settings.object_store_full_delay_ms / 1000
        end_ns = self._full_since_ns + to_ns(grace_s)
        self._look_at(end_ns)
        return self._clock.now_ns < end_ns

    def _make_room(self, size_bytes: int) -> bool:
        """Evict copies, even if that is in vain, and say whether a new object then fits."""
        if self.used_bytes + size_bytes <= self.size_bytes:
            return True
        self.count_closed()
        target = min(
            self.size_bytes - size_bytes, self.used_bytes - _LEAST_EVICTED * self.size_bytes
        )
        for stored in self._evictable():
            if self.used_bytes <= target:
                break
            self._evict(stored)
        self._report()
        return self.used_bytes + size_bytes <= self.size_bytes

    def _evictable(self) -> list[Storable]:
        return [stored for stored in self._unpinned if stored not in self._readers]

    def _allocate(self, stored: Storable, size_bytes: int) -> None:
        if self._make_room(size_bytes):
            self.used_bytes += size_bytes
        else:
            self._in_fallback.add(stored)
            self.fallback_bytes += size_bytes

    def _evict(self, stored: Storable) -> None:
        size_bytes = self._unpinned.pop(stored)
        if stored in self._in_fallback:
            self._in_fallback.remove(stored)
            self.fallback_bytes -= size_bytes
        else:
            self.used_bytes -= size_bytes
        if stored.copies:
            stored.copies = tuple(node for node in stored.copies if node is not self.node)

    def _unpin(self, stored: Storable) -> None:
        del self.pinned[stored]
        self._spilling.pop(stored, None)
        self._unpinned[stored] = size_bytes = stored.size_bytes
        self.pinned_bytes -= size_bytes

    def _after_closing(self) -> None:
        self.count_closed()
        self._report()
        self._serve()
        self._watch_threshold()

    def _watch_threshold(self) -> None:
        """The raylet looks every second. We skip the looks that would find nothing to spill."""
        period_ns = self._settings.free_objects_period_milliseconds * 10**6
        if self.pinned_bytes >= self._threshold_bytes and period_ns > 0:
            since_ns = (self._clock.now_ns - self.node.joined_ns) % period_ns
            self._look_at(self._clock.now_ns - since_ns + period_ns)

    def _look_at(self, due_ns: int) -> None:
        def look() -> None:
            self._serve()
            self._spill_if_over_threshold()

        if due_ns > self._clock.now_ns and due_ns not in self._timers:
            self._set_timer(due_ns, look)

    def _spill_if_over_threshold(self) -> None:
        if self.pinned_bytes >= self._threshold_bytes:
            self._spill()

    def _spill(self) -> bool:
        """Start to spill all that nobody has open, and say whether a spill is under way."""
        if self._settings.automatic_object_spilling_enabled and not self._spilling:
            self.count_closed()
            batch = [stored for stored in self.pinned if stored not in self._readers]
            if batch:
                self._spilling = dict.fromkeys(batch)
                size_bytes = sum(stored.size_bytes for stored in batch)
                self._use_disk(self.spills, len(batch), size_bytes, lambda: self._end_spill(batch))
        return bool(self._spilling)

    def _end_spill(self, batch: list[Storable]) -> None:
        for stored in filter(self._spilling.__contains__, batch):  # the others have been freed
            self._unpin(stored)
            if self._settings.spills_to_own_disk:
                self.spilled[stored] = None
            else:
                self._world.stores.spilled_outside.add(stored)
            self._list_copy(stored)
        self._report()
        self._serve()
        self._watch_threshold()

    def _use_disk(
        self, transfers: Transfers, count: int, size_bytes: int, then: Callable[[], object]
    ) -> None:
        def finish() -> None:
            transfers.count += count
            transfers.size_bytes += size_bytes
            then()

        start_ns = max(self._clock.now_ns, transfers.busy_until_ns)
        due_ns = start_ns + size_bytes * NS_PER_S // DISK_BYTES_PER_S + 1
        while due_ns in self._timers:
            due_ns += 1
        transfers.busy_until_ns = due_ns
        self._set_timer(due_ns, finish)

    def _set_timer(self, due_ns: int, callback: Callable[[], object]) -> None:
        def fire() -> None:
            del self._timers[due_ns]
            callback()

        if self.is_running:
            self._timers[due_ns] = self._clock.at_ns(due_ns, fire)

    def _report(self) -> None:
        """Tell the node what keeps it busy. To a raylet, spilled objects count as one byte."""
        if self._settings.scheduler_report_pinned_bytes_only:
            use = len(self.pinned) + len(self.spilled), self.pinned_bytes or int(bool(self.spilled))
        else:
            use = self.object_count, self.used_bytes + self.fallback_bytes
        node = self.node
        if use != (node.object_count, node.object_bytes):
            node.object_count, node.object_bytes = use
            self._world.touch(node)
