"""Notices an autoscaler that keeps trying and gets nowhere, so that a wait on it can fail."""

from __future__ import annotations

from fakecluster.sim.world.world import World

_FRUITLESS_TICKS = 40
_ALLOCATION_TIMEOUT_S = 3600  # after which v2 tries another pool


class StallDetector:
    """Told of each tick that did something. Quiet ticks end by themselves."""

    def __init__(self, world: World, has_own_provider: bool) -> None:
        self._world = world
        self._has_hidden_waits = has_own_provider  # whose launches we cannot see
        self._marks: object = None
        self._most_nodes = self._ticks = 0
        self._since_s = self._patience_s = 0.0

    def expect_unknown_timers(self) -> None:
        """A changed autoscaler gets as long as the longest timer of a released one."""
        self._has_hidden_waits = True

    def is_stalled(self) -> bool:
        world, kernel = self._world, self._world.kernel
        marks = (kernel.foreground_turns, world.grants)
        if marks != self._marks or kernel.clock.foreground_timers:
            self._marks, self._most_nodes = marks, 0
        if len(world.nodes) > self._most_nodes:
            self._most_nodes, self._ticks = len(world.nodes), 0
            self._since_s, self._patience_s = world.now, 0
        self._ticks += 1
        self._patience_s = max(self._patience_s, self._longest_useful_wait_s())
        return self._ticks > _FRUITLESS_TICKS and world.now - self._since_s > 2 * self._patience_s

    def _longest_useful_wait_s(self) -> float:
        """How long a boot or a scale-down that is under way may still take to help."""
        world = self._world
        timeouts = [world.spec.idle_timeout_s, *(p.idle_timeout_s or 0 for p in world.spec.pools)]
        pods = world.operator.api.pods.values() if world.operator else ()
        is_allocating = self._has_hidden_waits or any(pod.machine is None for pod in pods)
        longest_s = _ALLOCATION_TIMEOUT_S if is_allocating else 0.0
        for machine in world.cloud.machines.values():
            if machine.boot is not None:
                longest_s = max(longest_s, (machine.boot.due_ns - machine.launched_ns) / 1e9)
            elif not machine.joined:
                longest_s = max(longest_s, _ALLOCATION_TIMEOUT_S)
            elif not (machine.node.is_head or machine.node.busy):
                longest_s = max(longest_s, *timeouts)
        return longest_s
