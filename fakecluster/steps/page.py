"""A step trace's diagnosis as one offline page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import plotly.graph_objects as go

from fakecluster.record.step_trace import RDMA, SDMA, TRANSPORTS
from fakecluster.report.page import Page
from fakecluster.steps import report as words
from fakecluster.steps.diagnosis import TIME_QUANTITIES, Values, bandwidths, times_us
from fakecluster.steps.slow_ranks_and_links import SLOW_LINK, SLOW_RANK, Diagnosis

_MAX_FINDINGS = 30
_MAX_ROWS = 2000
_MAX_MAP_COLUMNS = 400
_ALERT = "#d55e00"
_REACH = {RDMA: "between nodes", SDMA: "within a node"}


def page(diagnosis: Diagnosis, source: str) -> Page:
    report = Page(f"Step trace: {source}")
    report.facts(words.facts(diagnosis))
    report.heading("Findings")
    for verdict in words.verdicts(diagnosis, _MAX_FINDINGS):
        report.paragraph(verdict)
    means = words.rank_means(diagnosis)
    if diagnosis.trace.times:
        report.heading("Where each rank's step goes")
        report.paragraph("A rank that communicates for long is usually waiting for a slower one.")
        report.figure(_time_bars(diagnosis, means))
    if any(transport in means for transport in TRANSPORTS):
        report.heading("Bandwidth of each rank")
        report.figure(_bandwidth_bars(diagnosis, means))
    _add_maps(report, diagnosis)
    for table in (
        words.rank_table(diagnosis, _MAX_ROWS),
        words.spread_table(diagnosis, by_stage=True),
        words.operation_table(diagnosis, _MAX_ROWS),
    ):
        if table.rows:
            report.heading(table.title)
            report.table(table.headings, table.rows)
    return report


def _time_bars(diagnosis: Diagnosis, means: dict[str, dict[int, float]]) -> Any:
    figure = go.Figure()
    tops_ms: dict[int, float] = defaultdict(float)
    for quantity in TIME_QUANTITIES:
        times_ms = {rank: us / words.US_PER_MS for rank, us in means[quantity].items()}
        figure.add_bar(name=quantity, **_points(times_ms))
        for rank, time_ms in times_ms.items():
            tops_ms[rank] += time_ms
    slow = {one.rank: tops_ms[one.rank] for one in diagnosis.findings if one.kind == SLOW_RANK}
    _mark(figure, "slow rank", slow)
    return _by_rank(figure, tops_ms, "mean ms per step").update_layout(barmode="stack")


def _bandwidth_bars(diagnosis: Diagnosis, means: dict[str, dict[int, float]]) -> Any:
    figure = go.Figure()
    tops: dict[int, float] = defaultdict(float)
    for transport in TRANSPORTS:
        if rates := means.get(transport):
            figure.add_bar(name=f"{transport}, {_REACH[transport]}", **_points(rates))
            tops |= {rank: max(rate, tops[rank]) for rank, rate in rates.items()}
    slow = {one.rank: tops[one.rank] for one in diagnosis.findings if one.kind == SLOW_LINK}
    _mark(figure, "slow link", slow)
    return _by_rank(figure, tops, "mean GB/s")


def _points(values: dict[int, float]) -> dict[str, object]:
    return {"x": [str(rank) for rank in values], "y": list(values.values())}


def _mark(figure: Any, name: str, tops: dict[int, float]) -> None:
    if tops:
        gap = max(tops.values()) / 15
        marker = {"symbol": "triangle-down", "size": 14, "color": _ALERT}
        points = _points({rank: top + gap for rank, top in tops.items()})
        figure.add_scatter(name=name, mode="markers", marker=marker, hoverinfo="name", **points)


def _by_rank(figure: Any, ranks: Iterable[int], unit: str) -> Any:
    order = [str(rank) for rank in sorted(ranks)]
    return _sized(figure).update_layout(
        xaxis={"title": "rank", "type": "category", "categoryarray": order, "nticks": 33},
        yaxis={"title": unit, "hoverformat": ",.2f"},
        legend={"orientation": "h", "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        showlegend=True,
        hovermode="x unified",
    )


def _sized(figure: Any) -> Any:
    return figure.update_layout(height=340, margin={"l": 60, "r": 10, "t": 30, "b": 45})


def _add_maps(report: Page, diagnosis: Diagnosis) -> None:
    """Compute, and whatever else a finding is about, for each step and rank."""
    for quantity in dict.fromkeys(["compute", *(one.quantity for one in diagnosis.findings)]):
        is_rate = quantity in TRANSPORTS
        if is_rate:
            values = bandwidths(diagnosis.traffic, quantity)
        else:
            in_us = times_us(diagnosis.trace, quantity)
            values = {key: value / words.US_PER_MS for key, value in in_us.items()}
        if len({key.step for key in values}) > 1:
            report.heading(f"Step by step: {quantity} {'bandwidth' if is_rate else 'time'}")
            report.paragraph("Darker is slower. Where steps share a column, it shows the worst.")
            report.figure(_map(values, is_rate))


def _map(values: Values, is_rate: bool) -> Any:
    steps, ranks = (sorted(set(numbers)) for numbers in zip(*values, strict=True))
    steps_per_column = -(-len(steps) // _MAX_MAP_COLUMNS)
    column_of = {step: position // steps_per_column for position, step in enumerate(steps)}
    columns = steps[::steps_per_column]
    cells: dict[int, list[float | None]] = {rank: [None] * len(columns) for rank in ranks}
    worst = min if is_rate else max
    for (step, rank), value in values.items():
        earlier = cells[rank][column_of[step]]
        cells[rank][column_of[step]] = value if earlier is None else worst(earlier, value)
    unit = "GB/s" if is_rate else "ms"
    lowest, highest = min(values.values()), max(values.values())
    heatmap = go.Heatmap(
        x=[str(step) for step in columns],
        y=[str(rank) for rank in ranks],
        z=list(cells.values()),
        # The scale spans at least a half, so that noise does not look like a fault.
        zmin=min(lowest, highest / 1.5) if is_rate else lowest,
        zmax=highest if is_rate else max(highest, lowest * 1.5),
        colorscale=[[0, "#eef2f6"], [1, _ALERT]],
        reversescale=is_rate,
        colorbar={"title": unit},
        ygap=1 if len(ranks) <= 16 else 0,
        hovertemplate=f"step %{{x}}, rank %{{y}}: %{{z:,.2f}} {unit}<extra></extra>",
    )
    axis = {"type": "category", "nticks": 17, "showgrid": False}
    return _sized(go.Figure(heatmap)).update_layout(
        xaxis={"title": "step", **axis}, yaxis={"title": "rank", **axis}
    )
