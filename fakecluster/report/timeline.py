"""The picture of a run: machines, pending demand, a lane for each node and cost, on one axis."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from fakecluster.analysis.cost import (
    billed_until_s,
    cost_over_time,
    fleet_by_type,
    leaves_out_head,
    machine_counts,
    machines_in_total,
)
from fakecluster.record import events
from fakecluster.record.run import MachineRecord, RunRecord, ServeRecord, SloRecord
from fakecluster.report.figures import WITHOUT_HEAD, grouped_repeats, hours_caption, slo_text
from fakecluster.report.page import COLOURS, label

MAX_OWN_LANES = 60  # with more nodes, a lane is used again once its node has gone
MAX_MARKS = 20_000  # of each kind: browsers crawl beyond it
_STATE_COLOURS = {"booting": "#f2c879", "busy": "#1f4e79", "idle": "#c5d0dc", "Ray down": "#555555"}
_FAULT_COLOUR = "#d55e00"
_MAX_FAULT_BANDS = 50
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
_NODES_ROW, _PENDING_ROW, _LANES_ROW, _COST_ROW, _SLO_ROW = 1, 2, 3, 4, 8
_SERVE_TITLES = ("Requests a second", "Replicas", "Longest latency, by arrival (seconds)")
_SLO_TITLE = "The SLO's percentile in each minute (seconds). Minutes that missed it are shaded"
# Yellow is lost on white, and vermilion stands for faults and misses.
_SERVE_COLOURS = ("#0072b2", "#007a5a", "#a8437a", "#9a6700", "#555555", "#5b4bb5")


def timeline_figure(record: RunRecord) -> Any:
    return _Timeline(record).figure


def node_states(machine: MachineRecord, record: RunRecord) -> Iterator[tuple[str, float, float]]:
    """The state, start and end of each stretch of the machine's life."""
    gone_s = billed_until_s(machine, record)
    joined_s = gone_s if machine.joined_s is None else machine.joined_s
    left_s = gone_s if machine.left_s is None else min(machine.left_s, gone_s)
    ends = [("booting", joined_s)]
    for start_s, end_s in machine.busy:
        ends += [("idle", start_s), ("busy", end_s)]
    start_s = machine.launched_s
    for state, end_s in [*ends, ("idle", left_s), ("Ray down", gone_s)]:
        if end_s > start_s:
            yield state, start_s, end_s
            start_s = end_s


class _Timeline:
    def __init__(self, record: RunRecord) -> None:
        self._record = record
        unit, self._unit_s = next((u for u in _UNITS if record.end_s >= 4 * u[1]), _UNITS[-1])
        lanes = _lanes(record)
        heights = [130, 90, min(max(18 * len(lanes), 60), 800), 90]
        spent = f"Cost so far{WITHOUT_HEAD * leaves_out_head(record)} (USD)"
        if machines_in_total(record) is None:
            spent = f"{hours_caption(bool(record.fleet))} so far (the cost is unknown)"
        titles: tuple[str, ...] = (
            "Workers per pool" + ", and machines per type" * bool(record.fleet),
            "Pending demand",
            "Nodes" + ", and the machines under them" * bool(record.fleet),
            spent,
        )
        if record.serve:
            titles += _SERVE_TITLES + (_SLO_TITLE,) * any(each.slo for each in record.serve)
            heights += [90, 90, 90, 150][: len(titles) - len(heights)]
        gaps_px, margins = (len(titles) - 1) * 44, {"t": 36, "b": 50, "l": 60, "r": 20}
        self.figure = make_subplots(
            rows=len(titles),
            shared_xaxes=True,
            row_heights=heights,
            vertical_spacing=44 / (sum(heights) + gaps_px),
            subplot_titles=titles,
        )
        self.figure.update_annotations(x=0, xanchor="left", font_size=14)
        self._draw_counts()
        self._draw_lanes(lanes)
        self._draw_line(cost_over_time(record), "cost", _COST_ROW, "#555555", shape="linear")
        self._draw_marks((events.AUTOSCALER_SAID,), "autoscaler's reason", "diamond", "#555555")
        faults = (events.FAULT_INJECTED, events.FAULT_HEALED, events.HEAD_LOST)
        self._draw_marks(faults, "fault", "x", _FAULT_COLOUR)
        self._draw_marks((events.OUT_OF_MEMORY,), "out of memory", "triangle-down", _FAULT_COLOUR)
        self._draw_fault_bands()
        self._draw_traffic()
        end = max(record.end_s, 1) / self._unit_s
        self.figure.update_xaxes(range=[-0.01 * end, 1.01 * end])
        self.figure.update_xaxes(title_text=f"{unit} of virtual time", row=len(titles))
        for row in (_NODES_ROW, _PENDING_ROW, *range(_COST_ROW, len(titles) + 1)):
            self.figure.update_yaxes(rangemode="tozero", row=row)
        self.figure.update_layout(
            height=sum(heights) + gaps_px + margins["t"] + margins["b"],
            margin=margins,
            barmode="overlay",
            showlegend=True,
        )

    def _draw_counts(self) -> None:
        by_pool = defaultdict(list)
        for machine in self._record.machines:
            if not machine.is_head:
                by_pool[machine.pool].append(machine)
        lines = (*by_pool.items(), *fleet_by_type(self._record).items())
        for (name, machines), colour in zip(lines, itertools.cycle(COLOURS)):
            self._draw_line(machine_counts(machines), name, _NODES_ROW, colour)
        self._draw_line([(0, 0), *self._record.pending], "pending", _PENDING_ROW, "#7b4ea3")

    def _draw_traffic(self) -> None:
        for served, colour in zip(self._record.serve, itertools.cycle(_SERVE_COLOURS)):
            ended = (*served.longest_latency_s, (served.finish_s, 0))
            for row, points in enumerate((served.rps, served.replicas, ended), _COST_ROW + 1):
                self._draw_line([(0, 0), *points], served.deployment, row, colour)
            if served.slo:
                self._draw_slo(served, served.slo, colour)

    def _draw_slo(self, served: ServeRecord, slo: SloRecord, colour: str) -> None:
        name, end_s = served.deployment, max((at_s + 60 for at_s, _ in slo.latency_s), default=0)
        minutes = dict(slo.latency_s)
        # After each minute the line drops to 0, unless the next one has requests too.
        points = {round(at_s + 60, 3): 0.0 for at_s in minutes}
        points |= {round(at_s, 3): seconds for at_s, seconds in minutes.items()}
        self._draw_line([(0, 0), *sorted(points.items())], name, _SLO_ROW, colour)
        limit = go.Scatter(
            x=[0, max(end_s, self._record.end_s) / self._unit_s],
            y=[slo.limit_s] * 2,
            name=label(f"SLO of {name}: {slo_text(slo)}"),
            mode="lines",
            line={"color": colour, "dash": "dash", "width": 1.5},
        )
        missed = go.Bar(
            x=[(at_s + 30) / self._unit_s for at_s in slo.missed_minutes_s],
            y=[1.1 * max((slo.limit_s, *minutes.values()))] * len(slo.missed_minutes_s),
            width=60 / self._unit_s,
            name=label(f"{name} missed it"),
            hoverinfo="name",
            marker={"color": _FAULT_COLOUR, "opacity": 0.3, "line_width": 0},
        )
        self.figure.add_traces([limit, missed], rows=_SLO_ROW, cols=1)

    def _draw_line(
        self,
        points: Sequence[tuple[float, float]],
        name: str,
        row: int,
        colour: str,
        shape: str = "hv",
    ) -> None:
        points = [*points, (self._record.end_s, points[-1][1])]
        line = go.Scatter(
            x=[time_s / self._unit_s for time_s, _ in points],
            y=[value for _, value in points],
            name=label(name),
            mode="lines",
            line={"shape": shape, "color": colour},
            fill="tozeroy" if row in (_PENDING_ROW, _COST_ROW) else None,
            showlegend=row in (_NODES_ROW, _COST_ROW + 1),
        )
        self.figure.add_trace(line, row=row, col=1)

    def _draw_lanes(self, lanes: list[list[MachineRecord]]) -> None:
        stretches = defaultdict(list)
        for lane, machines in enumerate(lanes):
            for machine in machines:
                for state, start_s, end_s in node_states(machine, self._record):
                    name = machine.name + (machine.on and f" on {machine.on}")
                    stretches[state].append((start_s, end_s, lane, name))
        for state, colour in _STATE_COLOURS.items():
            longest = heapq.nlargest(MAX_MARKS, stretches[state], key=lambda s: s[1] - s[0])
            if longest:
                bars = go.Bar(
                    base=[start_s / self._unit_s for start_s, *_ in longest],
                    x=[(end_s - start_s) / self._unit_s for start_s, end_s, *_ in longest],
                    y=[lane for _, _, lane, _ in longest],
                    hovertext=[label(name) for *_, name in longest],
                    hoverinfo="text+name",
                    name=state,
                    orientation="h",
                    width=0.75,
                    marker={"color": colour, "line_width": 0},
                )
                self.figure.add_trace(bars, row=_LANES_ROW, col=1)
        shared = sum(map(len, lanes)) > MAX_OWN_LANES
        names = [_kind(machines[0]) if shared else machines[0].name for machines in lanes]
        labelled = [n for n, name in enumerate(names) if not n or name != names[n - 1]]
        self.figure.update_yaxes(
            tickvals=labelled,
            ticktext=[label(names[lane]) for lane in labelled],
            range=[len(lanes) - 0.4, -0.6],
            showgrid=False,
            zeroline=False,
            row=_LANES_ROW,
        )

    def _draw_marks(self, kinds: tuple[str, ...], name: str, symbol: str, colour: str) -> None:
        listed = (event for event in self._record.events if event.kind in kinds)
        marked = [repeats[0] for repeats in grouped_repeats(listed)][:MAX_MARKS]
        if marked:
            marks = go.Scatter(
                x=[event.time_s / self._unit_s for event in marked],
                y=[0] * len(marked),
                hovertext=[label(event) for event in marked],
                hoverinfo="text",
                name=name,
                mode="markers",
                marker={"symbol": symbol, "color": colour, "size": 7 if len(marked) < 100 else 4},
                cliponaxis=False,
            )
            self.figure.add_trace(marks, row=_NODES_ROW, col=1)

    def _draw_fault_bands(self) -> None:
        """Shade the time in which a healed fault was active; mark the start of any other."""
        bands: list[list[float]] = []
        unhealed: dict[str, list[list[float]]] = defaultdict(list)
        for event in self._record.events:
            if event.kind == events.FAULT_INJECTED:
                bands.append([event.time_s, event.time_s])
                unhealed[event.detail].append(bands[-1])
            elif event.kind == events.FAULT_HEALED and unhealed[event.detail]:
                unhealed[event.detail].pop(0)[1] = event.time_s
        for start_s, end_s in bands[:_MAX_FAULT_BANDS]:
            self.figure.add_shape(
                type="rect",
                x0=start_s / self._unit_s,
                x1=end_s / self._unit_s,
                y0=0,
                y1=1,
                xref=f"x{_COST_ROW}",
                yref="paper",
                fillcolor="rgba(213, 94, 0, 0.08)",
                line={"color": _FAULT_COLOUR, "width": 1, "dash": "dot"},
            )


def _kind(machine: MachineRecord) -> str:
    return machine.instance_type or machine.pool


def _lanes(record: RunRecord) -> list[list[MachineRecord]]:
    """The machines of each lane: the head, each pool in order of launch, and then the fleet."""
    ordered = sorted(record.machines, key=lambda m: (not m.is_head, m.pool, m.launched_s))
    ordered += sorted(record.fleet, key=lambda m: (m.instance_type, m.launched_s))
    if len(ordered) <= MAX_OWN_LANES:
        return [[machine] for machine in ordered]
    lanes: list[list[MachineRecord]] = []
    for _, machines in itertools.groupby(ordered, key=_kind):
        free: list[int] = []
        taken_until: list[tuple[float, int]] = []
        for machine in machines:
            while taken_until and taken_until[0][0] < machine.launched_s:
                heapq.heappush(free, heapq.heappop(taken_until)[1])
            if not free:
                free.append(len(lanes))
                lanes.append([])
            lane = heapq.heappop(free)
            lanes[lane].append(machine)
            heapq.heappush(taken_until, (billed_until_s(machine, record), lane))
    return lanes
