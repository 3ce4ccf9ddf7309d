"""The backend that runs real Ray processes, on loopback and in a private folder."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from fakecluster.backends.metrics_port import metrics_port
from fakecluster.backends.protocol import RunningCluster
from fakecluster.backends.real import command, environment
from fakecluster.backends.real.keeper import Keeper
from fakecluster.errors import FakeClusterError, NotOnRealRay
from fakecluster.sim.patching.undo import Patches
from fakecluster.spec.pools import ClusterSpec

if TYPE_CHECKING:
    from fakecluster.backends.real.safe_starts import Guard


class RealBackend:
    """Real GCS, raylets, workers and autoscaler. Time is the wall clock, and seeds do nothing."""

    name = "real"

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed
        self._guard: Guard | None = None
        self._undo = Patches()
        self._errors: list[Exception] = []

    def open(self) -> None:
        if os.name != "posix":
            raise NotOnRealRay("The real backend needs Linux or macOS.")
        with Patches() as undo:
            undo.callback(environment.prepare())
            keeper = Keeper()
            undo.callback(keeper.close)
            commands = keeper.folder / "bin"
            command.install(commands)
            path = os.pathsep.join([str(commands), *os.get_exec_path()])
            undo.item(os.environ, "PATH", path)
            undo.item(os.environ, "RAY_TMPDIR", str(keeper.folder))

            from fakecluster.backends.real.safe_starts import Guard  # only now may Ray be imported

            guard = Guard(keeper, metrics_port(), self._errors.append)
            guard.install(undo)
            self._guard, self._undo = guard, undo.pop_all()

    def close(self) -> None:
        self._guard = None
        self._undo.close()

    def start(self, spec: ClusterSpec, seed: int) -> RunningCluster:
        if self._guard is None:
            raise FakeClusterError("Open the backend before starting a cluster.")
        return self._guard.start(spec)

    def current(self) -> RunningCluster | None:
        return self._guard.clusters[-1] if self._guard and self._guard.clusters else None

    def begin_test(self) -> None:
        """Real time needs no preparation."""

    def take_real_wait(self) -> str:
        return ""  # all its waits are, and no run repeats

    def take_errors(self) -> list[Exception]:
        return [self._errors.pop(0) for _ in range(len(self._errors))]
