"""A workload's `serve` list."""

from __future__ import annotations

from fakecluster.formats.faults import read_duration_s
from fakecluster.formats.values import Checker, Value, quoted
from fakecluster.spec.serving import MAX_REQUESTS, Traffic

_KEYS = ("deployment", "latency", "startup", "until", "traffic")


def read_traffic(listed: Value, check: Checker) -> tuple[Traffic, ...]:
    found: dict[str, Traffic] = {}
    requests = 0.0
    for entry in check.items(listed):
        traffic = _traffic(entry, check)
        if traffic.deployment in found:
            cause = f"{quoted(traffic.deployment)} has two entries."
            check.add(entry["deployment"].problem(cause, "Join their traffic in one."))
        found[traffic.deployment] = traffic
        requests += sum((end_s - start_s) * rps for start_s, end_s, rps in traffic.spans())
    if requests > MAX_REQUESTS:
        cause = f"the traffic passes the limit of {MAX_REQUESTS:,} requests."
        check.add(listed.problem(cause, "Lower the rates, or end it sooner."))
    return tuple(found.values())


def _traffic(entry: Value, check: Checker) -> Traffic:
    check.mapping(entry, known=_KEYS)
    name = check.text(check.required(entry["deployment"], "Name one of serveConfigV2's."), "")
    latency = check.required(entry["latency"], "Say how long one request takes, such as 200ms.")
    until_s = read_duration_s(
        check.required(entry["until"], "Say when it ends, such as 1h."), check
    )
    listed = check.required(entry["traffic"], "List steps such as {at: 0s, rps: 5}.")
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
    return Traffic(
        name,
        read_duration_s(latency, check) or 0,
        read_duration_s(entry["startup"], check) or 0,
        until_s or 0,
        tuple(steps) or ((0, 0),),
        entry["deployment"].problem(""),
    )
