"""Carries a router's own reports of its load to the controller, on timers and with no thread."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from fakecluster.rayside.traffic.controller import Controller
from fakecluster.sim.kernel.clock import Clock, Timer
from fakecluster.sim.patching.table import PatchTable

PATCHES = PatchTable()


class _TimedPusher:
    """Stands in for Serve's MetricsPusher, which repeats its tasks on an event loop."""

    def __init__(self, clock: Clock, controller: Controller) -> None:
        self._clock, self._controller = clock, controller
        self._tasks: dict[str, tuple[Callable[[], object], float]] = {}
        self._timers: dict[str, Timer] = {}

    def start(self) -> None:
        """Each task starts when it is registered."""

    def register_or_update_task(
        self, name: str, task: Callable[[], object], every_s: float
    ) -> None:
        self._tasks[name] = task, every_s
        if name not in self._timers:
            self._run_after(0, name)

    def stop_tasks(self) -> None:
        while self._timers:
            self._timers.popitem()[1].cancel()

    async def graceful_shutdown(self) -> None:
        self.stop_tasks()

    def _run_after(self, delay_s: float, name: str) -> None:
        run = functools.partial(self._run, name)
        self._timers[name] = self._clock.after(delay_s, run, background=True)

    def _run(self, name: str) -> None:
        if not self._controller.is_shut_down:
            task, every_s = self._tasks[name]
            task()
            self._run_after(every_s, name)


@PATCHES.computed("ray.serve._private.router:MetricsPusher")
def _push_on_timers(*, clock: Clock, controller: Controller) -> Callable[[], _TimedPusher]:
    """Waking the router's thread would cost more than its report does."""
    return functools.partial(_TimedPusher, clock, controller)


@PATCHES.function(
    "ray.serve._private.router:RouterMetricsManager.push_autoscaling_metrics_to_controller"
)
def _hand_over(metrics: Any, *, controller: Controller, on_report: Callable[[], object]) -> None:
    """Give the report to the controller without a remote call."""
    report = metrics._get_metrics_report()
    # Its series are the router's own lists, which go on growing.
    report.queued_requests = list(report.queued_requests)
    for by_replica in report.metrics.values():
        by_replica.update({replica: list(series) for replica, series in by_replica.items()})
    controller.actor.autoscaling_state_manager.record_request_metrics_for_handle(report)
    on_report()
