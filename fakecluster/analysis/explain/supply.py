"""Why a pool of the right shape gives no further node."""

from __future__ import annotations

from collections import Counter

from fakecluster.record import events
from fakecluster.record.explanation import Cause
from fakecluster.record.snapshot import ALIVE, BOOTING, DRAINING, Snapshot
from fakecluster.spec.pools import Pool
from fakecluster.spec.units import format_clock

_V1_INITIAL_NODES = 5  # AUTOSCALER_UPSCALING_INITIAL_NUM_NODES
_TICKS_BETWEEN_RETRIES = 3  # an older failure is not being retried, so it is not the cause


def autoscaler_trouble(snapshot: Snapshot) -> Cause | None:
    state = snapshot.autoscaler
    if state.down and not any(
        m.is_head and m.state in (ALIVE, DRAINING) for m in snapshot.machines
    ):
        return Cause("autoscaler_down", "the head is down, and the autoscaler with it")
    if state.down and state.failing:
        error = snapshot.errors[-1].detail
        return Cause("autoscaler_error", f"the autoscaler has exited after {error}")
    if state.down:
        return Cause("autoscaler_down", "the autoscaler is down")
    if state.failing:
        error = snapshot.errors[-1].detail
        return Cause("autoscaler_error", f"the autoscaler's last round failed with {error}")
    if state.report_lag_s:
        return Cause("stale_reports", f"the autoscaler's reports are {state.report_lag_s:g} s old")
    return None


class Supply:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._spec = snapshot.spec
        workers = [machine for machine in snapshot.machines if not machine.is_head]
        self._machines = Counter(machine.pool for machine in workers)
        self._by_state = Counter((machine.pool, machine.state) for machine in workers)

    def launches_left(self, pool: Pool | None = None) -> int:
        """How many more machines the pool's maximum allows, or else the cluster's."""
        if self._spec.autoscaler is None:
            return 0
        if pool is None:
            return max(0, self._spec.worker_limit - self._machines.total())
        return max(0, pool.max_workers - self._machines[pool.name])

    def obstacle(self, pool: Pool) -> Cause:
        subject = f'pool "{pool.name}"'
        if self._spec.autoscaler is None:
            count = self._by_state[pool.name, ALIVE]
            nodes = f"no room on its {count:,} node{'s' * (count > 1)}" if count else "no node"
            return Cause("no_autoscaler", f"{subject} has {nodes}, and there is no autoscaler")
        if not self.launches_left(pool):
            small = (m for m in self._snapshot.machines if m.pool == pool.name and m.resize_trouble)
            why = next((f"; {m.name} stays small, since {m.resize_trouble}" for m in small), "")
            return Cause("pool_max", f"{subject} is at max_workers={pool.max_workers}{why}")
        if not self.launches_left():
            limit = self._spec.worker_limit
            return Cause("cluster_max", f"the cluster is at max_workers={limit}")
        return (
            self._snapshot.obstacles.get(pool.name)
            or self._part_of_a_replica(pool)
            or self._launch_trouble(pool)
            or self._throttle(pool)
            or Cause("not_launched", f"{subject} could add a node, but none has been asked for")
        )

    def _part_of_a_replica(self, pool: Pool) -> Cause | None:
        hosts = self._spec.hosts_per_replica(pool.name)
        if hosts == 1 or not self._snapshot.autoscaler.unanswered.get(pool.name):
            return None
        return Cause(
            "launch_lost",
            f'v2 asked for part of a replica of group "{pool.name}" (numOfHosts={hosts}), and Ray '
            f"rounds that down to none; ask for {hosts} hosts at once, as a placement group does",
        )

    def _launch_trouble(self, pool: Pool) -> Cause | None:
        snapshot = self._snapshot
        bad = snapshot.bad_launches.get(pool.name, ())
        recent_s = _TICKS_BETWEEN_RETRIES * self._spec.update_interval_s
        unanswered = snapshot.autoscaler.unanswered.get(pool.name, 0)
        is_recent = bool(bad) and snapshot.time_s - bad[-1].time_s <= recent_s
        if not (is_recent or unanswered):
            return None
        waits = "; v2 waits for its request to time out before it asks again" * (not is_recent)
        if bad and bad[-1].kind == events.LAUNCH_FAILED:
            count = sum(event.kind == events.LAUNCH_FAILED for event in bad)
            tries = f"{count:,} launch{'es' * (count > 1)}"
            return Cause(
                "launch_failed",
                f'{tries} of pool "{pool.name}" failed, the last at '
                f"{format_clock(bad[-1].time_s)}: {bad[-1].detail}{waits}",
            )
        return Cause(
            "launch_lost",
            f'the cloud accepted a launch of pool "{pool.name}", but no machine came{waits}',
        )

    def _throttle(self, pool: Pool) -> Cause | None:
        speed, running = self._spec.upscaling_speed, self._by_state[pool.name, ALIVE]
        if queued := self._snapshot.autoscaler.queued.get(pool.name):
            limit = f"{queued:,} more wait in v2's queue"
        elif self._spec.autoscaler == "v1":
            least = self._spec.autoscaler_env.get("AUTOSCALER_UPSCALING_INITIAL_NUM_NODES")
            allowed = max(float(least or _V1_INITIAL_NODES), int(speed * max(running, 1)))
            if self._by_state[pool.name, BOOTING] < allowed:
                return None
            limit = f"v1 lets {allowed:g} boot at once"
        else:
            return None
        return Cause(
            "throttled",
            f'launches of pool "{pool.name}" are throttled: {limit} '
            f"(upscaling_speed={speed:g}, {running:,} running)",
        )
