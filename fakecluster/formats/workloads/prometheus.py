"""Rates of requests, from the JSON with which Prometheus answers a range query."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict

from fakecluster.errors import InputError
from fakecluster.formats.documents import parse_document
from fakecluster.formats.source import Source
from fakecluster.formats.times import parse_moment_s
from fakecluster.formats.values import Checker, Value, printable, quoted
from fakecluster.spec.chance import Rate

_QUERY = "Save what /api/v1/query_range answers for sum(rate(YOUR_COUNTER[1m]))."
_RATE_NAME = re.compile(r":|rate|[rq]ps|per_sec")
_COUNTER_NAME = re.compile(r"(_total|_count|_counter|_num_\w*requests)$")
_ROUNDING = 1.5  # a longer gap than this many steps has lost a sample


def read_range_query(source: Source, deployment: str, series: str, remarks: list[str]) -> Rate:
    """The sum of the series that belong to the deployment. A sample holds for one step."""
    root, check = parse_document(source, octal=False), Checker()
    result = root["data"]["result"]
    if root["status"].raw == "error":
        cause = f"the query failed: {printable(root['error'].raw, 300)}"
        raise InputError(root["status"].problem(cause, _QUERY))
    if root["data"]["resultType"].raw != "matrix" or not isinstance(result.data, list):
        raise InputError(root.problem("this is not the answer to a range query.", _QUERY))
    chosen = _chosen(result, deployment, series)
    rates: defaultdict[float, float] = defaultdict(float)
    for each in chosen:
        for at_s, rate in _rates(each, check):
            rates[at_s] += rate
    check.finish()
    if len(rates) < 2:
        raise InputError(result.problem("there are fewer than two samples.", _QUERY))
    times_s = sorted(rates)
    step_s = min(later_s - at_s for at_s, later_s in itertools.pairwise(times_s))
    gaps_s = [a + step_s for a, b in itertools.pairwise(times_s) if b - a > _ROUNDING * step_s]
    if len(chosen) > 1:
        remarks.append(f"It is the sum of {len(chosen):,} series.")
    if gaps_s:
        remarks.append("Where samples are missing, there is no traffic.")
    steps = sorted([*rates.items(), *((at_s, 0) for at_s in gaps_s)])
    return Rate(tuple(steps), times_s[-1] + step_s)


def _chosen(result: Value, deployment: str, series: str) -> list[Value]:
    """Those with `series` as a label's value, or else those of the deployment, or else all."""
    if series:
        chosen = [x for x in result if series in (label.raw for label in x["metric"])]
    elif len({each["metric"]["deployment"].raw for each in result}) > 1:
        chosen = [each for each in result if deployment in _names(each["metric"])]
    else:
        return list(result)
    if not chosen:
        labels = sorted({label.raw for each in result for label in each["metric"]})
        remedy = f"Choose with `series` in the workload: {printable(', '.join(labels), 300)}."
        cause = f"no series has the label {quoted(series or deployment)}."
        raise InputError(result.problem(cause, remedy))
    return chosen


def _names(labels: Value) -> tuple[str, str]:
    return labels["deployment"].raw, f"{labels['application'].raw}:{labels['deployment'].raw}"


def _rates(series: Value, check: Checker) -> list[tuple[float, float]]:
    """Each sample's time and rate. A counter's rate is its rise until the next sample."""
    samples: dict[float, float] = {}
    for sample in check.items(check.required(series["values"])):
        if not (isinstance(sample.data, list) and len(sample.data) == 2):
            check.reject(sample, "a time and a value")
            continue
        time, value = sample.data
        at_s = check.parsed(check.required(time), parse_moment_s, "seconds since 1970", 0.0)
        if at_s in samples:
            check.add(time.problem("the series has this time twice.", "Remove one sample."))
        if value.raw != "NaN":
            samples[at_s] = check.number(check.required(value), math.nan)
    name = series["metric"]["__name__"]  # which rate() and sum() drop
    if _COUNTER_NAME.search(name.raw) and ":" not in name.raw and "ongoing" not in name.raw:
        return [
            (at_s, (later - count if later >= count else later) / (later_s - at_s))  # or a reset
            for (at_s, count), (later_s, later) in itertools.pairwise(sorted(samples.items()))
        ]
    if name.raw and not _RATE_NAME.search(name.raw):
        check.add(name.problem(f"{name.shown} is neither a rate nor a counter.", _QUERY))
    elif not name.raw and _only_rises([samples[at_s] for at_s in sorted(samples)]):
        cause = "this looks like a sum of counters: whole numbers that are large and only rise."
        check.add(series["values"].problem(cause, _QUERY))
    return list(samples.items())


def _only_rises(values: list[float]) -> bool:
    is_rising = len(values) > 2 and values == sorted(values) and values[-1] > values[0]
    return is_rising and values[-1] >= 1000 and not any(value % 1 for value in values)
