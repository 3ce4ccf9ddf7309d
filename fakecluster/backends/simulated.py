"""The simulated backend: Ray's autoscaler and Python on simulated nodes and a virtual clock."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from fakecluster.analysis.explain import explain
from fakecluster.backends.active import on_simulated_start
from fakecluster.backends.invariants import Invariants, check_liveness
from fakecluster.backends.metrics_port import metrics_port
from fakecluster.backends.swallowed import SwallowedErrors
from fakecluster.errors import NotSimulated
from fakecluster.rayside.autoscaler.inspection import autoscaler_state
from fakecluster.rayside.autoscaler.monitored_session import MonitoredSession
from fakecluster.rayside.autoscaler.status import read_status
from fakecluster.rayside.host import Host
from fakecluster.rayside.opening import open_simulation
from fakecluster.record.events import Event, last_events
from fakecluster.record.explanation import Explanation
from fakecluster.record.kubernetes import KubernetesView
from fakecluster.record.snapshot import Snapshot
from fakecluster.record.status import NodeInfo, Status
from fakecluster.sim.kernel.real_waits import DEFAULT_PATIENCE_S
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.world.snapshots import take_snapshot
from fakecluster.spec.faults import ConfigChange, Fault
from fakecluster.spec.pools import ClusterSpec


class SimulatedCluster:
    """A RunningCluster. Reading it costs no virtual time, but first lets due work happen."""

    def __init__(self, host: Host, session: MonitoredSession, invariants: bool | str) -> None:
        self._host = host
        self.session = session
        self.world = session.world
        self.kernel = host.kernel
        self.address = session.address
        self.seed = session.world.seed
        self.metrics_url = f"http://127.0.0.1:{metrics_port()}/metrics"
        is_strict = invariants == "strict"
        self._invariants = Invariants(session, host.on_error, is_strict) if invariants else None

    @property
    def spec(self) -> ClusterSpec:
        return self.world.spec

    @property
    def now(self) -> float:
        self.kernel.poll()
        return self.world.now

    def advance(self, seconds: float) -> None:
        __tracebackhide__ = True
        self.session.check_running()
        self.kernel.sleep(seconds)
        self.kernel.settle()

    def nodes(self) -> list[NodeInfo]:
        self._settle()
        nodes = sorted(self.world.nodes.values(), key=lambda node: not node.is_head)
        return [node.info() for node in nodes]

    def head(self) -> NodeInfo:
        self._settle()
        return self.world.head.info()

    def status(self, verbose: bool) -> Status:
        self._settle()
        self.session.check_running()
        with self.kernel.visit():
            if self.world.head_loss.is_down:
                self.session.check_reachable()  # raises, since a visit cannot wait
            status = read_status(self.address, verbose)
        if self.spec.autoscaler is None:  # Ray's read-only monitor makes a pool of each node
            by_pool = Counter(node.pool for node in self.world.nodes.values())
            return dataclasses.replace(status, active_nodes=dict(by_pool), idle_nodes={})
        return status

    def metrics_text(self) -> str:
        self._settle()
        self.session.check_running()
        self.session.refresh_status()
        return self._host.metrics().decode()

    def events(self) -> Sequence[Event]:
        self._settle()
        return self.world.events

    def kubernetes(self) -> KubernetesView:
        self._settle()
        if self.world.operator is None:
            raise ValueError("kubernetes() needs a KubeRay cluster with autoscaling on.")
        return self.world.operator.api.view()

    def inject(self, fault: Fault, after_s: float) -> Callable[[], None]:
        self.session.check_running()
        is_of_cloud = hasattr(fault, "pool") or getattr(fault, "at_call", None)
        if self.session.own_config and (is_of_cloud or isinstance(fault, ConfigChange)):
            raise NotSimulated(f"{fault!r} acts on the simulated cloud, not on your own provider.")
        self._settle()
        return self.session.injector.inject(fault, after_s)

    def expect_autoscaler_error(self, pattern: str) -> None:
        self.session.expected_errors.append(pattern)

    def snapshot(self) -> Snapshot:
        self._settle()
        return take_snapshot(self.world, autoscaler_state(self.session))

    def explain(self) -> Explanation:
        return explain(self.snapshot())

    def check_liveness(self, within_s: float) -> None:
        __tracebackhide__ = True
        check_liveness(self, within_s)

    def check_invariants(self) -> None:
        """Bring the checks up to date. A violation goes to the backend's errors."""
        if self._invariants is not None:
            self._invariants.catch_up()

    def describe(self) -> str:
        """What a deadlock error adds about the cluster."""
        now = take_snapshot(self.world, autoscaler_state(self.session))  # nothing more may happen
        return f"{explain(now)}\n\n{last_events(self.world.events)}"

    def stop(self) -> None:
        self.check_invariants()
        self._host.stop(self.session)

    def _settle(self) -> None:
        if self.kernel.on_strand() and not self.world.stopped:
            self.kernel.poll()
            self.kernel.settle()


class SimulatedBackend:
    """Starts simulated clusters. `exact` runs even the ticks that can change nothing."""

    name = "simulated"

    def __init__(
        self,
        exact: bool = False,
        real_block_timeout_s: float = DEFAULT_PATIENCE_S,
        invariants: bool | str = True,
        delays: Mapping[str, float] | None = None,
        share_modules: bool | None = None,
    ) -> None:
        self.share_modules = bool(share_modules)
        self.delays = delays or {}
        self.exact = exact
        self.invariants = invariants
        self._real_block_timeout_s = real_block_timeout_s
        self._patches = Patches()
        self._errors = SwallowedErrors()
        self._host: Host | None = None
        self._cluster: SimulatedCluster | None = None
        self.seed = 0

    def open(self) -> None:
        patches = self._patches
        try:
            with patches.gathering_missing():
                self._errors.watch_refusals(patches)
                host = open_simulation(patches, metrics_port(), self._errors.add, self)
            host.kernel.real_waits.patience_s = self._real_block_timeout_s
            host.kernel.deadlocks.describe_world = self._describe
            host.on_start = lambda session: self._on_start(host, session)
        except BaseException:
            patches.close()
            raise
        self._host = host

    def close(self) -> None:
        try:
            self._patches.close()
        finally:
            self._host = self._cluster = None

    def start(self, spec: ClusterSpec, seed: int) -> SimulatedCluster:
        assert self._host is not None, "the backend is not open"
        self._host.start(spec, seed)
        assert self._cluster is not None
        return self._cluster

    def current(self) -> SimulatedCluster | None:
        return None if self._cluster is None or self._cluster.world.stopped else self._cluster

    def take_errors(self) -> list[Exception]:
        if self._cluster is not None:
            self._cluster.check_invariants()
        return self._errors.take()

    def begin_test(self) -> None:
        if self._host is not None:
            self._host.kernel.begin_run(follows_real_time=self.current() is None)

    def take_real_wait(self) -> str:
        return self._host.kernel.real_waits.take_first() if self._host else ""

    def _describe(self) -> str:
        return self._cluster.describe() if self._cluster else ""

    def _on_start(self, host: Host, session: MonitoredSession) -> None:
        host.kernel.begin_run(follows_real_time=False)
        self._cluster = SimulatedCluster(host, session, self.invariants)
        for observer in on_simulated_start:
            observer(session.world)
