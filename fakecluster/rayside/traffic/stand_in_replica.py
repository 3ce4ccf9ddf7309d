"""The code of a replica whose real code we do not have."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any

from fakecluster.rayside.traffic.requests import Request
from fakecluster.sim.kernel import frames

frames.simulate(__name__)
# Makes a request from the calling process, and tells whether it succeeded. An exact run sets it.
call: Callable[[Request, dict[str, Any]], Awaitable[bool]] | None = None


class StandInReplica:
    def __init__(self, startup_s: float, concurrency: int | None, *_others: object) -> None:
        self._turns = asyncio.Semaphore(concurrency) if concurrency else contextlib.nullcontext()
        self._handles: dict[str, Any] = {}
        time.sleep(startup_s)

    async def __call__(self, request: Request) -> bool:
        async with self._turns:
            await asyncio.sleep(request.latency_s)
        for step in request.calls:
            assert call is not None
            calls = [asyncio.ensure_future(call(each, self._handles)) for each in step]
            try:
                for answer in asyncio.as_completed(calls):
                    if not await answer:
                        return False
            finally:
                for each in calls:
                    each.cancel()
        return True
