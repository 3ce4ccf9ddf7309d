"""What a run's machines cost. Each is billed from its launch to its termination."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from fakecluster.record.run import MachineRecord, RunRecord, Usage

_S_PER_HOUR = 3600


def billed_until_s(machine: MachineRecord, record: RunRecord) -> float:
    return record.end_s if machine.terminated_s is None else machine.terminated_s


def billed_machines(record: RunRecord) -> list[MachineRecord]:
    """The machines under pods, and the nodes that are machines themselves."""
    return [*(machine for machine in record.machines if not machine.on), *record.fleet]


def life_s(machines: Iterable[MachineRecord], record: RunRecord) -> float:
    return sum((billed_until_s(each, record) - each.launched_s for each in machines), 0.0)


def node_seconds(record: RunRecord) -> dict[str, float]:
    """For every pool, the time of its nodes from launch to termination. A pod is a node."""
    seconds = dict.fromkeys(record.usd_per_hour, 0.0)
    for machine in record.machines:
        seconds[machine.pool] = seconds.get(machine.pool, 0) + life_s([machine], record)
    return seconds


def fleet_by_type(record: RunRecord) -> dict[str, list[MachineRecord]]:
    by_type: dict[str, list[MachineRecord]] = {}
    for machine in record.fleet:
        by_type.setdefault(machine.instance_type, []).append(machine)
    return by_type


def cost_usd(machines: Iterable[MachineRecord], record: RunRecord) -> float | None:
    """None if one of the machines has no price."""
    return _usd(((each, life_s([each], record)) for each in machines), record)


def idle_cost_usd(machines: Iterable[MachineRecord], record: RunRecord) -> float | None:
    """The part of it in which workers held no work: booting, idling or leaving."""
    idle = (
        (each, max(life_s([each], record) - sum(end - start for start, end in each.busy), 0))
        for each in machines
        if not each.is_head
    )
    return _usd(idle, record)


def _usd(times_s: Iterable[tuple[MachineRecord, float]], record: RunRecord) -> float | None:
    usd = 0.0
    for machine, seconds in times_s:
        if (price := record.usd_per_hour.get(machine.pool)) is None:
            return None
        usd += seconds * price / _S_PER_HOUR
    return usd


def machines_in_total(record: RunRecord) -> list[MachineRecord] | None:
    """The machines that the run's cost is of: all, but for a head without a price.

    None if the cost is unknown, since a worker has no price, or nothing has one.
    """
    prices = record.usd_per_hour
    priced = [each for each in billed_machines(record) if prices.get(each.pool) is not None]
    return None if unpriced_workers(record) or not priced else priced


def leaves_out_head(record: RunRecord) -> bool:
    """Whether the run has a cost, in which its head is not counted."""
    return bool(unpriced_pools(record)) and machines_in_total(record) is not None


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


def standing_per_hour(record: RunRecord) -> dict[str, float | None]:
    """What the workers that are left at the end would add to two figures in each further hour."""
    left = [x for x in billed_machines(record) if x.terminated_s is None and not x.is_head]
    return {"cost_usd": _usd(((x, _S_PER_HOUR) for x in left), record), "billed_hours": len(left)}


def peak_nodes(record: RunRecord) -> dict[str, int]:
    """For each pool that had workers, the most that it had at once."""
    workers = [machine for machine in record.machines if not machine.is_head]
    return {
        pool: max(n for _, n in machine_counts(each for each in workers if each.pool == pool))
        for pool in dict.fromkeys(machine.pool for machine in workers)
    }


def cost_over_time(record: RunRecord) -> list[tuple[float, float]]:
    """The corners of the curve of dollars spent so far, or of hours if the cost is unknown."""
    rate_changes, priced = {0.0: 0.0, record.end_s: 0.0}, machines_in_total(record)
    for machine in priced or billed_machines(record):
        per_s = ((record.usd_per_hour[machine.pool] or 0) if priced else 1) / _S_PER_HOUR
        for time_s, sign in ((machine.launched_s, 1), (billed_until_s(machine, record), -1)):
            rate_changes[time_s] = rate_changes.get(time_s, 0) + sign * per_s
    corners, rate = [(0.0, 0.0)], 0.0
    for time_s in sorted(rate_changes):
        last_s, spent = corners[-1]
        corners.append((time_s, spent + rate * (time_s - last_s)))
        rate += rate_changes[time_s]
    return corners[1:]
