"""`fakecluster up`: starts a cluster, keeps its pace and answers requests until it is stopped."""

from __future__ import annotations

import contextlib
import functools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fakecluster.backends.metrics_port import reserve_metrics_port
from fakecluster.errors import Deadlock, FakeClusterError, InputError, Problem
from fakecluster.spec.pools import ClusterSpec
from fakecluster.spec.units import format_clock
from fakecluster.spec.workload import MAX_TIME_S, Workload
from fakecluster.tools.live.control import ControlPort
from fakecluster.tools.live.directory import Entry
from fakecluster.tools.live.pace import Pace
from fakecluster.tools.replay.scenario import Script
from fakecluster.tools.simulation import simulated_cluster

if TYPE_CHECKING:
    from fakecluster.backends.simulated import SimulatedCluster

_REST_S = 0.05


@dataclass(frozen=True, kw_only=True)
class UpSettings:
    spec: ClusterSpec
    work: Workload | Script | None
    speed: float
    port: int
    seed: int


def keep_running(
    entry: Entry,
    control: ControlPort,
    launch: UpSettings,
    on_ready: Callable[[str], None],
    show: Callable[[str], None],
    is_stopping: Callable[[], bool],
) -> None:
    """Run until it `is_stopping`, or a KeyboardInterrupt. `on_ready` is given the metrics URL."""
    _reserve(launch.port)
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(simulated_cluster(launch.spec, launch.seed))
        # These import Ray, which had to wait for the simulation.
        from fakecluster.tools.live.request_handler import RequestHandler
        from fakecluster.tools.live.workloads import start_script, start_traffic

        lines = deque(map(str, cluster.events()))  # printed between steps, never inside a tick
        cluster.world.on_event.append(lambda event: lines.append(str(event)))

        def say(text: str) -> None:
            lines.append(f"{format_clock(cluster.world.now)}  {text}")

        about = {
            "name": entry.name,
            "autoscaler": launch.spec.autoscaler,
            "speed": launch.speed,
            "metrics_url": cluster.metrics_url,
        }
        handler = RequestHandler(cluster, about, say)
        if isinstance(launch.work, Script):
            stack.callback(start_script(cluster, launch.work, say))
        elif launch.work is not None and launch.work.traffic:
            start_jobs = functools.partial(handler.start, launch.work)
            stack.callback(start_traffic(cluster, launch.work, start_jobs, say))
        elif launch.work is not None:
            handler.start(launch.work)
        refresh_metrics = _metrics_refresher(cluster)
        refresh_metrics()
        on_ready(cluster.metrics_url)

        pace = Pace(cluster.kernel, launch.speed)
        while not is_stopping():
            control.serve_one(handler.answer, _REST_S)
            try:
                pace.keep_up()
            except Deadlock:
                pass  # work may yet be submitted, or a fault healed. `status` says what waits
            except InputError:  # Serve has refused the service
                raise
            except ValueError as error:  # such as a delayed fault whose node has not come
                say(f"a fault could not be applied: {error}")
            refresh_metrics()
            while lines:
                show(lines.popleft())
            if cluster.world.stopped:
                raise FakeClusterError("The script ended the cluster. Let ray.init() join it.")
            if cluster.world.now > MAX_TIME_S:
                raise FakeClusterError("The cluster has run for 100 years, which is its limit.")


def _reserve(port: int) -> None:
    try:
        reserve_metrics_port(port)
    except OSError as error:
        cause = f"cannot serve on port {port}: {error.strerror}."
        remedy = "Choose another, or leave the option out to get a free one."
        raise InputError(Problem("--port", cause, remedy)) from None


def _metrics_refresher(cluster: SimulatedCluster) -> Callable[[], None]:
    """A function that updates a fixed cluster's metrics, which a scrape cannot ask for itself."""
    seen_revision, due_s = -1, 0.0

    def refresh() -> None:
        nonlocal seen_revision, due_s
        world = cluster.world
        is_due = world.revision != seen_revision and world.now >= due_s
        if is_due and world.spec.autoscaler is None and not world.stopped:
            seen_revision, due_s = world.revision, world.now + world.spec.update_interval_s
            cluster.session.refresh_status()

    return refresh
