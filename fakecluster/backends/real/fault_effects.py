"""What each fault does to real processes."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable

from ray.core.generated import autoscaler_pb2

from fakecluster.backends.real import nodes
from fakecluster.backends.real.autoscaler import MonitorProcess
from fakecluster.backends.real.cloud import LocalCloud
from fakecluster.backends.real.local_host import LocalHost
from fakecluster.backends.real.machines import LocalMachine, Machines
from fakecluster.backends.real.wall_clock import Timeline
from fakecluster.errors import NotOnRealRay
from fakecluster.injection.injector import Heal, Injector
from fakecluster.record import events
from fakecluster.spec import faults
from fakecluster.spec.pools import ClusterSpec

_OF_A_LAUNCH = (faults.Stockout, faults.Quota, faults.SlowLaunch, faults.LostLaunch)
_OF_A_NODE = (
    faults.NeverJoins,
    faults.FailedTermination,
    faults.Crash,
    faults.Preempt,
    faults.SilentNode,
)
_OF_THE_AUTOSCALER = (faults.AutoscalerRestart, faults.ConfigChange)
_WHY_NOT: dict[type[faults.Fault], str] = {
    faults.StaleReports: "the real GCS cannot be made to lag",
    faults.PreemptionRate: "a seed does not fix which nodes exist at a moment of real time",
    faults.BootJitter: "a seed does not fix the order of real launches",
    **dict.fromkeys(faults.OF_KUBERNETES, "there is no Kubernetes"),
    faults.MemoryPressure: "all real nodes share this machine's memory",
    faults.SlowNode: "training steps exist only in the simulator",
    faults.SlowLink: "training steps exist only in the simulator",
}


class RealInjector(Injector):
    """Applies faults to real processes. Timers have threads, so each change takes a lock."""

    def __init__(
        self,
        cloud: LocalCloud,
        autoscaler: MonitorProcess,
        machines: Machines,
        host: LocalHost,
        timeline: Timeline,
    ) -> None:
        super().__init__(autoscaler.spec, cloud.faults)
        self._autoscaler = autoscaler
        self._machines = machines
        self._host = host
        self._timeline = timeline
        self._lock = threading.RLock()

    def inject(self, fault: faults.Fault, after_s: float) -> Heal:
        with self._lock:
            heal = super().inject(fault, after_s)

        def heal_alone() -> None:
            with self._lock:
                heal()

        return heal_alone

    def after(self, delay_s: float, action: Callable[[], object]) -> threading.Timer:
        def act_alone() -> None:
            with self._lock:
                if not timer.finished.is_set():  # it was cancelled while it waited for the lock
                    action()

        timer = self._timeline.after(delay_s, act_alone)
        return timer

    def _now_s(self) -> float:
        return self._timeline.now

    def _is_running(self) -> bool:
        return not self._timeline.stopped.is_set()

    def _refuse_if_unable(self, fault: faults.Fault, spec: ClusterSpec) -> None:
        if not isinstance(fault, _OF_A_LAUNCH + _OF_A_NODE + _OF_THE_AUTOSCALER):
            reason = _WHY_NOT.get(type(fault), "it has no effect on real processes")
            raise NotOnRealRay(f"{type(fault).__name__} needs the simulated backend: {reason}.")
        if isinstance(fault, faults.AutoscalerRestart) and fault.at_call:
            raise NotOnRealRay("AutoscalerRestart(at_call=) needs the simulated backend.")
        nodes.check_spec(spec)

    def _announce(self, fault: faults.Fault, kind: str = events.FAULT_INJECTED) -> None:
        pool, node = getattr(fault, "pool", None) or "", ""
        if hasattr(fault, "node_id"):
            machine = self._worker(fault.node_id)
            pool, node = machine.pool, machine.name
        self._timeline.record(kind, pool, node, repr(fault))

    def _begin(self, fault: faults.Fault) -> None:
        match fault:
            case faults.Crash():
                self._host.crash(self._worker(fault.node_id), fault.keep_instance)
            case faults.Preempt():
                self._preempt(self._worker(fault.node_id), fault.notice_s)
            case faults.SilentNode():
                self._host.freeze(self._worker(fault.node_id))
            case faults.AutoscalerRestart() if self.spec.autoscaler:
                self._autoscaler.stop()
                self._timeline.after(fault.down_s, self._autoscaler.start_again)
            case faults.ConfigChange():
                self._autoscaler.edit(self.spec)

    def _end(self, fault: faults.Fault) -> None:
        if isinstance(fault, faults.ConfigChange):
            self._autoscaler.edit(self.spec)
        elif isinstance(fault, faults.SilentNode):
            machine = self._worker(fault.node_id)
            silent = (self._worker(each.node_id) for each in self._in_force.of(faults.SilentNode))
            if machine not in silent:
                self._host.thaw(machine)
        self._announce(fault, events.FAULT_HEALED)

    def _worker(self, id_or_name: str) -> LocalMachine:
        machine = self._machines.find(id_or_name)
        if machine.is_head:
            raise NotOnRealRay("The loss of a real head would end the test's own process.")
        return machine

    def _preempt(self, machine: LocalMachine, notice_s: float) -> None:
        deadline_ms = math.ceil((time.time() + notice_s) * 1000)
        if any(node.id == machine.id for node in self._host.observe()):
            reason = autoscaler_pb2.DrainNodeReason.DRAIN_NODE_REASON_PREEMPTION
            self._host.gcs.drain_node(machine.id, reason, "preempted", deadline_ms)
            self._machines.record(events.NODE_DRAINING, machine)
        # A raylet calls its end a preemption only if the deadline is strictly past.
        self._timeline.after(notice_s + 0.01, lambda: self._host.terminate(machine))
