"""A workload's `serve` list."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Mapping

from fakecluster.formats.clusters.leaves import READ, UNKNOWN, Row, Table, look_up
from fakecluster.formats.clusters.serve_keys import DEPLOYMENT
from fakecluster.formats.faults import read_duration_s
from fakecluster.formats.values import Checker, Value, printable, quoted, unknown_key
from fakecluster.formats.workloads.chance import read_is_even, read_spread
from fakecluster.formats.workloads.traffic_files import TrafficFiles
from fakecluster.spec.chance import Rate, Spread
from fakecluster.spec.traffic import MAX_REQUESTS, RequestLog, Slo, Traffic, reached_from
from fakecluster.spec.workload import describe_cycle, find_cycle

_OF_ARRIVALS = ("until", "arrivals", "scale", "series")
_KEYS = (
    *("deployment", "traffic", *_OF_ARRIVALS),
    *("latency", "startup", "concurrency", "calls", "timeout", "slo", "options"),
)
_PERCENTILE = re.compile(r"p([1-9]\d?(?:\.\d+)?)")
_USUAL_PERCENT = 95
_MOST_ENTRIES = 200  # calls are followed by recursion


def read_traffic(listed: Value, check: Checker) -> tuple[tuple[Traffic, ...], list[str]]:
    """The entries, and notes on how their files were read."""
    found: dict[str, Traffic] = {}
    entries: dict[str, Value] = {}
    for entry in check.items(listed):
        traffic = _traffic(entry, check)
        if traffic.deployment in found:
            cause = f"{quoted(traffic.deployment)} has two entries."
            check.add(entry["deployment"].problem(cause, "Join their traffic in one."))
        found[traffic.deployment], entries[traffic.deployment] = traffic, entry
    if len(found) > _MOST_ENTRIES:
        check.reject(listed, f"at most {_MOST_ENTRIES} entries")
    _check_calls(found, entries, check)
    if check.problems:
        return tuple(found.values()), []
    files = TrafficFiles()
    for name, entry in entries.items():
        if isinstance(entry["traffic"].data, str):
            columns = [c for each in reached_from(name, found) for c in found[each].latency_per_s]
            files.read(found[name], entry, columns)
    for name, arrivals in files.on_one_clock().items():
        fitted = _as_asked(arrivals, entries[name], check)
        found[name] = dataclasses.replace(found[name], arrivals=fitted)
    for name, entry in entries.items():
        _check_latency(name, found, entry, check)
    if _expected_requests(found) > MAX_REQUESTS:
        cause = f"the traffic passes the limit of {MAX_REQUESTS:,} requests."
        check.add(listed.problem(cause, "Lower the rates, or end it sooner."))
    return tuple(found.values()), files.notes


def _traffic(entry: Value, check: Checker) -> Traffic:
    """The entry, without the arrivals that a file holds."""
    check.mapping(entry, known=_KEYS)
    name = check.text(check.required(entry["deployment"], "Name one of serveConfigV2's."), "")
    has_file = isinstance(entry["traffic"].data, str)
    for key in _OF_ARRIVALS:
        if key in entry and not has_file and (entry["traffic"].absent or key == "series"):
            needed = "a file as traffic" if key == "series" else "traffic"
            check.add(entry[key].key_problem(f"{key} needs {needed}.", "Add that, or remove it."))
    if (timeout_s := read_duration_s(entry["timeout"], check)) == 0:
        check.reject(entry["timeout"], "a time above 0")
    _check_options(entry["options"], DEPLOYMENT, check)
    latency, per_s = _latency(entry["latency"], check)
    return Traffic(
        deployment=name,
        place=entry["deployment"].problem(""),
        arrivals=None if has_file or entry["traffic"].absent else _steps(entry, check),
        scale=check.number(entry["scale"], 1),
        latency=latency,
        latency_per_s=per_s,
        startup_s=read_duration_s(entry["startup"], check) or 0,
        concurrency=check.count(entry["concurrency"], None, minimum=1),
        calls=tuple(
            tuple(check.text(check.required(each), "") for each in _one_or_more(step))
            for step in _one_or_more(entry["calls"])
            if step.data != []
        ),
        timeout_s=timeout_s,
        slo=_slo(entry["slo"], check),
        options=entry["options"].plain(),
    )


def _one_or_more(value: Value) -> list[Value]:
    return value.data if isinstance(value.data, list) else [value] * (not value.absent)


def _steps(entry: Value, check: Checker) -> Rate:
    listed = entry["traffic"]
    until = check.required(entry["until"], "Say when it ends, such as 1h.")
    until_s = read_duration_s(until, check)
    if listed.data == []:
        check.add(listed.problem("there are no steps.", "List one, such as {at: 0s, rps: 5}."))
    steps: list[tuple[float, float]] = []
    for step in check.items(listed):
        check.mapping(step, known=("at", "rps"))
        at_s = read_duration_s(step["at"], check) or 0
        if steps and at_s <= steps[-1][0]:
            check.add(step["at"].problem("this is not after the step before.", "Order the steps."))
        elif until_s is not None and at_s >= until_s:
            check.add(step["at"].problem("this is not before `until`.", "Move one of them."))
        steps.append((at_s, check.number(check.required(step["rps"]), 0)))
    return Rate(tuple(steps) or ((0, 0),), until_s or 0, read_is_even(entry["arrivals"], check))


def _as_asked(arrivals: Rate | RequestLog, entry: Value, check: Checker) -> Rate | RequestLog:
    """A file's arrivals under the entry's `until` and `arrivals`."""
    asked_s = read_duration_s(entry["until"], check)
    until_s = arrivals.until_s if asked_s is None else asked_s
    if isinstance(arrivals, Rate):
        steps = tuple(
            step for step in (*arrivals.steps, (arrivals.until_s, 0)) if step[0] < until_s
        )
        return Rate(steps or ((0, 0),), until_s, read_is_even(entry["arrivals"], check))
    if "arrivals" in entry:
        cause = "the file says when each request arrives."
        check.add(entry["arrivals"].key_problem(cause, "Remove arrivals."))
    if asked_s is None:
        return arrivals
    kept = sum(at_s < until_s for at_s in arrivals.times_s)
    columns = {name: values[:kept] for name, values in arrivals.columns.items()}
    return RequestLog(arrivals.times_s[:kept], until_s, arrivals.latencies_s[:kept], columns)


def _latency(value: Value, check: Checker) -> tuple[Spread, dict[str, float]]:
    """The part that every request has, and the time for each unit of a log's columns."""
    if "per" not in value and "base" not in value:
        return read_spread(value, check), {}
    check.mapping(value, known=("base", "per"))
    per = check.required(value["per"], "Give a time by column, such as {output_tokens: 20ms}.")
    times = check.mapping(per).items()
    per_s = {name: read_duration_s(check.required(each), check) or 0 for name, each in times}
    return read_spread(value["base"], check), per_s


def _slo(value: Value, check: Checker) -> Slo | None:
    percent: float = _USUAL_PERCENT
    if isinstance(value.data, dict):
        if len(value.data) != 1 or not (match := _PERCENTILE.fullmatch(next(iter(value.data)))):
            check.reject(value, "a time, or one percentile such as {p99: 2s}")
            return None
        percent, value = float(match[1]), check.required(value[match[0]])
    limit_s = read_duration_s(value, check)
    return None if limit_s is None else Slo(percent, limit_s)


def _check_options(options: Value, table: Table, check: Checker) -> None:
    """Serve ignores a key that it does not know, which would hide a misspelling."""
    for key, entry in check.mapping(options).items():
        if (row := look_up(table, key)) is UNKNOWN or key == "name":
            known = [name for name in " ".join(table).split() if name != "name"]
            check.add(unknown_key(key, entry, known))
        elif not isinstance(row, Row):
            _check_options(entry, row, check)
        elif row is not READ:
            check.add(entry.key_problem(f"{key} has no effect on a stand-in.", "Remove it."))


def _check_calls(
    found: Mapping[str, Traffic], entries: Mapping[str, Value], check: Checker
) -> None:
    called = {name for traffic in found.values() for name in traffic.callees}
    for name, traffic in found.items():
        for callee in (each for each in traffic.callees if each not in found):
            remedy = "Add one, with its latency."
            check.add(entries[name]["calls"].problem(f"{quoted(callee)} has no entry.", remedy))
        if name not in called:
            remedy = "Name a file, list steps such as {at: 0s, rps: 5}, or have another call it."
            check.required(entries[name]["traffic"], remedy)
    if cycle := find_cycle({name: traffic.callees for name, traffic in found.items()}):
        cause = describe_cycle([printable(name) for name in cycle], "deployments call")
        check.add(entries[cycle[0]]["calls"].problem(cause, "Remove one of these calls."))


def _check_latency(name: str, found: Mapping[str, Traffic], entry: Value, check: Checker) -> None:
    """Each request that reaches the deployment must have a latency."""
    traffic = found[name]
    senders = [
        x for x in found.values() if x.arrivals and name in reached_from(x.deployment, found)
    ]
    if traffic.latency_per_s and not all(isinstance(x.arrivals, RequestLog) for x in senders):
        cause = "only a file with a row for each request has columns."
        check.add(entry["latency"]["per"].key_problem(cause, "Give one time, or {p50, p95}."))
    own_s = traffic.arrivals.latencies_s if isinstance(traffic.arrivals, RequestLog) else ()
    if not (own_s and None not in own_s and len(senders) == 1) and not traffic.calls:
        check.required(entry["latency"], "Say how long one request takes, such as 200ms.")


def _expected_requests(found: Mapping[str, Traffic]) -> float:
    @functools.cache
    def with_its_calls(name: str) -> float:
        return 1.0 + sum(map(with_its_calls, found[name].callees))

    senders = ((name, x.arrivals, x.scale) for name, x in found.items() if x.arrivals)
    return sum(arrivals.expected * scale * with_its_calls(x) for x, arrivals, scale in senders)
