"""A recommendation as text and as a page. Both are made from its JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fakecluster.analysis.expectations import Expectation
from fakecluster.record.run import Assumption
from fakecluster.report.comparison import UNMET_COLOUR, comparison_table
from fakecluster.report.figures import (
    ASSUMPTION_HEADINGS,
    UNKNOWN,
    aligned,
    assumption_rows,
    assumptions_text,
    format_duration,
    format_hours,
    format_usd,
    hours_caption,
)
from fakecluster.spec.text import escaped

Advice = Mapping[str, Any]
_Table = tuple[list[str], list[list[str]]]
_SAMPLES = {
    "drawn": "samples that the search did not use, each with new arrivals",
    "shuffled": "samples that the search did not use, each with its gaps between arrivals shuffled",
    None: "other seeds. The work was the same in all, since it has no arrivals to draw anew",
}


def _best_caption(advice: Advice) -> str:
    return "Recommended" if advice["met"] else "Nearest"


def _hours_caption(advice: Advice) -> str:
    return hours_caption("machine_seconds" in advice["best"])


def _value(setting: Advice, value: Any) -> str:
    if value is None:
        return "unset"
    return format_duration(value) if setting["unit"] == "s" else str(value)


def _settings_table(advice: Advice) -> _Table:
    rows = []
    for each in advice["settings"]:
        today, best = (_value(each, each[name]) for name in ("today", "best"))
        tried = [_value(each, value) for value in each["tried"]]
        is_list = len(tried) <= 3 or isinstance(each["tried"][0], str)
        span = ", ".join(tried) if is_list else f"{tried[0]} to {tried[-1]}"
        rows.append([each["name"], today, "same" if each["best"] == each["today"] else best, span])
    return ["Setting", "Today", _best_caption(advice), "Searched"], rows


def _figures_table(advice: Advice) -> _Table:
    named = {"Today": advice["today"], _best_caption(advice): advice["best"]}
    return comparison_table([{**row, "settings": {"": name}} for name, row in named.items()])


def _expectation(each: Advice) -> Expectation:
    return Expectation(each["text"], tuple(each["path"]), each["comparison"], each["limit"])


def _shown(expectation: Expectation, figure: float | None) -> str:
    if figure is None:
        return "-"
    return format_duration(figure) if expectation.is_time else f"{round(figure, 4):,g}"


def _expectations_table(advice: Advice) -> _Table:
    rows = []
    for each in advice["expectations"]:
        expectation = _expectation(each)
        rows.append(
            [each["text"], *(_shown(expectation, each[name]) for name in ("today", "best"))]
        )
        if each["unseen"]:
            known = sorted(figure for figure in each["unseen"] if figure is not None)
            ends = dict.fromkeys(_shown(expectation, figure) for figure in known[:1] + known[-1:])
            rows[-1] += [" to ".join(ends), f"{each['held']} of {len(each['unseen'])}"]
    unseen = ["On other seeds", "Held"] if advice["unseen"] else []
    return ["Expected", "Today", _best_caption(advice), *unseen], rows


def _verdict(advice: Advice) -> Iterator[str]:
    """The sentences that sum it up."""
    if advice["unseen"] and not advice["met"]:
        yield "These settings meet the expectations on this sample, but not on most others."
    elif not (advice["met"] or advice["best"]["unmet_expectations"] or advice["best"]["failure"]):
        yield "These settings meet the expectations, but their cost is unknown."
    elif not advice["met"]:
        yield f"None of the {len(advice['trials'])} settings tried meets the expectations."
    elif all(each["best"] == each["today"] for each in advice["settings"]):
        yield "Keep today's settings: none that was tried is worth a change."
    else:
        yield _saving(advice)
    if advice["measure"] != "cost_usd":
        hours = _hours_caption(advice).lower()
        yield f"Prices are missing, so the search lowers {hours}. Give them with --price."
    if advice["limits"]:
        yield f"What limits the nearest: {'; '.join(advice['limits'])}."
    if unseen := advice["unseen"]:
        held = f"{unseen['held']} of {unseen['samples']}"
        yield f"The expectations held on {held} {_SAMPLES[unseen['arrivals']]}."
        yield f"Slower boots: {_borne(advice['bears']['boot'])}."
        yield f"More load: {_borne(advice['bears']['load'])}."


def _saving(advice: Advice) -> str:
    if (saving := advice["saving"]) is None:
        return "These settings meet the expectations. Today's run has no figure to set beside them."
    is_money, today = advice["measure"] == "cost_usd", advice["today"][advice["measure"]]
    hours = f"{format_hours(abs(saving))} {_hours_caption(advice).lower()}"
    amount = format_usd(abs(saving)) if is_money else hours
    amount += f" ({abs(saving) / today:.0%})" if today else ""
    if saving >= 0:
        return f"These settings save {amount} on this workload."
    why = "keep more workers up after it, or have less margin"
    if advice["today"]["unmet_expectations"]:
        why = "miss the expectations"
    return f"On this workload these settings take {amount} more than today's, which {why}."


def _borne(factors: Advice | None) -> str:
    if factors is None:
        return f"{UNKNOWN}, since this workload cannot be enlarged"
    holds, fails = (
        factor and f"+{factor - 1:.0%}" for factor in (factors["holds_at"], factors["fails_at"])
    )
    if not fails:
        return f"they hold at {holds}, the most that was tried"
    if factors["holds_at"] > 1:
        return f"they hold at {holds}, and fail at {fails}"
    return f"they fail at {fails}, the least that was tried"


def _tables(advice: Advice) -> list[_Table]:
    settings = [_settings_table(advice)] if advice["settings"] else []
    return [*settings, _figures_table(advice), _expectations_table(advice)]


def _assumptions(advice: Advice) -> list[Assumption]:
    return [Assumption(**each) for each in advice["assumptions"]]


def recommendation_text(advice: Advice) -> str:
    tables = (aligned([headings, *rows]) for headings, rows in _tables(advice))
    verdict = "\n".join(map(escaped, _verdict(advice)))
    return "\n\n".join(filter(None, (*tables, verdict, assumptions_text(_assumptions(advice)))))


def write_recommendation_page(path: str | Path, title: str, advice: Advice) -> None:
    from fakecluster.report.page import Page

    page = Page(f"{title}: {_best_caption(advice).lower()} settings")
    for sentence in _verdict(advice):
        page.paragraph(sentence)
    for table in _tables(advice):
        page.table(*table)
    for number, each in enumerate(advice["expectations"]):
        if each["path"][0] != advice["measure"]:
            page.heading(f"Cost against {each['text']}")
            page.figure(_trade_offs(advice, number))
    page.paragraph("The line joins the settings that no other beats on both axes.")
    if unfinished := sum(each[advice["measure"]] is None for each in advice["trials"]):
        page.paragraph(
            f"Of {len(advice['trials'])} settings, {unfinished} are not drawn: their runs failed, "
            "or were stopped once they were certain to miss."
        )
    if assumed := assumption_rows(_assumptions(advice)):
        page.table(ASSUMPTION_HEADINGS, assumed)
    for text in (*advice["notes"], advice["best"]["failure"]):
        if text:
            page.paragraph(text)
    page.write(path)


def front(
    points: Sequence[tuple[float, float]], lower_is_better: bool
) -> list[tuple[float, float]]:
    """Of pairs of a cost and a figure, those that no other beats on both. The cheapest is first."""
    sign, kept = (1 if lower_is_better else -1), list[tuple[float, float]]()
    for cost, figure in sorted(points, key=lambda point: (point[0], sign * point[1])):
        if not kept or sign * figure < sign * kept[-1][1]:
            kept.append((cost, figure))
    return kept


def _trade_offs(advice: Advice, number: int) -> Any:
    import plotly.graph_objects as go

    from fakecluster.report.page import COLOURS, label

    measure, expected = advice["measure"], advice["expectations"][number]
    settings = {each["name"]: each for each in advice["settings"]}
    drawn = [x for x in advice["trials"] if None not in (x[measure], x["figures"][number])]
    figure = go.Figure()
    best = front(
        [(x[measure], x["figures"][number]) for x in drawn], ">" not in expected["comparison"]
    )
    figure.add_scatter(
        x=[cost for cost, _ in best],
        y=[value for _, value in best],
        name="Best trade-offs",
        mode="lines",
        line={"color": COLOURS[-1], "shape": "hv", "width": 1.5},
        hoverinfo="skip",
    )
    for name, is_met, colour in (("Meets all", True, COLOURS[0]), ("Misses", False, UNMET_COLOUR)):
        own = [each for each in drawn if each["met"] == is_met]
        changes = (
            [f"{key}={_value(settings[key], x)}" for key, x in each["changes"].items()]
            for each in own
        )
        figure.add_scatter(
            x=[each[measure] for each in own],
            y=[each["figures"][number] for each in own],
            hovertext=["<br>".join(map(label, each)) or "as today" for each in changes],
            name=name,
            mode="markers",
            marker={"color": colour, "size": 8, "symbol": "circle" if is_met else "circle-open"},
        )
    marked = (
        ("today", "Today", "diamond", COLOURS[1]),
        ("best", _best_caption(advice), "star", COLOURS[2]),
    )
    for key, name, symbol, colour in marked:
        marker = {
            "symbol": symbol,
            "size": 17,
            "color": colour,
            "line": {"width": 1, "color": "#000"},
        }
        figure.add_scatter(
            x=[advice[key][measure]], y=[expected[key]], name=name, mode="markers", marker=marker
        )
    line = {"color": UNMET_COLOUR, "dash": "dot", "width": 1}
    figure.add_hline(expected["limit"], line=line, annotation_text=label(expected["text"]))
    y_title = ".".join(expected["path"]) + " (seconds)" * _expectation(expected).is_time
    # A few settings miss by far, and would flatten all that matters.
    ceiling = 4 * max(expected["limit"], expected["best"] or 0, 1e-9)
    highest = max((each["figures"][number] for each in drawn), default=0)
    figure.update_layout(
        xaxis_title="Cost (USD)" if measure == "cost_usd" else _hours_caption(advice),
        yaxis={"title": label(y_title), "rangemode": "tozero"},
        margin={"t": 20},
    )
    if expected["limit"] and highest > ceiling:
        figure.update_yaxes(range=[-ceiling / 40, max(ceiling, 1.1 * (expected["today"] or 0))])
    return figure
