"""Nodes that stop answering, and the GCS's health checks (gcs_health_check_manager.cc)."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from fakecluster.sim.kernel.clock import Timer
from fakecluster.sim.world.cloud import CRASHED
from fakecluster.sim.world.nodes import Node, Silence

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World

_NS_PER_MS = 10**6
_PING_TIMEOUT_MS = 60_000  # gRPC's own, which runs out before Ray's timeout for a keepalive


class HealthChecks:
    """The checks of a node that answers always pass, so only the last one that fails is timed."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._deaths: dict[Node, Timer] = {}
        self._keepalives: dict[Node, Timer] = {}
        self.on_freeze: list[Callable[[Node, Silence], object]] = []
        self.after_a_silence: list[Callable[[], object]] = []  # each once, when the next one ends
        world.on_node_death.append(self._end_silence)
        world.on_stop.append(self._call_all_off)

    def seconds_left(self, node: Node) -> float | None:
        """How long a silent node stays listed. None if the GCS never gives up."""
        timer = self._deaths.get(node)
        return self._world.seconds_at(timer.due_ns) - self._world.now if timer else None

    def freeze(self, node: Node, with_workers: bool = True) -> None:
        """The node answers nothing until `thaw`, so each check has to time out."""
        if node.alive and node.silence is None:
            timeout_ms = self._world.settings.health_check_timeout_ms
            self._await_death(node, timeout_ms, lambda: self._world.remove(node, CRASHED))
            self._silence(node)
        if with_workers and node.alive and node.silence is not None:
            for observer in self.on_freeze:
                observer(node, node.silence)

    def kill_raylet(self, node: Node, on_death: Callable[[], object]) -> None:
        """The machine lives, and refuses connections, so each check fails at once."""
        if node.has_raylet:
            self.freeze(node)
            assert node.silence is not None
            node.silence.is_final = True
            self._await_death(node, 0, on_death)

    def thaw(self, node: Node) -> None:
        """The node carries on. If the GCS has given up by now, its raylet hears so and exits."""
        if (silence := node.silence) is None or silence.is_final:
            return
        node.silence = None
        self._end_silence(node)
        if node.alive:
            idle_since_ns = node.idle_since_ns
            self._world.touch(node, gained=True)
            if not silence.was_busy:
                node.idle_since_ns = idle_since_ns
        self._let_go(node, silence)
        self._world.changed()

    def when_hung_up(self, node: Node, action: Callable[[], object]) -> None:
        """Call when the connections to a node that has died are broken.

        A call to a frozen process stays open, whatever the GCS says, until that process wakes,
        its machine goes, or gRPC's keepalive fails.
        """
        world, silence = self._world, node.silence
        if silence is None or silence.is_final:
            action()
            return
        silence.held_up.append(action)
        if node not in self._keepalives:
            settings, clock = world.settings, world.kernel.clock
            wait_ms = settings.grpc_client_keepalive_time_ms + _PING_TIMEOUT_MS
            due_ns = max(silence.since_ns + wait_ms * _NS_PER_MS, clock.now_ns)
            self._keepalives[node] = clock.at_ns(due_ns, lambda: self._let_go(node, silence))

    def hang_up(self, node: Node) -> None:
        """The processes of a dead node have been ended."""
        if node.silence is not None:
            node.silence.is_final = True
            self._let_go(node, node.silence)

    def _let_go(self, node: Node, silence: Silence) -> None:
        if keepalive := self._keepalives.pop(node, None):
            keepalive.cancel()
        held_up, silence.held_up = silence.held_up, []
        for resume in held_up:
            resume()

    def _end_silence(self, node: Node) -> None:
        self._call_off(node)
        waiting, self.after_a_silence = self.after_a_silence, []
        for try_again in waiting:
            self._world.kernel.soon(try_again)

    def _silence(self, node: Node) -> None:
        now_ns = self._world.kernel.clock.now_ns
        node.silence = Silence(
            now_ns, node.total_resources(), node.available_resources(), node.busy
        )
        self._world.changed()

    def _await_death(self, node: Node, check_ms: int, on_death: Callable[[], object]) -> None:
        settings, clock = self._world.settings, self._world.kernel.clock
        self._call_off(node)
        if (checks := settings.health_check_failure_threshold) < 1:
            return  # Ray counts down from it, and never reaches 0
        period_ns = max(settings.health_check_period_ms * _NS_PER_MS, 1)
        # A node reports each change of its resources, which puts the next check off.
        first_ns = max(
            node.joined_ns + settings.health_check_initial_delay_ms * _NS_PER_MS,
            node.idle_since_ns + period_ns,
        )
        if first_ns <= clock.now_ns:
            first_ns = clock.now_ns + period_ns - (clock.now_ns - first_ns) % period_ns
        due_ns = first_ns + checks * check_ms * _NS_PER_MS + (checks - 1) * period_ns
        self._deaths[node] = clock.at_ns(due_ns, on_death)

    def _call_off(self, node: Node) -> None:
        if timer := self._deaths.pop(node, None):
            timer.cancel()

    def _call_all_off(self) -> None:
        for timer in (*self._deaths.values(), *self._keepalives.values()):
            timer.cancel()
