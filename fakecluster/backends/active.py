"""The one backend that has taken over this process, shared by all who need it."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from fakecluster.backends.protocol import Backend
from fakecluster.errors import FakeClusterError, unknown_name
from fakecluster.garbage import collector_paused
from fakecluster.rayside import versions
from fakecluster.sim.patching.undo import Patches

BACKENDS = ("simulated", "real")
_open: Backend | None = None
on_simulated_start: list[Callable[[Any], object]] = []  # each gets the new cluster's World


def open_backend() -> Backend | None:
    return _open


@contextlib.contextmanager
def using_backend(name: str | None = None, **simulation_options: Any) -> Iterator[Backend]:
    """The backend that is open, or else a new one (simulated, by default) for the block."""
    global _open
    if name not in (None, *BACKENDS):
        raise unknown_name("backend", str(name), BACKENDS)
    if _open is not None:
        if name not in (None, _open.name):
            raise FakeClusterError(f"The {name} backend cannot run inside the {_open.name} one.")
        with _switched(_open, simulation_options):
            yield _open
        return
    versions.check_supported()  # before our imports, which may fail on another Ray
    with contextlib.ExitStack() as stack:
        with collector_paused():  # while Ray is imported
            backend = _create(name, stack, simulation_options)
            backend.open()
        stack.callback(backend.close)
        _open = backend
        try:
            yield backend
        finally:
            _open = None


def simulate_until_exit() -> None:
    """For a child process of a simulated test, which is about to start Ray."""
    if _open is not None:
        return
    stack = contextlib.ExitStack()
    delays = json.loads(os.environ.get("FAKECLUSTER_DELAYS", "{}"))
    backend = stack.enter_context(using_backend(delays=delays))

    def close() -> None:
        stack.close()
        for error in backend.take_errors():
            print(f"{type(error).__name__}: {error}", file=sys.stderr)

    # Before Python waits for threads, which may be waiting for the driver to let them run.
    threading._register_atexit(close)  # type: ignore[attr-defined]


@contextlib.contextmanager
def _switched(backend: Backend, options: dict[str, Any]) -> Iterator[None]:
    """A switch that the caller leaves at its default stays as the open backend has it."""
    with Patches() as patches:
        for name, default in (("exact", False), ("invariants", True), ("share_modules", None)):
            if backend.name == "simulated" and options.get(name, default) != default:
                patches.attribute(backend, name, options[name])
        yield


def _create(name: str | None, stack: contextlib.ExitStack, options: dict[str, Any]) -> Backend:
    """Ray reads some settings once, so they are made before the import that brings it in."""
    if name == "real":
        from fakecluster.backends.real.environment import prepare

        stack.callback(prepare())
        from fakecluster.backends.real.backend import RealBackend

        return RealBackend()
    from fakecluster.backends.metrics_port import announce_metrics_port

    stack.callback(announce_metrics_port())
    from fakecluster.backends.simulated import SimulatedBackend

    return SimulatedBackend(**options)
