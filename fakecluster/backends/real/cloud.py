"""The cloud that Ray's autoscaler launches from, with the faults that are in force."""

from __future__ import annotations

import itertools
import json
import random
import re
import secrets
import threading
from collections.abc import Callable, Mapping

from ray.autoscaler import tags as ray_tags

from fakecluster import loopback
from fakecluster.backends.real.local_host import LocalHost
from fakecluster.backends.real.machines import LocalMachine, Machines
from fakecluster.backends.real.wall_clock import Timeline
from fakecluster.errors import AutoscalerError
from fakecluster.injection.faults_in_force import FaultsInForce
from fakecluster.record import events
from fakecluster.spec import faults
from fakecluster.spec.pools import ClusterSpec, Pool


def new_node_id() -> str:
    return secrets.token_hex(28)


class LocalCloud:
    """Answers the provider's requests. `spec` is a function, because a fault may edit it."""

    def __init__(
        self,
        spec: Callable[[], ClusterSpec],
        machines: Machines,
        host: LocalHost,
        timeline: Timeline,
    ) -> None:
        self._spec = spec
        self._machines = machines
        self._host = host
        self._timeline = timeline
        self._lock = threading.Lock()
        self._pools: dict[str, Pool] = {}  # also those removed: the autoscaler may be a tick behind
        self.faults = FaultsInForce()
        self.expected_errors: list[str] = []
        self.polled = threading.Event()

    def answer(self, path: str, body: bytes) -> loopback.Reply:
        verbs: dict[str, Callable[..., object]] = {
            "/list": self._list,
            "/launch": self._launch,
            "/terminate": self._terminate,
            "/remark": self._remark,
            "/error": self._error,
        }
        if path not in verbs:
            return loopback.Reply(404)
        with self._lock:
            return loopback.Reply(body=json.dumps(verbs[path](**json.loads(body))).encode())

    def _launch(self, tags: Mapping[str, str], count: int) -> dict[str, str] | None:
        """Start machines. The result says why the cloud refused some, if it did."""
        pool = tags[ray_tags.TAG_RAY_USER_NODE_TYPE]
        for _ in range(count):
            workers = (each.pool for each in self._machines.running() if not each.is_head)
            excess = self.faults.over_quota(pool, workers, self._spec())
            if refusal := self.faults.stockout(pool) or excess:
                self._timeline.record(events.LAUNCH_FAILED, pool, "", str(refusal))
                return {"category": refusal.category, "description": refusal.description}
            if self.faults.of(faults.LostLaunch, pool):
                self._timeline.record(events.LAUNCH_LOST, pool)
                continue
            machine = self._machines.add(LocalMachine(new_node_id(), pool, tags=tags))
            self._machines.record(events.LAUNCH_REQUESTED, machine)
            self._boot_later(machine)
        return None

    def _boot_later(self, machine: LocalMachine) -> None:
        pool = self._pools[machine.pool]

        def boot() -> None:
            self._host.start_worker(machine, pool)
            machine.booted = True

        if (boot_s := self.faults.boot_s(pool, random.Random())) is not None:
            self._timeline.after(boot_s, boot)

    def _list(self) -> dict[str, dict[str, str]]:
        self.polled.set()
        self._pools |= {pool.name: pool for pool in self._spec().pools}
        status = {True: ray_tags.STATUS_UP_TO_DATE, False: ray_tags.STATUS_UNINITIALIZED}
        return {
            machine.id: {**machine.tags, ray_tags.TAG_RAY_NODE_STATUS: status[machine.booted]}
            for machine in self._machines.running()
        }

    def _terminate(self, ids: list[str]) -> str | None:
        refused = []
        for machine in self._machines.running():
            if machine.id not in ids:
                continue
            if failures := self.faults.of(faults.FailedTermination, machine.pool):
                self._timeline.record(events.TERMINATION_FAILED, machine.pool, machine.name)
                if not all(failure.silently for failure in failures):
                    refused.append(machine.name)
            else:
                self._host.terminate(machine)
        return f"The cloud failed to terminate {', '.join(refused)}." if refused else None

    def _remark(self, text: str) -> None:
        """Ray repeats a complaint for as long as it holds. Keep one until something happens."""
        remarks = itertools.takewhile(
            lambda event: event.kind == events.AUTOSCALER_SAID, reversed(self._timeline.events)
        )
        if all(remark.detail != text for remark in remarks):
            self._timeline.record(events.AUTOSCALER_SAID, detail=text)

    def _error(self, summary: str, trace: str) -> None:
        self._timeline.record(events.AUTOSCALER_ERROR, detail=summary)
        if not any(re.search(pattern, trace) for pattern in self.expected_errors):
            self._timeline.report(AutoscalerError(f"{summary}\n\n{trace}"))
