"""A run's figures in words, the same on the terminal and on a page."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tabulate import tabulate

from fakecluster.analysis.cost import (
    cost_usd,
    fleet_by_type,
    idle_cost_usd,
    leaves_out_head,
    life_s,
    node_seconds,
    unpriced_pools,
    utilization,
)
from fakecluster.analysis.summary import Summary
from fakecluster.formats.values import printable
from fakecluster.record.events import Event
from fakecluster.record.run import Assumption, MachineRecord, RunRecord, ServeRecord, SloRecord
from fakecluster.report.training_lines import training_lines

POOL_HEADINGS = ("Pool", "Nodes", "Node-hours", "Price an hour", "Cost", "Of it idle", "In use")
FLEET_HEADINGS = ("Machine type", "Machines", "Machine-hours", *POOL_HEADINGS[3:6], "Pods of")
ASSUMPTION_HEADINGS = ("Assumed", "Value", "Set it with")
UNKNOWN, WITHOUT_HEAD = "unknown", " without the head"
_REPEAT_WITHIN_S = 20
_WAITS, _FAILED = "Wait p50 / p95 / max", "none: the run failed"


def format_duration(seconds: float) -> str:
    """The two largest units, such as `1h 05m`, or seconds alone for under a minute."""
    if seconds < 59.95:
        return f"{round(seconds, 1 if seconds >= 1 else 3):g}s"
    for small_s, small, large, per_large in ((1, "s", "m", 60), (60, "m", "h", 60)):
        whole, part = divmod(round(seconds / small_s), per_large)
        if whole < (60 if large == "m" else 48):
            return f"{whole}{large} {part:02}{small}"
    days, hours = divmod(round(seconds / 3600), 24)
    return f"{days}d {hours:02}h"


def format_usd(usd: float | None) -> str:
    if usd is None:
        return UNKNOWN
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def format_hours(hours: float) -> str:
    return f"{hours:,.2f}"


def hours_caption(has_fleet: bool) -> str:
    """What to call the hours that are billed."""
    return "Machine-hours" if has_fleet else "Node-hours"


def headline(summary: Summary, record: RunRecord) -> dict[str, str]:
    """The main figures, by caption."""
    hours = {hours_caption(bool(record.fleet)): format_hours(summary["billed_hours"])}
    cost_caption = "Cost" + WITHOUT_HEAD * leaves_out_head(record)
    figures = {
        "Jobs finished": f"{summary['finished_jobs']:,} of {len(record.jobs):,}",
        "Makespan": _FAILED if record.failure else format_duration(summary["makespan_s"]),
        **(hours if summary["cost_usd"] is None and not record.failure else {}),
        cost_caption: _FAILED if record.failure else format_usd(summary["cost_usd"]),
        _WAITS: _waits_text(summary),
        "Workers peak / final": f"{summary['peak_workers']:,} / {summary['final_workers']:,}",
    }
    if record.serve and not record.jobs:
        del figures["Jobs finished"], figures[_WAITS]
    if recorded := summary.get("recorded"):
        figures["Makespan"] += f" (recorded: {format_duration(recorded['makespan_s'])})"
        figures[_WAITS] += f" (recorded: {_waits_text(recorded)})"
    if summary["restarts"]:
        figures["Restarts"] = f"{summary['restarts']:,}"
    if any(job.deadline_s is not None for job in record.jobs):
        figures["Missed deadlines"] = f"{summary['missed_deadlines']:,}"
    return figures


def _waits_text(figures: Summary) -> str:
    return " / ".join(map(format_duration, figures["wait_s"].values()))


def _shares_text(shares: Mapping[str, float]) -> str:
    return ", ".join(f"{share:.0%} {name}" for name, share in shares.items())


def pool_rows(record: RunRecord) -> list[tuple[str, ...]]:
    """Rows under POOL_HEADINGS. Pods on the machines of the fleet have no cost of their own."""
    nodes: dict[str, list[MachineRecord]] = defaultdict(list)
    for machine in record.machines:
        nodes[machine.pool].append(machine)
    return [
        (
            pool,
            f"{len(nodes[pool]):,}",
            format_hours(seconds / 3600),
            *(
                ("by machine", "", "")
                if any(each.on for each in nodes[pool])
                else _cost_cells([record.usd_per_hour.get(pool)], nodes[pool], record)
            ),
            _shares_text(utilization(each for each in record.usage if each.pool == pool)),
        )
        for pool, seconds in node_seconds(record).items()
    ]


def fleet_rows(record: RunRecord) -> list[tuple[str, ...]]:
    """Rows under FLEET_HEADINGS."""
    rows = []
    for instance_type, machines in fleet_by_type(record).items():
        names = {each.name for each in machines}
        pools = dict.fromkeys(pod.pool for pod in record.machines if pod.on in names)
        cells = _cost_cells((record.usd_per_hour.get(m.pool) for m in machines), machines, record)
        hours = format_hours(life_s(machines, record) / 3600)
        rows.append((instance_type, f"{len(machines):,}", hours, *cells, ", ".join(pools)))
    return rows


def _cost_cells(
    prices: Iterable[float | None], machines: Sequence[MachineRecord], record: RunRecord
) -> tuple[str, ...]:
    is_head = bool(machines) and all(each.is_head for each in machines)  # it never counts as idle
    return (
        ", ".join(map(format_usd, dict.fromkeys(prices))),
        format_usd(cost_usd(machines, record)),
        "" if is_head else format_usd(idle_cost_usd(machines, record)),
    )


def assumption_rows(assumptions: Iterable[Assumption]) -> list[tuple[str, ...]]:
    """Rows under ASSUMPTION_HEADINGS, each once."""
    return [(each.name, each.value, each.flag) for each in dict.fromkeys(assumptions)]


def assumptions_text(assumptions: Iterable[Assumption]) -> str:
    rows = assumption_rows(assumptions)
    return aligned([ASSUMPTION_HEADINGS, *rows]) if rows else ""


def serve_tables(served: Sequence[ServeRecord]) -> list[list[tuple[str, ...]]]:
    """The figures of the deployments, their SLOs and their limits. Each table has its headings."""
    shown = [name for name in ("p50", "p95", "p99") if all(name in x.latency_s for x in served)]
    latency = f"Latency {' / '.join(shown)} / max"
    figures: list[tuple[str, ...]] = [
        ("Deployment", "Requests", "Failed", "Peak replicas", latency)
    ]
    slos: list[tuple[str, ...]] = [("Deployment", "SLO", "Requests within it", "Minutes missed")]
    limits: list[tuple[str, ...]] = [("Deployment", "Limited by")]
    for each in served:
        name, of_all = each.deployment, each.latency_of_all_s or each.latency_s
        counts = each.requests, each.failed, max((count for _, count in each.replicas), default=0)
        longest_s = each.latency_s["max"] if each.failed < max(each.requests, 1) else None
        times = (
            "failed" if seconds is None else format_duration(seconds)
            for seconds in (*(of_all[key] for key in shown), longest_s)
        )
        figures.append((name, *(f"{count:,}" for count in counts), " / ".join(times)))
        if slo := each.slo:
            share = f"{math.floor(round(slo.share_within * 10_000, 6)) / 100:g}%"  # never up to 100
            missed = f"{len(slo.missed_minutes_s):,} of {len(slo.latency_s):,}"
            slos.append((name, slo_text(slo), share, missed))
        if each.limit:
            limits.append((name, f"{each.limit.cause}: {each.limit.text}"))
    return [table for table in (figures, slos, limits) if len(table) > 1]


def slo_text(slo: SloRecord) -> str:
    return f"{slo.percent:g}% within {format_duration(slo.limit_s)}"


def run_notes(record: RunRecord) -> list[str]:
    """What a reader must know to judge the figures."""
    unpriced = ", ".join(unpriced_pools(record))
    outcome = "leaves it out" if leaves_out_head(record) else f"is {UNKNOWN}"
    note = f"No price for {unpriced}, so the cost {outcome}."
    return [*record.notes, *([note] if unpriced else [])]


def grouped_repeats(events: Iterable[Event]) -> list[list[Event]]:
    """Events in order, each with its prompt repeats, such as the launches that fail every tick."""
    groups: list[list[Event]] = []
    latest: dict[tuple[str, ...], list[Event]] = {}
    for event in events:
        key = event.kind, event.pool, event.node, event.detail
        if key not in latest or event.time_s - latest[key][-1].time_s > _REPEAT_WITHIN_S:
            latest[key] = []
            groups.append(latest[key])
        latest[key].append(event)
    return groups


def run_text(summary: Summary, record: RunRecord) -> str:
    figures = aligned(list(headline(summary, record).items()))
    pools, trainings = aligned([POOL_HEADINGS, *pool_rows(record)]), training_lines(record)
    served = "\n\n".join(map(aligned, serve_tables(record.serve)))
    fleet = aligned([FLEET_HEADINGS, *fleet_rows(record)]) if record.fleet else ""
    assumed = assumptions_text(record.assumptions)
    return "\n\n".join(filter(None, (figures, served, pools, fleet, "\n".join(trainings), assumed)))


def aligned(
    rows: Sequence[Sequence[str]], sides: Sequence[str] | None = None, max_length: int = 200
) -> str:
    """Columns for a terminal, with users' text made safe. Each is set "left", or to its side."""
    cells = [[printable(cell, max_length) for cell in row] for row in rows]
    return tabulate(cells, tablefmt="plain", disable_numparse=True, colalign=sides)
