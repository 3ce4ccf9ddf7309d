"""What Ray's node updaters reach in place of SSH, as under `ray up`.

A machine answers at once, unless it never boots. Its boot time passes while it is set up.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ray.autoscaler.command_runner import CommandRunnerInterface

from fakecluster.rayside.autoscaler.threads import Threads
from fakecluster.record import events
from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.world.cloud import Machine
from fakecluster.sim.world.world import World

SET_UP, START_RAY = "set up", "ray start"
COMMANDS = {"worker_setup_commands": [SET_UP], "worker_start_ray_commands": [START_RAY]}
PATCHES = PatchTable()
_INSTALLER = "ray.autoscaler.v2.instance_manager.subscribers.threaded_ray_installer"


class SimulatedShell(CommandRunnerInterface):  # type: ignore[misc]
    """The command runner of one machine. It waits, so it runs on an updater's strand."""

    def __init__(self, world: World, machine: Machine) -> None:
        self._world = world
        self._machine = machine

    def run(self, cmd: str = "", timeout: float = 120, **_: Any) -> str:
        machine, clock = self._machine, self._world.kernel.clock
        if machine.node.silence or (machine.boot is None and not machine.joined):
            self._wait(timeout)
            raise ConnectionError(f"{machine.name} does not answer")
        if machine.boot is not None and cmd.endswith((SET_UP, START_RAY)):
            self._wait((machine.boot.due_ns - clock.now_ns) / NS_PER_S)
        if self._is_gone():
            raise ConnectionError(f"{machine.name} has been terminated")
        if cmd.endswith(START_RAY):
            self._world.cloud.start_ray(machine)
        return ""

    def run_init(self, **_: Any) -> bool:
        """There is no container to start."""
        return False

    def _is_gone(self) -> bool:
        return self._machine.name not in self._world.cloud.machines

    def _wait(self, seconds: float) -> None:
        kernel, observers = self._world.kernel, self._world.on_event
        strand = kernel.current

        def wake_if_gone(event: events.Event) -> None:
            if event.node == self._machine.name:
                kernel.wake(strand)

        observers.append(wake_if_gone)
        try:
            kernel.wait(self._is_gone, "a machine", seconds)
        finally:
            observers.remove(wake_if_gone)


@PATCHES.computed(f"{_INSTALLER}:ThreadPoolExecutor")
def _installers_pool(*, threads: Threads, world: World) -> object:
    """v2's installer has a thread for each possible worker, and its jobs wait."""
    return functools.partial(_InstallerPool, threads, world)


class _InstallerPool:
    def __init__(self, threads: Threads, world: World, max_workers: int) -> None:
        self._threads = threads
        self._world = world

    def submit(self, function: Callable[..., Any], *args: Any) -> None:
        self._threads.soon(functools.partial(self._install, function, *args))

    def _install(self, function: Callable[..., Any], *args: Any) -> None:
        function(*args)
        self._world.changed()  # a failure now waits in a queue for the next tick
