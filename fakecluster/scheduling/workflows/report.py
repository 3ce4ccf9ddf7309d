"""A comparison of workflow policies, as text and as a page."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fakecluster.report.figures import aligned, format_duration, format_usd
from fakecluster.scheduling.workflows.centres import System

Comparison = Mapping[str, Any]

_HEADINGS = ("Policy", "Cost", "Missed deadlines", "Time late", "Beaten by")
_BEATEN = "A policy is beaten by one that is better in cost or misses, and worse in neither."


def comparison_text(comparison: Comparison) -> str:
    return "\n\n".join([_scope(comparison), aligned([_HEADINGS, *_rows(comparison)]), _BEATEN])


def comparison_notes(comparison: Comparison) -> list[str]:
    """What a reader must know to judge the figures."""
    if not comparison["workflows"]:
        return ["No workflow arrived. Raise --arrivals-per-hour or --duration."]
    if hopeless := comparison["hopeless_deadlines"]:
        return [
            f"No policy could meet {_count(hopeless)} of the {_count(comparison['workflows'])} "
            "deadlines: too little time is left when the slot ends. Shorten --slot or raise --rho."
        ]
    return []


def write_comparison_page(path: str | Path, comparison: Comparison, system: System) -> None:
    from fakecluster.report.page import Page

    page = Page("Workflow policies: cost against missed deadlines")
    for text in (_scope(comparison), *comparison_notes(comparison)):
        page.paragraph(text)
    page.figure(_trade_off_figure(comparison))
    page.table(_HEADINGS, _rows(comparison))
    page.paragraph(_BEATEN)
    page.heading("Where the energy was bought")
    page.figure(_energy_figure(comparison, system))
    page.heading("Electricity prices")
    page.figure(_price_figure(system))
    page.write(path)


def _scope(comparison: Comparison) -> str:
    seeds = comparison["seeds"]
    size = f"{_count(comparison['workflows'])} workflows and {comparison['tasks']:,.0f} tasks"
    if len(seeds) == 1:
        return f"Seed {seeds[0]}: {size}."
    return f"Means ± standard deviations over seeds {seeds[0]} to {seeds[-1]}: {size} on average."


def _rows(comparison: Comparison) -> list[tuple[str, ...]]:
    return [
        (
            row["policy"],
            _with_spread(row, "cost_usd", _usd),
            _with_spread(row, "missed_deadlines", _count),
            format_duration(row["late_s"]),
            ", ".join(row["beaten_by"]) or "none",
        )
        for row in comparison["policies"]
    ]


def _with_spread(row: Mapping[str, Any], key: str, show: Callable[[float], str]) -> str:
    values = [run[key] for run in row["runs"]]
    return show(row[key]) + (f" ± {show(statistics.stdev(values))}" if len(values) > 1 else "")


def _usd(usd: float) -> str:
    return ("-" if usd < 0 else "") + format_usd(abs(usd))


def _count(count: float) -> str:
    return f"{count:,.1f}".removesuffix(".0")


def _trade_off_figure(comparison: Comparison) -> Any:
    import plotly.graph_objects as go

    from fakecluster.report.page import COLOURS, label

    figure = go.Figure()
    for number, row in enumerate(comparison["policies"]):
        name, colour, runs = label(row["policy"]), COLOURS[number % len(COLOURS)], row["runs"]
        figure.add_scatter(
            x=[point["cost_usd"] for point in (*runs, row)],
            y=[point["missed_deadlines"] for point in (*runs, row)],
            hovertext=[*(f"seed {run['seed']}" for run in runs), "mean"],
            name=name,
            mode="markers",
            marker={
                "color": colour,
                "size": [7] * len(runs) + [16],
                "opacity": [0.5] * len(runs) + [1],
            },
        )
    return figure.update_layout(
        xaxis_title="Cost (USD); small marks are seeds, and large ones means",
        yaxis_title="Missed deadlines",
        legend={"itemsizing": "constant"},
        margin={"t": 20},
    )


def _energy_figure(comparison: Comparison, system: System) -> Any:
    import plotly.graph_objects as go

    from fakecluster.report.page import label

    figure, rows = go.Figure(), comparison["policies"]
    for centre in system.centres:
        figure.add_bar(
            x=[label(row["policy"]) for row in rows],
            y=[row["energy_kwh"][centre.name] for row in rows],
            name=label(centre.name),
        )
    return figure.update_layout(
        barmode="stack", yaxis_title="kWh", showlegend=True, height=340, margin={"t": 20}
    )


def _price_figure(system: System) -> Any:
    import plotly.graph_objects as go

    from fakecluster.report.page import label

    figure = go.Figure()
    for centre in system.centres:
        prices = [*centre.usd_per_kwh, centre.usd_per_kwh[-1]]  # so that the last hour has width
        figure.add_scatter(y=prices, name=label(centre.name), mode="lines", line_shape="hv")
    return figure.update_layout(
        xaxis_title="Hour", yaxis_title="USD per kWh", showlegend=True, height=340, margin={"t": 20}
    )
