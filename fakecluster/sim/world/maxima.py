"""The invariant that no launch passes a maximum."""

from __future__ import annotations

from fakecluster.record import events
from fakecluster.record.violations import RAY, SIMULATOR
from fakecluster.sim.world.audit import Report
from fakecluster.sim.world.world import World

# Ray replaces a machine as soon as it is on its way out, so from then on it does not count.
_LEAVING = (
    events.NODE_DRAINING,
    events.NODE_DEAD,
    events.NODE_TERMINATED,
    events.TERMINATION_FAILED,
)


class Maxima:
    """Lowering a maximum below what runs is no violation; only a launch can be one."""

    def __init__(self, world: World, report: Report) -> None:
        self._world = world
        self._report = report
        self._staying: dict[str, set[str]] = {}
        self._launched: dict[str, str] = {}  # since the last check: each pool's latest machine
        self._first_spec = world.spec
        world.on_event.append(self._on_event)
        world.on_settled.append(self._check)

    def _on_event(self, event: events.Event) -> None:
        if event.kind == events.LAUNCH_REQUESTED:
            self._staying.setdefault(event.pool, set()).add(event.node)
            self._launched[event.pool] = event.node
        elif event.kind in _LEAVING:
            self._staying.get(event.pool, set()).discard(event.node)

    def _check(self) -> None:
        """Once the tick has ended, since one tick may launch first and terminate after."""
        if not self._launched:
            return
        launched, self._launched = self._launched, {}
        spec = self._world.spec
        on_kuberay = spec.kuberay is not None
        if spec.autoscaler is None or (on_kuberay and spec != self._first_spec):
            return  # a pod that was created under an earlier maximum gets its machine regardless
        for pool in spec.pools:
            count = len(self._staying.get(pool.name, ()))
            if pool.name in launched and count > pool.max_workers:
                found = (
                    f'{launched[pool.name]} makes {count} workers in pool "{pool.name}", '
                    f"which has max_workers={pool.max_workers}."
                )
                self._report("within_maximum", found, SIMULATOR if on_kuberay else RAY)
            if count <= pool.min_workers:  # Ray restores a minimum first, and makes room after
                launched.pop(pool.name, None)
        count = sum(map(len, self._staying.values()))
        # KubeRay's operator knows no limit for the whole cluster.
        if launched and count > spec.worker_limit and not on_kuberay:
            found = (
                f"{next(reversed(launched.values()))} makes {count} workers in a cluster with "
                f"max_workers={spec.worker_limit}."
            )
            self._report("within_maximum", found, RAY)
