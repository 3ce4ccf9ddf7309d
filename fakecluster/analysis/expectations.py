"""Conditions on a run's summary, such as `makespan<45m`."""

from __future__ import annotations

import dataclasses
import math
import operator
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from fakecluster.analysis.summary import Summary
from fakecluster.errors import InputError, Problem, unknown_name
from fakecluster.spec.traffic import Slo
from fakecluster.spec.units import number_or_nan, parse_duration_s
from fakecluster.spec.workload import Workload

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_FIGURES = (
    *("makespan_s", "cost_usd", "wait_s.p50", "wait_s.p95", "wait_s.max", "end_s"),
    *("peak_workers", "final_workers", "launches", "restarts", "missed_deadlines"),
    *("finished_jobs", "unfinished_jobs", "mean_wait_s", "idle_cost_usd", "billed_hours"),
)
_SERVE_FIGURES = (
    *("requests", "failed", "peak_replicas", "within_slo", "missed_minutes"),
    *("latency_s.p50", "latency_s.p95", "latency_s.p99", "latency_s.max"),
)
_OF_ALL = "latency_of_all_s"  # which an expectation of latency is about
_LEAST_MISS = 1e-6
_PER_POOL, _PER_DEPLOYMENT = "node_seconds.", "serve."


@dataclass(frozen=True)
class Expectation:
    """A bound on the figure of a run's summary that `path` leads to."""

    text: str
    path: tuple[str, ...]
    comparison: str
    limit: float

    @property
    def is_time(self) -> bool:
        return _is_time(self.path)

    @property
    def percent(self) -> float | None:
        """Which percentile of the jobs' waits or of the requests' latencies it is about, if any."""
        if self.path[0] != "wait_s" and _OF_ALL not in self.path:
            return None
        return 100 if self.path[-1] == "max" else float(self.path[-1].removeprefix("p"))

    def misses(self, times_s: Iterable[float]) -> int:
        """How many of these waits or latencies are not within the limit."""
        holds = _COMPARISONS[self.comparison]
        return sum(not holds(round(time_s, 6), self.limit) for time_s in times_s)

    def allowed_misses(self, count: int) -> int:
        """How many of so many may miss an upper bound on a percentile."""
        return count - math.ceil(count * (self.percent or 100) / 100)

    def figure(self, summary: Summary) -> float | None:
        """None if the run has no such figure."""
        found: Any = summary
        for key in self.path:
            found = found.get(key, 0)
        return cast(float | None, found)

    def excess(self, summary: Summary, waits_s: Sequence[float]) -> float:
        """How far the run misses, as a share of what is allowed. If it is met, from 0 down to -1.

        A percentile of waits jumps from nothing to a whole boot, so the late jobs are counted.
        """
        figure, is_met = self.figure(summary), not self.complaint(summary)
        allowed, used = self.limit, math.inf if figure is None else figure
        if self.path[0] == "wait_s" and self.percent != 100 and "<" in self.comparison:
            allowed, used = self.allowed_misses(len(waits_s)) + 0.5, self.misses(waits_s)
        elif self.path[-1] == "within_slo" and ">" in self.comparison:
            allowed, used = 1 - allowed, 1 - used
        elif ">" in self.comparison:
            allowed, used = used, allowed
        if "<" in self.comparison or ">" in self.comparison:
            share = used / allowed - 1 if allowed else used or -1
        else:
            share = -1 if is_met else abs(used - allowed) / max(allowed, 1)
        return min(max(share, -1), 0) if is_met else max(share, _LEAST_MISS)

    def complaint(self, summary: Summary, unpriced: Sequence[str] = ()) -> str | None:
        """What to tell the user, unless it is met. `unpriced` are worker pools that ran."""
        if summary.get("missed_faults"):
            return f"Expected {self.text}, but a fault that was asked for never happened."
        figure = self.figure(summary)
        if figure is None and _OF_ALL in self.path:
            served = summary["serve"][self.path[1]]
            failed = f"{served['failed']:,.10g} of {served['requests']:,.10g} requests failed"
            is_met = _COMPARISONS[self.comparison](math.inf, self.limit)
            return None if is_met else f"Expected {self.text}, but {failed}, and count as too late."
        if figure is None and summary["makespan_s"] is None:
            return f"Expected {self.text}, but the run failed, and so has no {self.path[0]}."
        if figure is None:
            return (
                f"Expected {self.text}, but the cost is unknown: there is no price for "
                f"{', '.join(unpriced) or 'the head'}."
            )
        if _COMPARISONS[self.comparison](figure, self.limit):
            return None
        return f"Expected {self.text}, but {'.'.join(self.path)} is {figure:.10g}."


def parse_expectation(
    text: str, pools: Collection[str], deployments: Collection[str] = ()
) -> Expectation:
    """A figure may drop its unit (`cost`, `wait.p95`), and a time may have one (`45m`)."""
    match = re.fullmatch(r"(.+?)(<=|>=|==|!=|<|>|=)([^<>=]+)", text)
    try:
        if match is None:
            raise ValueError("it is not a comparison")
        name = match[1].strip()
        is_served = name.startswith(_PER_DEPLOYMENT)
        path = _serve_path(name, deployments) if is_served else _path(name, pools)
        parse_number = _share if path[-1] == "within_slo" else _number
        limit = parse_duration_s(match[3]) if _is_time(path) else parse_number(match[3])
    except ValueError as error:
        remedy = "Write, in quotes, something like 'makespan<45m', 'cost<=12' or 'wait.p95<2m'."
        cause = f"{text!r}: {str(error).rstrip('.')}."
        raise InputError(Problem("--expect", cause, remedy)) from None
    return Expectation(text, path, match[2], limit)


def with_slos(workload: Workload, expectations: Sequence[Expectation]) -> Workload:
    """Where traffic has no SLO, make one of the first bound on a percentile of its latency.

    Raises an InputError if an expectation needs an SLO that there is not.
    """
    entries = {each.deployment: each for each in workload.traffic}
    served = [each for each in expectations if each.path[0] == "serve"]
    for each in served:
        entry, is_bound = entries[each.path[1]], each.comparison in ("<", "<=")
        if not entry.slo and is_bound and each.path[2] == _OF_ALL and each.path[3] != "max":
            slo = Slo(float(each.path[3].removeprefix("p")), each.limit)
            entries[entry.deployment] = dataclasses.replace(entry, slo=slo)
    for each in served:
        if each.path[2] in ("within_slo", "missed_minutes") and not entries[each.path[1]].slo:
            cause = f"{each.text!r}: the deployment has no SLO."
            remedy = "Give it one in the workload, such as slo: {p95: 2s}."
            raise InputError(Problem("--expect", cause, remedy))
    return dataclasses.replace(workload, traffic=tuple(entries.values()))


def _is_time(path: Sequence[str]) -> bool:
    return path[2 * (path[0] == "serve")].endswith(("_s", "_seconds"))


def _path(name: str, pools: Collection[str]) -> tuple[str, ...]:
    if name.startswith(_PER_POOL):
        if (pool := name.removeprefix(_PER_POOL)) not in pools:
            raise unknown_name("pool", pool, pools)
        return ("node_seconds", pool)
    for figure in _FIGURES:
        if _words(name) == _words(figure):
            return tuple(figure.split("."))
    raise unknown_name("figure", name, [*_FIGURES, f"{_PER_POOL}POOL", "serve.DEPLOYMENT.FIGURE"])


def _serve_path(name: str, deployments: Collection[str]) -> tuple[str, ...]:
    rest = name.removeprefix(_PER_DEPLOYMENT)
    deployment = max((d for d in deployments if rest.startswith(f"{d}.")), key=len, default=None)
    if deployment is None:
        raise unknown_name("deployment", rest.partition(".")[0], deployments)
    for figure in _SERVE_FIGURES:
        if _words(rest.removeprefix(f"{deployment}.")) == _words(figure):
            return ("serve", deployment, *figure.replace("latency_s", _OF_ALL).split("."))
    raise unknown_name("figure", rest.removeprefix(f"{deployment}."), _SERVE_FIGURES)


def _words(name: str) -> set[str]:
    return set(re.split(r"[._ -]", name.lower())) - {"s", "usd"}


def _number(text: str) -> float:
    if not (number := number_or_nan(text.strip().removeprefix("$"))) >= 0:
        raise ValueError(f"{text.strip()!r} is not a number of 0 or more")
    return number


def _share(text: str) -> float:
    digits, percent, _ = text.partition("%")
    if (share := round(_number(digits) / (100 if percent else 1), 12)) > 1:
        raise ValueError(f"{text.strip()!r} is not a share such as 0.99 or 99%")
    return share
