"""A workload's traffic, sent to stand-ins for a RayService's deployments."""

from __future__ import annotations

import array
import dataclasses
import logging
from typing import TYPE_CHECKING, Any

from fakecluster.analysis.summary import percentile
from fakecluster.errors import Deadlock, InputError, Problem, unknown_name
from fakecluster.formats.values import printable
from fakecluster.rayside import versions
from fakecluster.record.run import ServeRecord
from fakecluster.report.figures import format_duration
from fakecluster.sim.kernel.clock import to_ns
from fakecluster.sim.patching.undo import Patches
from fakecluster.spec.serving import Service, Traffic
from fakecluster.spec.workload import Workload

if TYPE_CHECKING:
    from fakecluster.backends.simulated import SimulatedCluster

_SLOW_CONTROLLER_S = 1.0
_POINTS = 600  # of the latency's series
_DRAIN_LOOK_S = 100
_APPROXIMATE = (
    "Approximate: requests are counted and not sent, and Serve's controller looks once a second. "
    "--exact sends each one, and is far slower."
)


def with_service(workload: Workload, service: Service, file: str) -> Workload:
    """The workload with its service. Raises an InputError if traffic has no deployment there."""
    if not workload.traffic:
        return workload
    if service.problems:
        raise InputError(*service.problems)
    if not service.deployments:
        cause = "traffic needs a RayService that lists deployments in its serveConfigV2."
        raise InputError(Problem(file, cause, "List each, with its resources and autoscaling."))
    keys = [deployment.key for deployment in service.deployments]
    for traffic in workload.traffic:
        if traffic.deployment not in keys:
            cause = printable(str(unknown_name("deployment", traffic.deployment, keys)), 1000)
            raise InputError(dataclasses.replace(traffic.place, cause=cause))
    if not versions.has_serve():
        remedy = 'Run: pip install "ray[serve]"'
        raise InputError(Problem(workload.name, "traffic runs on Ray Serve.", remedy))
    return dataclasses.replace(workload, service=service)


class TrafficRun:
    def __init__(self, cluster: SimulatedCluster, workload: Workload, exact: bool) -> None:
        self._cluster, self._workload, self._exact = cluster, workload, exact
        self._patches = Patches()
        self._streams: list[_Requests] = []
        self.notes = [] if exact else [_APPROXIMATE]

    def bring_up(self) -> str | None:
        """Deploy the service, and then start the traffic. Returns why, if it never came up."""
        import ray

        from fakecluster.rayside.quiet import connecting_quietly
        from fakecluster.rayside.traffic import deployments, senders

        cluster, kernel, workload = self._cluster, self._cluster.kernel, self._workload
        self._patches.attribute(logging.getLogger("ray.serve"), "disabled", True)
        if not self._exact:
            deployments.SLOW_CONTROLLER.apply(self._patches, interval_s=_SLOW_CONTROLLER_S)
        with connecting_quietly():
            ray.init(cluster.address, log_to_driver=False)
        startups_s = {traffic.deployment: traffic.startup_s for traffic in workload.traffic}
        handles = deployments.deploy(workload.service, startups_s)
        kind = senders.RealSender if self._exact else senders.CountingSender
        self._streams = [
            _Requests(cluster, t, kind, handles[t.deployment]) for t in workload.traffic
        ]

        def is_up() -> bool:
            if deployments.is_up():
                return True
            # A sleep between the looks would count as the program's progress, and so never end.
            kernel.clock.after(2, lambda: kernel.wake(kernel.main), background=True)
            return False

        try:
            kernel.wait(is_up, "the service to come up")
        except Deadlock:
            return f"The service never came up.\n\n{cluster.describe()}"
        except RuntimeError as error:
            return f"The service never came up. {error}"
        up = format_duration(cluster.world.now)
        self.notes.append(f"The service was up after {up}. The workload's times count from then.")
        for stream in self._streams:
            stream.start()
        return None

    def finish(self) -> str | None:
        """Wait for the last request. Returns why some were never answered, if any were not."""
        kernel = self._cluster.kernel
        try:
            for stream in self._streams:
                kernel.wait(
                    lambda: False, "traffic", max(0, stream.end_s - self._cluster.world.now)
                )
                answered = -1
                while not stream.is_over():
                    is_moving, answered = answered != stream.answered, stream.answered
                    kernel.wait(stream.is_over, "requests", _DRAIN_LOOK_S if is_moving else None)
        except Deadlock:
            return f"Some requests were never answered.\n\n{self._cluster.describe()}"
        return None

    def take_down(self) -> tuple[ServeRecord, ...]:
        from fakecluster.rayside.traffic import deployments

        records = tuple(stream.record() for stream in self._streams)
        with self._patches:
            deployments.shut_down()
        return records


class _Requests:
    """The requests to one deployment."""

    def __init__(self, cluster: SimulatedCluster, traffic: Traffic, kind: Any, handle: Any) -> None:
        self._world, self._kernel, self._traffic = cluster.world, cluster.kernel, traffic
        self._sender = kind(cluster.world, handle, traffic.latency_s, self._note_answer)
        self._arrivals_s = traffic.arrivals_s()
        self._latencies_s = array.array("d")
        self._longest_s: dict[int, float] = {}
        self._point_s = max(1, traffic.until_s / _POINTS)
        self._start_s: float | None = None
        self._start_ns = self._sent = self.answered = 0
        self.end_s = self._finish_s = 0.0

    def start(self) -> None:
        self._start_s, self._start_ns = self._world.now, self._kernel.clock.now_ns
        self.end_s = self._start_s + self._traffic.until_s
        self._await_next()

    def is_over(self) -> bool:
        return self.answered == self._sent

    def _await_next(self) -> None:
        if (at_s := next(self._arrivals_s, None)) is not None:
            self._kernel.clock.at_ns(self._start_ns + to_ns(at_s), self._arrive)

    def _arrive(self) -> None:
        self._sent += 1
        self._sender.send()
        self._await_next()

    def _note_answer(self, arrived_s: float, succeeded: bool) -> None:
        self.answered += 1
        self._finish_s = now_s = self._world.now
        if succeeded:
            self._latencies_s.append(now_s - arrived_s)
            point = int(arrived_s / self._point_s)
            self._longest_s[point] = max(self._longest_s.get(point, 0), now_s - arrived_s)
        if now_s >= self.end_s and self.is_over():
            self._kernel.wake(self._kernel.main)

    def record(self) -> ServeRecord:
        ordered, start_s = sorted(self._latencies_s), self._start_s
        steps = (*self._traffic.steps, (self._traffic.until_s, 0)) if start_s is not None else ()
        percents = {"p50": 50, "p95": 95, "max": 100}
        longest = sorted(self._longest_s.items())
        return ServeRecord(
            deployment=self._traffic.deployment,
            requests=self._sent,
            failed=self._sent - len(ordered),
            latency_s={name: round(percentile(ordered, p), 6) for name, p in percents.items()},
            finish_s=self._finish_s,
            rps=((0, 0), *(((start_s or 0) + at_s, rps) for at_s, rps in steps)),
            replicas=(*self._sender.replicas, (self._world.now, 0)),
            longest_latency_s=tuple((n * self._point_s, round(s, 6)) for n, s in longest),
        )
