"""The file that an entry names as its `traffic`. Its content tells which kind it is."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from fakecluster.errors import InputError
from fakecluster.formats.source import read_source
from fakecluster.formats.values import Value, printable
from fakecluster.formats.workloads.prometheus import read_range_query
from fakecluster.formats.workloads.traffic_table import Wanted, read_traffic_table
from fakecluster.spec.chance import Rate
from fakecluster.spec.traffic import RequestLog, Traffic
from fakecluster.spec.units import format_clock
from fakecluster.spec.workload import EARLIEST_DATE_S


class TrafficFiles:
    """The files of one workload."""

    def __init__(self) -> None:
        self._found: dict[str, Rate | RequestLog] = {}  # with the file's own times, by deployment
        self.notes: list[str] = []

    def read(self, traffic: Traffic, entry: Value, columns: Sequence[str]) -> None:
        """Read an entry's file, with these columns of a log. Its path starts at the workload."""
        path, series, deployment = entry["traffic"], entry["series"].raw, traffic.deployment
        file = Path(path.source).parent / path.raw
        if not os.path.isfile(file):
            remedy = "Write a list of steps, or the path of a file beside the workload."
            raise InputError(path.problem(f"traffic is {path.shown}, which is no file.", remedy))
        source, remarks = read_source(file), list[str]()
        arrivals: Rate | RequestLog
        if file.suffix.lower() == ".json" or source.text.lstrip().startswith(('{"', "{\n", "{ ")):
            arrivals = read_range_query(source, deployment, series, remarks)
        else:
            wanted = Wanted(series or deployment, bool(series), columns, not traffic.latency_per_s)
            arrivals = read_traffic_table(source, wanted, remarks)
        self._found[deployment] = arrivals
        kind = "rates, for about" if isinstance(arrivals, Rate) else "a row for each of"
        length = format_clock(arrivals.until_s - _origin_s(arrivals))
        count = f"has {kind} {arrivals.expected:,.0f} requests in {length}."
        self.notes.append(" ".join((printable(path.raw), count, *remarks)))

    def on_one_clock(self) -> dict[str, Rate | RequestLog]:
        """The arrivals, with dates as times since the first. Files that overlap share one."""
        moved: dict[str, Rate | RequestLog] = {}
        origin_s = end_s = 0.0
        for name, arrivals in sorted(self._found.items(), key=lambda item: _origin_s(item[1])):
            if _origin_s(arrivals) > end_s:
                origin_s = _origin_s(arrivals)
            end_s = max(end_s, arrivals.until_s)
            moved[name] = _since(origin_s, arrivals)
        return moved


def _origin_s(arrivals: Rate | RequestLog) -> float:
    """The first date, or 0 if the file has times since the start."""
    first_s = arrivals.steps[0][0] if isinstance(arrivals, Rate) else arrivals.times_s[0]
    return first_s if first_s >= EARLIEST_DATE_S else 0


def _since(origin_s: float, arrivals: Rate | RequestLog) -> Rate | RequestLog:
    until_s = round(arrivals.until_s - origin_s, 6)
    if isinstance(arrivals, Rate):
        return Rate(tuple((round(at_s - origin_s, 6), x) for at_s, x in arrivals.steps), until_s)
    times_s = tuple(round(at_s - origin_s, 6) for at_s in arrivals.times_s)
    return dataclasses.replace(arrivals, times_s=times_s, until_s=until_s)
