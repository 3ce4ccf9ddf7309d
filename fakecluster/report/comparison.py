"""The rows of a comparison as a table, as CSV and as a page."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fakecluster.analysis.expectations import Expectation
from fakecluster.record.run import Assumption
from fakecluster.report.figures import (
    ASSUMPTION_HEADINGS,
    UNKNOWN,
    WITHOUT_HEAD,
    aligned,
    assumption_rows,
    assumptions_text,
    format_duration,
    format_hours,
    format_usd,
    hours_caption,
)
from fakecluster.report.files import csv_text
from fakecluster.spec.text import escaped

Row = Mapping[str, Any]


def _count(mean: float) -> str:
    return f"{round(mean, 1):,g}"


Column = tuple[tuple[str, ...], Callable[[float], str]]  # the path to a figure, and its format
_COST, _HOURS = ("cost_usd",), ("billed_hours",)
_COLUMNS: dict[str, Column] = {
    "Mean wait": (("mean_wait_s",), format_duration),
    "p50": (("wait_s", "p50"), format_duration),
    "p95": (("wait_s", "p95"), format_duration),
    "max": (("wait_s", "max"), format_duration),
    "Makespan": (("makespan_s",), format_duration),
    "Launches": (("launches",), _count),
    "Missed deadlines": (("missed_deadlines",), _count),
}
_SPREAD_IN_CSV = (("cost_usd",), ("mean_wait_s",), ("wait_s", "p95"), ("makespan_s",))
_SPREAD_NOTE = (
    "Figures are means over {} seeds; ± gives the mean's 95% interval, where runs differ."
)
UNMET_COLOUR = "#d55e00"


def varied_settings(rows: Sequence[Row]) -> list[str]:
    """The settings that differ between rows, or all of them if none does."""
    names = list(rows[0]["settings"])
    return [name for name in names if len({str(r["settings"][name]) for r in rows}) > 1] or names


def row_label(row: Row, settings: Sequence[str]) -> str:
    return ", ".join(f"{name}={row['settings'][name]}" for name in settings)


def _cost_columns(rows: Sequence[Row]) -> dict[str, Column]:
    """The cost, led by the hours that are billed if it is unknown in any row."""
    finished = [row for row in rows if not row["failure"]]
    columns: dict[str, Column] = {}
    if any(row["cost_usd"] is None for row in finished):
        columns[hours_caption(any("machine_seconds" in row for row in rows))] = _HOURS, format_hours
    lacks_head = any(row["cost_leaves_out_head"] for row in finished)
    return columns | {"Cost" + WITHOUT_HEAD * lacks_head: (_COST, format_usd)}


def comparison_table(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """Headings and cells."""
    settings = varied_settings(rows)
    columns = dict(_COLUMNS)
    if not any(row["missed_deadlines"] for row in rows):
        del columns["Missed deadlines"]
    if "serve" in rows[0] and not rows[0]["finished_jobs"] + rows[0]["unfinished_jobs"]:
        columns = {"Launches": columns["Launches"]}
    columns = _cost_columns(rows) | columns
    for name in rows[0].get("serve", ()):
        columns |= {
            f"{name} p95": (("serve", name, "latency_s", "p95"), format_duration),
            f"{name} max": (("serve", name, "latency_s", "max"), format_duration),
            f"{name} failed": (("serve", name, "failed"), _count),
            f"{name} replicas": (("serve", name, "peak_replicas"), _count),
        }
    headings = [*settings, *columns]
    cells = [
        [str(row["settings"][name]) for name in settings]
        + ["-" if row["failure"] else _with_spread(row, *column) for column in columns.values()]
        for row in rows
    ]
    if any(row["failure"] for row in rows):
        headings.append("Failed runs")
        for row, line in zip(rows, cells, strict=True):
            line.append(f"{_failed_runs(row)} of {len(row['runs'])}")
    if any(row.get("unmet_expectations") for row in rows):
        headings.append("Expectations")
        for row, line in zip(rows, cells, strict=True):
            line.append("unmet" if row["unmet_expectations"] else "met")
    if recorded := rows[0].get("recorded"):
        known = (
            show(_at(recorded, at)) if at[0] in recorded else "" for at, show in columns.values()
        )
        line = ["(recorded)", *[""] * (len(settings) - 1), *known]
        cells.append(line + [""] * (len(headings) - len(line)))
    return headings, cells


def comparison_text(rows: Sequence[Row]) -> str:
    headings, cells = comparison_table(rows)
    seeds = len(rows[0]["runs"])
    below = [*[_SPREAD_NOTE.format(seeds)] * (seeds > 1), *_changes_of_ray(rows)]
    below.append(assumptions_text(all_assumptions(rows)))
    return "\n\n".join(filter(None, (aligned([headings, *cells]), *below)))


def _changes_of_ray(rows: Sequence[Row]) -> Iterator[str]:
    """What each Ray decides otherwise than the first."""
    settings, first = varied_settings(rows), rows[0]["settings"].get("ray")
    for row in rows:
        if change := row.get("against_first_ray"):
            text = "the same decisions"
            if count := change["differing_runs"]:
                wait_s = change["mean_wait_change_s"]
                text = (
                    f"decisions differ in {count} of {len(row['runs'])} runs, first "
                    f"{escaped(change['first_difference'])}.\n"
                    f"  Node-hours {change['node_hours_change']:+,.2f}"
                    + ("" if wait_s is None else f", mean wait {wait_s:+,.1f} s")
                )
            yield f"{escaped(row_label(row, settings))} against {escaped(str(first))}: {text}."


def all_notes(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(note for row in rows for note in row["notes"]))


def all_assumptions(rows: Sequence[Row]) -> list[Assumption]:
    return [Assumption(**each) for row in rows for each in row["assumptions"]]


def unmet_expectations(row: Row, expectations: Sequence[Expectation]) -> list[str]:
    """For each expectation, the complaint of the row's first run that does not meet it."""
    by_expectation = (
        (each.complaint(run, run["unpriced_pools"]) for run in row["runs"]) for each in expectations
    )
    return [text for texts in by_expectation if (text := next(filter(None, texts), None))]


def complaints(rows: Sequence[Row], expectations: Sequence[Expectation]) -> list[str]:
    """For each row, the failure and the unmet expectations of the first run that has any."""
    found, settings = [], varied_settings(rows)
    for row in rows:
        for run in row["runs"]:
            texts = [
                run["failure"],
                *(each.complaint(run, run["unpriced_pools"]) for each in expectations),
            ]
            if any(texts):
                where = f"{row_label(row, settings)}, seed {run['seed']}"
                found += [f"{where}: {text}" for text in texts if text]
                break
    return found


def comparison_csv(rows: Sequence[Row]) -> str:
    flat = [dict(_flattened(row)) for row in rows]
    headings = list(dict.fromkeys(heading for row in flat for heading in row))
    return csv_text([headings, *([row.get(heading, "") for heading in headings] for row in flat)])


def write_comparison_page(
    path: str | Path, workload: str, rows: Sequence[Row], expectations: Sequence[Expectation] = ()
) -> None:
    from fakecluster.report.page import Page

    page, settings = Page(f"{workload}: cost against wait"), varied_settings(rows)
    page.paragraph(row_label(rows[0], [n for n in rows[0]["settings"] if n not in settings]))
    across, (x_path, _) = next(iter(_cost_columns(rows).items()))
    x_axis = x_path, across + " (USD)" * (x_path == _COST)
    for y_axis in _plotted(rows, expectations).items():
        page.figure(_scatter(rows, x_axis, y_axis, expectations))
    page.table(*comparison_table(rows))
    if (seeds := len(rows[0]["runs"])) > 1:
        page.paragraph(f"{_SPREAD_NOTE.format(seeds)} Bars reach the lowest and highest run.")
    if assumed := assumption_rows(all_assumptions(rows)):
        page.table(ASSUMPTION_HEADINGS, assumed)
    for note in all_notes(rows):
        page.paragraph(note)
    for row in rows:
        if row["failure"]:
            page.heading(f"What went wrong with {row_label(row, settings)}")
            page.preformatted(row["failure"])
    page.write(path)


def _plotted(
    rows: Sequence[Row], expectations: Sequence[Expectation]
) -> dict[tuple[str, ...], str]:
    """The figures to set against cost, with their titles: those expected of, or else a wait."""
    paths = [each.path for each in expectations if each.path not in (_COST, _HOURS)]
    if paths:
        return {path: ".".join(path) for path in paths}
    if served := next(iter(rows[0].get("serve", ())), None):
        return {("serve", served, "latency_s", "p95"): f"p95 latency of {served} (seconds)"}
    return {("mean_wait_s",): "Mean wait (seconds)"}


def _scatter(
    rows: Sequence[Row],
    x_axis: tuple[tuple[str, ...], str],
    y_axis: tuple[tuple[str, ...], str],
    expectations: Sequence[Expectation],
) -> Any:
    """A point for each row, hollow if it misses an expectation, and a line at each bound."""
    import plotly.graph_objects as go

    from fakecluster.report.page import label

    (x_path, x_title), (y_path, y_title) = x_axis, y_axis
    figure, settings = go.Figure(), varied_settings(rows)
    symbols = ("circle", "square", "diamond", "triangle-up", "x")
    drawn = (row for row in rows if not row["failure"] and _at(row, y_path) is not None)
    for number, row in enumerate(drawn):
        is_unmet = bool(row.get("unmet_expectations"))
        figure.add_scatter(
            x=[_at(row, x_path)],
            y=[_at(row, y_path)],
            error_x=_range_bar(row, x_path),
            error_y=_range_bar(row, y_path),
            name=label(row_label(row, settings)) + " (unmet)" * is_unmet,
            mode="markers+text",
            text=["unmet" * is_unmet],
            textposition="top center",
            textfont={"color": UNMET_COLOUR},
            marker={
                "size": 12,
                "symbol": symbols[number % len(symbols)] + "-open" * is_unmet,
                "opacity": 0.85,
            },
            hoverlabel={"namelength": -1},
        )
    for each in expectations:
        if add_line := {x_path: figure.add_vline, y_path: figure.add_hline}.get(each.path):
            line = {"color": UNMET_COLOUR, "dash": "dot", "width": 1}
            add_line(each.limit, line=line, annotation_text=label(each.text))
    figure.update_layout(
        xaxis_title=x_title,
        yaxis={"title": label(y_title), "rangemode": "tozero"},
        showlegend=True,
        margin={"t": 20},
    )
    return figure


def _at(figures: Any, path: tuple[str, ...]) -> Any:
    """The figure at this path, or None if the row lacks it, as it may another file's pool."""
    for key in path:
        figures = None if figures is None else figures.get(key)
    return figures


def _failed_runs(row: Row) -> int:
    return sum(bool(run["failure"]) for run in row["runs"])


def _with_spread(row: Row, path: tuple[str, ...], show: Callable[[float], str]) -> str:
    if (mean := _at(row, path)) is None:
        return UNKNOWN
    ci95 = _at(row["spread"], path)["ci95"]
    return show(mean) + (f" ±{show(ci95)}" if ci95 else "")


def _range_bar(row: Row, path: tuple[str, ...]) -> dict[str, Any]:
    mean, spread = _at(row, path), _at(row["spread"], path)
    return {"array": [spread["max"] - mean], "arrayminus": [mean - spread["min"]], "thickness": 1}


def _flattened(row: Row) -> Iterator[tuple[str, object]]:
    yield from row["settings"].items()
    yield "seeds", len(row["runs"])
    yield "failed_runs", _failed_runs(row)
    yield "cost_leaves_out_head", row["cost_leaves_out_head"]
    yield from _leaves({name: row[name] for name in row["spread"]})
    for path in _SPREAD_IN_CSV:
        for name, value in _at(row["spread"], path).items():
            yield ".".join((*path, name)), value


def _leaves(figures: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
