"""Starts and ends one cluster's nodes on this machine, as far as its memory allows."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import psutil
import ray

from fakecluster.backends.real import nodes
from fakecluster.backends.real.machines import GCS_TIMEOUT_S, LocalMachine, Machines
from fakecluster.backends.real.spawner import Spawner
from fakecluster.backends.real.wall_clock import Stopped, Timeline
from fakecluster.errors import NotOnRealRay
from fakecluster.record import events
from fakecluster.record.status import NodeInfo
from fakecluster.spec.pools import Pool

# A cluster starts only with room for a few workers, so that those which run can grow and finish.
_ROOM_FOR_CLUSTER_BYTES = 1536 * 2**20
_ROOM_FOR_WORKER_BYTES = 512 * 2**20
_MEMORY_PATIENCE_S = 120
_GRACE_S = 3
_NEWS_DELAY_S = 0.5  # for the GCS to tell every driver and worker of a death


class LocalHost:
    def __init__(
        self, spawner: Spawner, machines: Machines, timeline: Timeline, folder: Path
    ) -> None:
        self._spawner = spawner
        self._machines = machines
        self._timeline = timeline
        self._folder = folder
        self._boot_slots = threading.Semaphore(max(2, os.cpu_count() or 1))
        self.env: Mapping[str, str] = {}  # for every node
        self.variables_on: Callable[[str, bool], Mapping[str, str]] = lambda pool, is_head: {}
        self.head_node: Any = None

    @property
    def head(self) -> LocalMachine:
        return self._machines.all()[0]

    @property
    def gcs(self) -> Any:
        return self.head_node.get_gcs_client()

    def observe(self) -> list[NodeInfo]:
        # A request to a dead GCS would be retried until Ray ends this process.
        if self.head_node is None or nodes.daemon_pid(self.head_node, "gcs_server") is None:
            return []
        return self._machines.observe(self.gcs)

    def start_head(
        self,
        machine: LocalMachine,
        pool: Pool,
        settings: Mapping[str, Any],
        before_raylet: Callable[[nodes.PoolNode], None],
    ) -> None:
        self._wait_for_memory(_ROOM_FOR_CLUSTER_BYTES, "another cluster")
        self.head_node = self._start(
            machine, pool, settings, head_node=None, before_raylet=before_raylet
        )

    def start_worker(self, machine: LocalMachine, pool: Pool) -> None:
        self._timeline.wait_until(lambda: self.head_node, "the head to start")
        with self._boot_slots:
            self._wait_for_memory(_ROOM_FOR_WORKER_BYTES, f"node {machine.name}")
            try:
                if machine.may_run_ray and not self._timeline.stopped.is_set():
                    self._start(machine, pool, {}, head_node=self.head_node)
            finally:
                if not machine.may_run_ray:  # it was struck while it booted
                    self._spawner.kill(machine.daemons)

    def terminate(self, machine: LocalMachine) -> None:
        """Take the machine away, and let its raylet tell the GCS, as a cloud's shutdown does."""
        machine.gone = True

        def shut_down() -> None:
            for session in list(machine.daemons.started):
                session.ask_to_exit()
                deadline = time.monotonic() + _GRACE_S
                while session.leader_runs and time.monotonic() < deadline:
                    if self._timeline.stopped.wait(0.02):
                        return
            self.observe()
            self.power_off(machine)

        self._timeline.after(0, shut_down)

    def power_off(self, machine: LocalMachine) -> None:
        machine.gone = True
        self._spawner.kill(machine.daemons)
        self._machines.record(events.NODE_TERMINATED, machine)

    def crash(self, machine: LocalMachine, keep_instance: bool) -> None:
        """Go silent, as a machine that loses power does, until the GCS has noticed.

        Killed workers would reset their connections, and callers would race the health check to
        spend their retries.
        """
        machine.ray_was_killed = True
        if not keep_instance:
            machine.gone = True
            self._machines.record(events.NODE_TERMINATED, machine)
        self._spawner.silence(machine.daemons)

        def finish() -> None:
            self._timeline.wait_until(
                lambda: all(node.id != machine.id for node in self.observe()),
                f"the GCS to notice the loss of {machine.name}",
            )
            self._timeline.stopped.wait(_NEWS_DELAY_S)
            self._spawner.kill(machine.daemons)

        self._timeline.after(0, finish)

    def freeze(self, machine: LocalMachine) -> None:
        for session in list(machine.daemons.started):
            session.send_to_all(signal.SIGSTOP)

    def thaw(self, machine: LocalMachine) -> None:
        """Let the node go on. If the GCS has given it up, end it, as its raylet would."""
        self.observe()
        if events.NODE_DEAD in machine.reached:
            self._spawner.kill(machine.daemons)
        for session in list(machine.daemons.started):
            session.send_to_all(signal.SIGCONT)

    def _start(
        self,
        machine: LocalMachine,
        pool: Pool,
        settings: Mapping[str, Any],
        **options: Any,
    ) -> nodes.PoolNode:
        def registered(node: nodes.PoolNode) -> bool:
            if not machine.may_run_ray:
                raise Stopped
            known = node.get_gcs_client().get_all_node_info(timeout=GCS_TIMEOUT_S)
            if ray.NodeID.from_hex(machine.id) in known:
                return True
            if nodes.daemon_pid(node, "raylet") is None and machine.may_run_ray:
                nodes.require_daemon(node, "raylet")
            return False

        def wait_for_raylet(node: nodes.PoolNode) -> None:
            # Ray's own wait spins, and cannot be called off.
            self._timeline.wait_until(lambda: registered(node), f"{machine.name} to join")

        machine.daemons.env = {
            "CUDA_VISIBLE_DEVICES": None,  # a pool's GPUs are only numbers
            "RAY_prestart_worker_first_driver": "0",  # or 64 CPUs cost 64 processes at once
            "RAY_enable_worker_prestart": "0",
            **self.variables_on(machine.pool, machine.is_head),
            **self.env,
            "RAY_CLOUD_INSTANCE_ID": machine.id,
            "RAY_NODE_TYPE_NAME": machine.pool,
        }
        params = nodes.node_params(machine.id, pool, self._folder, machine.daemons.env)
        params |= settings
        with self._spawner.collecting(machine.daemons):
            return nodes.PoolNode(params, after_raylet=wait_for_raylet, **options)

    def _wait_for_memory(self, needed_bytes: int, what: str) -> None:
        try:
            self._timeline.wait_until(
                lambda: psutil.virtual_memory().available >= needed_bytes, "", _MEMORY_PATIENCE_S
            )
        except TimeoutError:
            raise NotOnRealRay(
                f"There is no memory for {what}: it needs {needed_bytes // 2**20} MiB free.\n"
                "  Run fewer tests at once or fewer nodes, or use the simulated backend."
            ) from None
