"""What a run's machines cost. Each is billed from its launch to its termination."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from fakecluster.record.run import MachineRecord, RunRecord, Usage

_S_PER_HOUR = 3600


def billed_until_s(machine: MachineRecord, record: RunRecord) -> float:
    return record.end_s if machine.terminated_s is None else machine.terminated_s


def node_seconds(record: RunRecord) -> dict[str, float]:
    """Billed time, for every pool."""
    seconds = dict.fromkeys(record.usd_per_hour, 0.0)
    for machine in record.machines:
        billed_s = billed_until_s(machine, record) - machine.launched_s
        seconds[machine.pool] = seconds.get(machine.pool, 0) + billed_s
    return seconds


def cost_by_pool(record: RunRecord) -> dict[str, float]:
    """US dollars. A pool without a price costs nothing."""
    return {pool: _usd(record, pool, seconds) for pool, seconds in node_seconds(record).items()}


def _usd(record: RunRecord, pool: str, seconds: float) -> float:
    return seconds * (record.usd_per_hour.get(pool) or 0) / _S_PER_HOUR


def idle_cost_by_pool(record: RunRecord) -> dict[str, float]:
    """US dollars for workers that held no work: booting, idling or leaving."""
    costs = dict.fromkeys(record.usd_per_hour, 0.0)
    for machine in (each for each in record.machines if not each.is_head):
        idle_s = billed_until_s(machine, record) - machine.launched_s
        idle_s -= sum(end_s - start_s for start_s, end_s in machine.busy)
        usd = _usd(record, machine.pool, max(idle_s, 0))
        costs[machine.pool] = costs.get(machine.pool, 0) + usd
    return costs


def utilization(usage: Iterable[Usage]) -> dict[str, float]:
    """The share of each billed resource that was held. Memory counts if any work asked for it."""
    held, billed = Counter[str](), Counter[str]()
    for each in usage:
        held.update({each.resource: each.held})
        billed.update({each.resource: each.billed})
    shown = (name for name in billed if billed[name] and (name != "memory" or held[name]))
    return {name: round(held[name] / billed[name], 6) for name in shown}


def unpriced_pools(record: RunRecord) -> list[str]:
    """The pools that ran a machine and have no price."""
    used = dict.fromkeys(machine.pool for machine in record.machines)
    return [pool for pool in used if record.usd_per_hour.get(pool) is None]


def unpriced_workers(record: RunRecord) -> list[str]:
    """The pools that ran a worker and have no price."""
    workers = {machine.pool for machine in record.machines if not machine.is_head}
    return [pool for pool in unpriced_pools(record) if pool in workers]


def machine_counts(machines: Iterable[MachineRecord]) -> list[tuple[float, int]]:
    """From each time on, how many of these machines are billed."""
    changes: Counter[float] = Counter({0.0: 0})
    for machine in machines:
        changes[machine.launched_s] += 1
        if machine.terminated_s is not None:
            changes[machine.terminated_s] -= 1
    counts, count = [], 0
    for time_s in sorted(changes):
        count += changes[time_s]
        counts.append((time_s, count))
    return counts


def cost_over_time(record: RunRecord) -> list[tuple[float, float]]:
    """The corners of the curve of dollars spent so far."""
    rate_changes = {0.0: 0.0, record.end_s: 0.0}
    for machine in record.machines:
        usd_per_s = (record.usd_per_hour.get(machine.pool) or 0) / _S_PER_HOUR
        for time_s, sign in ((machine.launched_s, 1), (billed_until_s(machine, record), -1)):
            rate_changes[time_s] = rate_changes.get(time_s, 0) + sign * usd_per_s
    corners, rate = [(0.0, 0.0)], 0.0
    for time_s in sorted(rate_changes):
        last_s, spent = corners[-1]
        corners.append((time_s, spent + rate * (time_s - last_s)))
        rate += rate_changes[time_s]
    return corners[1:]
