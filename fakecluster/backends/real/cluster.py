"""A running cluster of real Ray processes."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.autoscaler import tags as ray_tags
from ray.experimental import internal_kv

from fakecluster import loopback
from fakecluster.backends.real import nodes
from fakecluster.backends.real.autoscaler import MonitorProcess
from fakecluster.backends.real.cloud import LocalCloud, new_node_id
from fakecluster.backends.real.fault_effects import RealInjector
from fakecluster.backends.real.local_host import LocalHost
from fakecluster.backends.real.machines import LocalMachine, Machines
from fakecluster.backends.real.spawner import Spawner
from fakecluster.backends.real.state_api import StateApi
from fakecluster.backends.real.wall_clock import Timeline
from fakecluster.errors import FakeClusterError, NotOnRealRay
from fakecluster.rayside.autoscaler.status import forget_autoscaler_version, read_status
from fakecluster.record.events import Event
from fakecluster.record.explanation import Explanation
from fakecluster.record.kubernetes import KubernetesView
from fakecluster.record.status import NodeInfo, Status
from fakecluster.spec.faults import Fault
from fakecluster.spec.pools import ClusterSpec

_WATCH_INTERVAL_S = 0.25
_MIN_WORKERS_WAIT_S = 15


@dataclass(frozen=True)
class Site:
    """What the backend gives each of its clusters."""

    folder: Path
    spawner: Spawner
    metrics_port: int
    report: Callable[[Exception], None]
    on_stop: Callable[[RealCluster], None]


class RealCluster:
    """Real Ray's processes: `start` runs a spec, and `adopt` takes on a head that Ray started."""

    seed = 0  # nothing on real Ray is seeded

    def __init__(self, spec: ClusterSpec, site: Site) -> None:
        self._site = site
        self._timeline = Timeline(site.report)
        self.machines = Machines(self._timeline)
        self.host = LocalHost(site.spawner, self.machines, self._timeline, site.folder)
        self._cloud = LocalCloud(lambda: self.spec, self.machines, self.host, self._timeline)
        self._autoscaler = MonitorProcess(spec, site.folder, site.spawner, self.host)
        self._injector = RealInjector(
            self._cloud, self._autoscaler, self.machines, self.host, self._timeline
        )
        self._servers = contextlib.ExitStack()
        self._stopping = threading.Lock()

    def start(self, env: Mapping[str, str]) -> None:
        spec = self.spec
        nodes.check_spec(spec)
        head = self.machines.add(
            LocalMachine(new_node_id(), spec.head.name, is_head=True, booted=True)
        )
        head.tags = {
            ray_tags.TAG_RAY_NODE_KIND: ray_tags.NODE_KIND_HEAD,
            ray_tags.TAG_RAY_USER_NODE_TYPE: spec.head.name,
        }
        settings: dict[str, Any] = {"_system_config": dict(spec.system_config)}
        if spec.autoscaler:
            server = loopback.Server(self._cloud.answer).in_a_thread()
            self._servers.callback(server.close)
            settings["autoscaling_config"] = self._autoscaler.configure(server.address)
        self.host.env = {**_environment(spec), **env}
        self.host.variables_on = spec.variables_on
        self.host.start_head(head, spec.head, settings, self._let_v2_go_first)
        self._begin()
        if not spec.autoscaler:
            self._start_fixed_workers()

    def adopt(self, head_node: Any, head: LocalMachine) -> None:
        self.machines.add(head)
        self.host.head_node = head_node
        self._begin()

    def wait_for_min_workers(self) -> None:
        wanted = min(self.spec.worker_limit, sum(pool.min_workers for pool in self.spec.pools))
        with contextlib.suppress(TimeoutError):  # whether they come may be what is being tested
            self._timeline.wait_until(lambda: len(self.nodes()) > wanted, "", _MIN_WORKERS_WAIT_S)

    @property
    def spec(self) -> ClusterSpec:
        return self._autoscaler.spec

    @property
    def address(self) -> str:
        return str(self.host.head_node.gcs_address)

    @property
    def now(self) -> float:
        return self._timeline.now

    @property
    def metrics_url(self) -> str:
        return f"http://{loopback.HOST}:{self._site.metrics_port}/metrics"

    def advance(self, seconds: float) -> None:
        time.sleep(seconds)

    def nodes(self) -> list[NodeInfo]:
        return self.host.observe()

    def head(self) -> NodeInfo:
        return self.nodes()[0]

    def status(self, verbose: bool) -> Status:
        self._require_running()
        status = read_status(self.address, verbose)
        if self.spec.autoscaler:
            return status
        # Ray's read-only monitor makes a pool of each node.
        by_pool = Counter(node.pool for node in self.nodes())
        return replace(status, active_nodes=dict(by_pool), idle_nodes={})

    def metrics_text(self) -> str:
        self._require_running()
        self._timeline.wait_until(self._scrape, "the autoscaler to serve metrics", timeout_s=30)
        return self._scrape()

    def events(self) -> Sequence[Event]:
        self.host.observe()
        return tuple(self._timeline.events)

    def kubernetes(self) -> KubernetesView:
        raise NotOnRealRay("kubernetes() needs the simulated backend: there is no Kubernetes.")

    def explain(self) -> Explanation:
        raise NotOnRealRay(
            "explain() needs the simulated backend: real Ray does not report which work holds a "
            "node, or what its autoscaler has queued. Use status()."
        )

    def check_liveness(self, within_s: float) -> None:
        raise NotOnRealRay("check_liveness() needs explain(), and so the simulated backend.")

    def inject(self, fault: Fault, after_s: float) -> Callable[[], None]:
        self._require_running()
        return self._injector.inject(fault, after_s)

    def expect_autoscaler_error(self, pattern: str) -> None:
        self._cloud.expected_errors.append(pattern)

    def stop(self) -> None:
        if not self._stopping.acquire(blocking=False):
            return
        with contextlib.ExitStack() as steps:  # last first, and each even if another fails
            steps.callback(self._site.on_stop, self)
            steps.callback(_forget_cached_cluster)
            steps.callback(self._kill_everything)
            steps.callback(self._servers.close)
            steps.callback(self._timeline.stop)
            steps.callback(self._disconnect_driver)

    def _begin(self) -> None:
        self._timeline.start_clock()
        _forget_cached_cluster()
        if not self.host.head.daemons.serves_jobs:
            state_api = StateApi(self.host.gcs, self._timeline, self._start_state_server)
            self._servers.callback(state_api.close)
        self.host.observe()
        self._timeline.after(0, self._watch)

    def _let_v2_go_first(self, head_node: Any) -> None:
        """v2 exports autoscaler_pending_resources only once it has seen a pending node."""

        def polled() -> bool:
            nodes.require_daemon(head_node, "monitor")
            return self._cloud.polled.is_set()

        if self.spec.autoscaler == "v2":
            self._timeline.wait_until(polled, "the autoscaler to start")

    def _start_fixed_workers(self) -> None:
        for pool in self.spec.pools:
            for _ in range(pool.fixed_workers):
                machine = self.machines.add(LocalMachine(new_node_id(), pool.name))
                self.host.start_worker(machine, pool)
                self.host.observe()

    def _start_state_server(self) -> None:
        with self._site.spawner.collecting(self.host.head.daemons):
            nodes.start_state_server(self.host.head_node)

    def _watch(self) -> None:
        while not self._timeline.stopped.wait(_WATCH_INTERVAL_S):
            with contextlib.suppress(ray.exceptions.RpcError):  # a test may stop the GCS
                self.host.observe()
            self._autoscaler.require_alive()

    def _scrape(self) -> str:
        try:
            address = f"{loopback.HOST}:{self._site.metrics_port}"
            return loopback.fetch(address, "/metrics").body.decode()
        except ConnectionError:
            return ""

    def _require_running(self) -> None:
        if self._timeline.stopped.is_set():
            raise FakeClusterError("The cluster has stopped.")

    def _disconnect_driver(self) -> None:
        """A driver that loses its raylet ends the whole process."""
        driver = ray._private.worker.global_worker
        if self.host.head_node and driver.connected and driver.node.gcs_address == self.address:
            ray.shutdown()

    def _kill_everything(self) -> None:
        self._site.spawner.kill(*(machine.daemons for machine in self.machines.all()))


def _environment(spec: ClusterSpec) -> Mapping[str, str]:
    return {
        "RAY_enable_autoscaler_v2": str(int(spec.autoscaler == "v2")),
        "AUTOSCALER_UPDATE_INTERVAL_S": str(math.ceil(spec.update_interval_s)),  # whole seconds
        **{name: str(value) for name, value in spec.autoscaler_env.items()},
    }


def _forget_cached_cluster() -> None:
    forget_autoscaler_version()
    if not ray.is_initialized():
        internal_kv._internal_kv_reset()
