"""The code of a replica whose real code we do not have."""

from __future__ import annotations

import asyncio
import time

from fakecluster.sim.kernel import frames

frames.simulate(__name__)


class StandInReplica:
    def __init__(self, startup_s: float, *_other_deployments: object) -> None:
        time.sleep(startup_s)

    async def __call__(self, latency_s: float) -> None:
        await asyncio.sleep(latency_s)
