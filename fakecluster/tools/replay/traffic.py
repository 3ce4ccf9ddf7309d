"""A workload's traffic, sent to stand-ins for a RayService's deployments."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from fakecluster.errors import Deadlock
from fakecluster.garbage import collector_paused
from fakecluster.rayside.traffic.requests import Request
from fakecluster.record.run import ServeRecord
from fakecluster.report.figures import format_duration
from fakecluster.sim.kernel.clock import to_ns
from fakecluster.sim.patching.undo import Patches
from fakecluster.spec.serving import Deployment
from fakecluster.spec.workload import Workload
from fakecluster.tools.replay.bottleneck import Bottleneck
from fakecluster.tools.replay.drawing import drawn_requests
from fakecluster.tools.replay.request_meter import RequestMeter

if TYPE_CHECKING:
    from fakecluster.backends.simulated import SimulatedCluster
    from fakecluster.rayside.traffic.controller import Controller
    from fakecluster.rayside.traffic.senders import Sender

_DRAIN_LOOK_S = 100
_BROADCAST_S = 0.5  # for the routers to hear of the replicas


class TrafficRun:
    """Its methods wait, so one strand calls them all."""

    def __init__(self, cluster: SimulatedCluster, workload: Workload, exact: bool) -> None:
        self._cluster, self._workload, self._exact = cluster, workload, exact
        self._kernel, self._world = cluster.kernel, cluster.world
        self._entries = {each.deployment: each for each in workload.traffic}
        self._length_s = max(each.arrivals.until_s for each in workload.traffic if each.arrivals)
        self.meters = {
            name: RequestMeter(cluster.world, each, self._length_s)
            for name, each in self._entries.items()
        }
        self._patches, self._while_serving = Patches(), contextlib.ExitStack()
        self._controller: Controller | None = None
        self._bottlenecks: dict[str, Bottleneck] = {}
        self._strand = cluster.kernel.current
        self._start_ns = self._unanswered = 0
        self._end_s = 0.0
        self._is_stopped = False
        self.notes: list[str] = []

    def bring_up(self) -> str | None:
        """Deploy the service, and then start the traffic. Returns why, if it never came up."""
        controller, senders = self._deploy()
        applications = len({each.application for each in self._workload.service.deployments})
        controller.on_round = lambda: self._kernel.wake(self._strand)

        def is_up() -> bool:
            return bool(controller.policy_error) or controller.is_up(applications)

        try:
            self._kernel.wait(is_up, "the service to come up")
        except Deadlock:
            return f"The service never came up.\n\n{self._cluster.describe()}"
        except RuntimeError as error:
            return f"The service never came up. {error}"
        controller.on_round = self._wake_if_failed
        if controller.policy_error:
            return self._policy_failure()
        self._kernel.sleep(_BROADCAST_S)
        up = format_duration(self._world.now)
        self.notes.append(f"The service was up after {up}. The workload's times count from then.")
        self._start(controller, senders)
        return None

    def finish(self) -> str | None:
        """Wait for the last request. Returns why some were never answered, if any were not."""
        left_s = max(0, self._end_s - self._world.now)
        try:
            self._kernel.wait(self._policy_failure, "traffic", left_s)
            self._kernel.settle()
            answered = -1
            while not self._is_over():
                before, answered = answered, sum(each.answered for each in self.meters.values())
                patience_s = _DRAIN_LOOK_S if answered != before else None
                self._kernel.wait(self._is_over, "requests", patience_s)
        except Deadlock:
            return f"Some requests were never answered.\n\n{self._cluster.describe()}"
        return self._policy_failure()

    def take_down(self) -> tuple[ServeRecord, ...]:
        from fakecluster.rayside.traffic import deployments

        self._is_stopped = True
        for each in self._bottlenecks.values():
            each.is_stopped = True
        limits = {name: each.limit() for name, each in self._bottlenecks.items()}
        records = tuple(meter.record(limits.get(name)) for name, meter in self.meters.items())
        with self._patches:
            self._while_serving.close()
            if self._controller is not None:
                self._controller.is_shut_down = True
                deployments.shut_down()
        return records

    def _deploy(self) -> tuple[Controller, Mapping[str, Sender]]:
        with collector_paused():
            import ray

            from fakecluster.rayside.quiet import connecting_quietly
            from fakecluster.rayside.traffic import counting, deployments, senders
            from fakecluster.rayside.traffic.controller import Controller
            from fakecluster.rayside.traffic.pacing import Pacer

        session, service, patches = self._cluster.session, self._workload.service, self._patches
        deployments.import_policies(self._workload, patches)
        patches.attribute(logging.getLogger("ray.serve"), "disabled", True)
        # With the level of Serve's own processes, a switch to one of them is far cheaper.
        patches.attribute(logging.getLogger("ray.serve"), "level", logging.CRITICAL)
        controller = self._controller = Controller(patches)
        skips_rounds = not any(service.own_policies())  # a user's policy may depend on anything
        why_sent = counting.why_not_counted(self._workload, self._world.spec.variable_names)
        if why_sent and not self._exact:
            self.notes.append(f"{why_sent}, so every request is sent, as with --exact.")
        pacer = (
            None if self._exact or why_sent else Pacer(session, controller, patches, skips_rounds)
        )
        with connecting_quietly():
            ray.init(self._cluster.address, log_to_driver=False)
        concurrency = {name: self._concurrency(name) for name in self._entries}
        arguments = {name: (x.startup_s, concurrency[name]) for name, x in self._entries.items()}
        handles = deployments.deploy(service, arguments, controller)
        if pacer is None:
            return controller, senders.real_senders(handles, self.meters, patches)
        self._while_serving.enter_context(pacer.skipping())
        return controller, counting.counting_senders(handles, self.meters, session, concurrency)

    def _deployment(self, name: str) -> Deployment:
        return next(each for each in self._workload.service.deployments if each.key == name)

    def _concurrency(self, name: str) -> int | None:
        return self._entries[name].concurrency or self._deployment(name).batch_size

    def _start(self, controller: Controller, senders: Mapping[str, Sender]) -> None:
        self._start_ns, self._end_s = self._kernel.clock.now_ns, self._world.now + self._length_s
        for name, meter in self.meters.items():
            meter.start_s = self._world.now
            scaling = functools.partial(controller.scaling_of, self._deployment(name))
            concurrency = self._concurrency(name)
            self._bottlenecks[name] = Bottleneck(self._world, name, meter, concurrency, scaling)
        for name, traffic in self._entries.items():
            for callee in dict.fromkeys(traffic.callees):
                self._bottlenecks[name].callees.append(self._bottlenecks[callee])
                self.meters[callee].is_called = True
            self._await_next(
                senders[name], drawn_requests(traffic, self._workload, self._world.seed)
            )

    def _await_next(self, sender: Sender, requests: Iterator[tuple[float, Request]]) -> None:
        if (following := next(requests, None)) is not None:
            arrive = functools.partial(self._arrive, sender, requests, following[1])
            self._kernel.clock.at_ns(self._start_ns + to_ns(following[0]), arrive)

    def _arrive(
        self, sender: Sender, requests: Iterator[tuple[float, Request]], request: Request
    ) -> None:
        if not self._is_stopped:
            self._unanswered += 1
            sender.send(request, self._note_answer)
            self._await_next(sender, requests)

    def _note_answer(self, _succeeded: bool) -> None:
        self._unanswered -= 1
        if not self._unanswered and self._world.now >= self._end_s:
            self._kernel.wake(self._strand)

    def _wake_if_failed(self) -> None:
        if self._policy_failure():
            self._kernel.wake(self._strand)

    def _is_over(self) -> bool:
        return not self._unanswered or bool(self._policy_failure())

    def _policy_failure(self) -> str | None:
        error = self._controller and self._controller.policy_error
        return f"The autoscaling policy failed. {error}" if error else None
