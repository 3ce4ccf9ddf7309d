"""The parts of a workload that leave something to chance: rates, and durations with a spread."""

from __future__ import annotations

import math

from fakecluster.formats.faults import read_duration_s, read_moment_s
from fakecluster.formats.values import Checker, Value
from fakecluster.spec.chance import Rate, Spread
from fakecluster.spec.units import parse_amount, parse_duration_s

_WIDEST_SPREAD = 1000  # p95 over p50. Beyond it, single draws would last for years


def read_spread(value: Value, check: Checker) -> Spread:
    """One time, or `{p50, p95}`. It is zero if absent or wrong."""
    if not isinstance(value.data, dict):
        fixed_s = read_duration_s(value, check) or 0
        return Spread(fixed_s, fixed_s)
    check.mapping(value, known=("p50", "p95"))
    p50_s, p95_s = (read_duration_s(check.required(value[key]), check) for key in ("p50", "p95"))
    if p50_s is None or p95_s is None:
        return Spread()
    if not p50_s <= p95_s <= _WIDEST_SPREAD * p50_s:
        check.reject(value["p95"], f"a time from p50 up to {_WIDEST_SPREAD:,} times p50")
        return Spread()
    return Spread(p50_s, p95_s)


def read_is_even(value: Value, check: Checker) -> bool:
    kind = check.text(value, "poisson").lower()
    if kind not in ("poisson", "even"):
        check.reject(value, "poisson or even")
    return kind == "even"


def read_job_rate(entry: Value, at_s: float, check: Checker) -> Rate | None:
    """How the copies of a job arrive, counted from its `at`. None if it has no `rate`."""
    if entry["rate"].absent:
        for key in ("until", "arrivals"):
            if key in entry:
                check.add(entry[key].key_problem(f"{key} needs a rate.", "Add one, such as 10/h."))
        return None
    per_s = check.parsed(entry["rate"], _parse_rate, "a rate above 0, such as 10/h or 3/5m", 1.0)
    if "count" not in entry:
        check.required(entry["until"], "Say when the arrivals end, such as 8h, or give a count.")
    until_s = read_moment_s(entry["until"], check)
    if until_s is not None and until_s <= at_s:
        check.add(entry["until"].problem("this is not after `at`.", "Move one of them."))
    length_s = math.inf if until_s is None else max(until_s - at_s, 0)
    is_endless = until_s is None and "count" not in entry  # which has been noted
    return Rate(
        ((0, per_s),), 0 if is_endless else length_s, read_is_even(entry["arrivals"], check)
    )


def _parse_rate(value: object) -> float:
    """How many in a second, from text such as `10/h`."""
    count, _, period = (part.strip() for part in str(value).partition("/"))
    period_s = parse_duration_s(f"1{period}" if period.isalpha() else period)
    if not (period_s and parse_amount(count)):
        raise ValueError("the rate is not above 0")
    return parse_amount(count) / period_s
