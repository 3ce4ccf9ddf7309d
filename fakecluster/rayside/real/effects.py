"""What each fault does to real processes."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable

from ray.core.generated import autoscaler_pb2

from fakecluster.errors import NotOnRealRay
from fakecluster.rayside.real import nodes
from fakecluster.rayside.real.autoscaler import Autoscaler
from fakecluster.rayside.real.cloud import Cloud
from fakecluster.rayside.real.host import Host
from fakecluster.rayside.real.machines import Machine, Machines
from fakecluster.rayside.real.timeline import Timeline
from fakecluster.record import events
from fakecluster.spec import faults

Heal = Callable[[], None]

_OF_THE_CLOUD = (
    faults.Stockout,
    faults.Quota,
    faults.SlowLaunch,
    faults.LostLaunch,
    faults.NeverJoins,
    faults.FailedTermination,
)
_OF_A_NODE = (faults.Crash, faults.Preempt)
_OF_THE_AUTOSCALER = (faults.AutoscalerRestart, faults.ConfigChange)
_WHY_NOT: dict[type[faults.Fault], str] = {
    faults.StaleReports: "the real GCS cannot be made to lag",
    faults.PreemptionRate: "a seed does not fix which nodes exist at a moment of real time",
    faults.BootJitter: "a seed does not fix the order of real launches",
    faults.SetReplicas: "there is no Kubernetes",
    faults.SlowNode: "training steps exist only in the simulator",
    faults.SlowLink: "training steps exist only in the simulator",
}


class Effects:
    def __init__(
        self,
        cloud: Cloud,
        autoscaler: Autoscaler,
        machines: Machines,
        host: Host,
        timeline: Timeline,
    ) -> None:
        self._cloud = cloud
        self._autoscaler = autoscaler
        self._machines = machines
        self._host = host
        self._timeline = timeline
        self._lock = threading.RLock()
        self._unedited = autoscaler.spec
        self._edits: list[faults.ConfigChange] = []

    def inject(self, fault: faults.Fault, after_s: float) -> Heal:
        self._check(fault)
        undo: list[Heal] = []
        called_off = threading.Event()

        def begin() -> None:
            with self._lock:
                if not called_off.is_set():
                    self._record(events.FAULT_INJECTED, fault)
                    undo.extend(filter(None, [self._apply(fault)]))

        def heal() -> None:
            with self._lock:
                called_off.set()
                if undo and not self._timeline.stopped.is_set():
                    undo.pop()()
                    self._record(events.FAULT_HEALED, fault)

        if after_s:
            self._timeline.after(after_s, begin)
        else:
            begin()
        return heal

    def _check(self, fault: faults.Fault) -> None:
        """Refuse now what would otherwise fail when it is due."""
        spec = self._autoscaler.spec
        name = type(fault).__name__
        if not isinstance(fault, _OF_THE_CLOUD + _OF_A_NODE + _OF_THE_AUTOSCALER):
            reason = _WHY_NOT.get(type(fault), "it has no effect on real processes")
            raise NotOnRealRay(f"{name} needs the simulated backend: {reason}.")
        if isinstance(fault, _OF_THE_CLOUD) and fault.pool is not None:
            spec.pool(fault.pool)
        if isinstance(fault, _OF_THE_AUTOSCALER) and not spec.autoscaler:
            raise ValueError(f"{name} needs a cluster with an autoscaler.")
        if isinstance(fault, faults.ConfigChange):
            nodes.check_spec(fault.applied_to(spec))

    def _record(self, kind: str, fault: faults.Fault) -> None:
        pool, node = getattr(fault, "pool", None) or "", ""
        if isinstance(fault, _OF_A_NODE):
            machine = self._worker(fault.node_id)
            pool, node = machine.pool, machine.name
        self._timeline.record(kind, pool, node, repr(fault))

    def _apply(self, fault: faults.Fault) -> Heal | None:
        match fault:
            case faults.Crash():
                self._host.crash(self._worker(fault.node_id), fault.keep_instance)
            case faults.Preempt():
                self._preempt(self._worker(fault.node_id), fault.notice_s)
            case faults.AutoscalerRestart():
                self._autoscaler.stop()
                self._timeline.after(fault.down_s, self._autoscaler.start_again)
            case faults.ConfigChange():
                self._edit([*self._edits, fault])
                return lambda: self._edit([edit for edit in self._edits if edit is not fault])
            case _:
                self._cloud.faults.append(fault)
                return lambda: self._cloud.faults.remove(fault)
        return None  # what happens once cannot be taken back

    def _worker(self, id_or_name: str) -> Machine:
        machine = self._machines.find(id_or_name)
        if machine.is_head:
            raise NotOnRealRay("The loss of a real head would end the test's own process.")
        return machine

    def _preempt(self, machine: Machine, notice_s: float) -> None:
        deadline_ms = math.ceil((time.time() + notice_s) * 1000)
        if any(node.id == machine.id for node in self._host.observe()):
            reason = autoscaler_pb2.DrainNodeReason.DRAIN_NODE_REASON_PREEMPTION
            self._host.gcs.drain_node(machine.id, reason, "preempted", deadline_ms)
            self._machines.record(events.NODE_DRAINING, machine)
        # A raylet calls its end a preemption only if the deadline is strictly past.
        self._timeline.after(notice_s + 0.01, lambda: self._host.terminate(machine))

    def _edit(self, edits: list[faults.ConfigChange]) -> None:
        spec = self._unedited
        for edit in edits:
            spec = edit.applied_to(spec)
        self._autoscaler.edit(spec)
        self._edits = edits
