"""Sends requests to a deployment through Serve's own handle, whose router reports the load."""

from __future__ import annotations

import abc
import asyncio
import contextvars
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from fakecluster.rayside.traffic import stand_in_replica
from fakecluster.rayside.traffic.requests import Meter, Request
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.undo import Patches

frames.take_after_caller(__name__)


class Sender(abc.ABC):
    """Sends requests to one deployment, and tells its meter of them and of its replicas."""

    def __init__(self, handle: Any, meter: Meter) -> None:
        self._handle, self._meter = handle, meter
        handle._init()
        self._router = handle._router._asyncio_router
        self._metrics = self._router._metrics_manager
        update = self._metrics._update_running_replicas

        def update_and_note(running: Sequence[Any]) -> None:
            update(running)
            meter.note_replicas(len(running))
            self._on_replicas(running)

        self._metrics._update_running_replicas = update_and_note

    @abc.abstractmethod
    def send(self, request: Request, on_end: Callable[[bool], object]) -> object:
        """Send one request now. It is called from a timer of the kernel, so it must not wait."""

    def _on_replicas(self, running: Sequence[Any]) -> None:  # noqa: B027
        """Note a change of the running replicas. Only a sender that routes by itself needs to."""


class RealSender(Sender):
    """Sends each request to a replica. That costs 4 ms of CPU or more."""

    def __init__(self, handle: Any, meter: Meter) -> None:
        super().__init__(handle, meter)
        self._calls: set[asyncio.Future[bool]] = set()  # asyncio keeps only weak references

    def send(self, request: Request, on_end: Callable[[bool], object]) -> None:
        loop = self._router._event_loop
        loop.call_soon_threadsafe(self._start, request, on_end, context=contextvars.Context())

    def _start(self, request: Request, on_end: Callable[[bool], object]) -> None:
        call = asyncio.ensure_future(self._call(request, self._handle))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        call.add_done_callback(lambda _: call.cancelled() or on_end(call.result()))

    async def call_from_replica(self, request: Request, handles: dict[str, Any]) -> bool:
        """A replica has its own `handles`, and so its own router."""
        if request.deployment not in handles:
            names = self._handle.deployment_name, self._handle.app_name
            handles[request.deployment] = serve.get_deployment_handle(*names)
        return await self._call(request, handles[request.deployment])

    async def _call(self, request: Request, handle: Any) -> bool:
        arrived_s, succeeded = self._meter.note_arrival(), False
        response = handle.remote(request)
        try:
            succeeded = await asyncio.wait_for(_answer(response), request.timeout_s)
        except (RayError, RayServeException, asyncio.TimeoutError):
            pass
        finally:
            self._meter.note_answer(arrived_s, succeeded)
        return succeeded


async def _answer(response: Any) -> bool:
    try:
        return bool(await response)
    except asyncio.CancelledError:
        response.cancel()
        raise


def real_senders(
    handles: Mapping[str, Any], meters: Mapping[str, Meter], patches: Patches
) -> Mapping[str, Sender]:
    senders = {name: RealSender(handles[name], meter) for name, meter in meters.items()}

    async def call(request: Request, own_handles: dict[str, Any]) -> bool:
        return await senders[request.deployment].call_from_replica(request, own_handles)

    patches.attribute(stand_in_replica, "call", call)
    return senders
