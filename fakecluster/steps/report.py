"""A step trace's diagnosis as JSON, and as words and tables for the terminal and the page."""

from __future__ import annotations

import itertools
import statistics
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fakecluster.formats.values import printable
from fakecluster.record.step_trace import (
    NO_STEP,
    TRANSPORTS,
    Operation,
    StepRank,
    Transfer,
    step_label,
)
from fakecluster.report.figures import aligned
from fakecluster.report.numbering import numbered
from fakecluster.steps import diagnosis as analysis
from fakecluster.steps.diagnosis import TIME_QUANTITIES, Spread
from fakecluster.steps.slow_ranks_and_links import SLOW_LINK, SLOW_RANK, Diagnosis, Finding

US_PER_MS = 1000

_MAX_NAME_LENGTH = 40
_MAX_TERMINAL_FINDINGS = 12
_MAX_TERMINAL_RANKS = 32
_MAX_TERMINAL_OPERATIONS = 5


class TitledTable(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


def as_json(diagnosis: Diagnosis) -> dict[str, Any]:
    trace = diagnosis.trace
    return {
        "step_times_us": {str(key): list(time) for key, time in trace.times.items()},
        "stages": [list(stage) for stage in trace.stages],
        "bandwidth": {str(key): _bandwidth_json(own) for key, own in diagnosis.traffic.items()},
        "findings": [_finding_json(finding) for finding in diagnosis.findings],
        "spread": [_spread_json(spread) for spread in diagnosis.spreads],
        "operations": {
            group: {
                name: {step_label(step): [*map(_record_json, own)] for step, own in steps.items()}
                for name, steps in names.items()
            }
            for group, names in analysis.operation_index(trace.operations).items()
        },
    }


def _bandwidth_json(transfers: Mapping[str, Transfer]) -> dict[str, float]:
    fields = {}
    for transport in TRANSPORTS:
        fields[f"{transport} time(ms)"] = transfers[transport].time_ms
        fields[f"{transport} size(mb)"] = transfers[transport].size_mb
        fields[f"{transport} bandwidth(GB/s)"] = round(transfers[transport].gb_per_s, 4)
    return fields


def _record_json(operation: Operation) -> dict[str, float]:
    times = {"start_us": operation.start_us, "elapsed_ms": operation.elapsed_ms}
    return {"rank": operation.rank, **times, **_bandwidth_json(operation.transfers)}


def _finding_json(finding: Finding) -> dict[str, Any]:
    return {**vars(finding), "steps": list(finding.steps), "message": _sentence([finding])}


def _spread_json(spread: Spread) -> dict[str, Any]:
    extremes = {"minimum_at": spread.minimum_at, "maximum_at": spread.maximum_at}
    places = {name: key._asdict() if key else None for name, key in extremes.items()}
    return {**vars(spread), "gap": spread.maximum - spread.minimum, **places}


def as_text(diagnosis: Diagnosis) -> str:
    said = verdicts(diagnosis, _MAX_TERMINAL_FINDINGS)
    counts = "  ".join(f"{name}: {value}" for name, value in facts(diagnosis).items())
    tables = (
        rank_table(diagnosis, _MAX_TERMINAL_RANKS),
        spread_table(diagnosis, by_stage=False),
        operation_table(diagnosis, _MAX_TERMINAL_OPERATIONS),
    )
    return "\n\n".join([counts, "\n".join(said), *(_table_text(one) for one in tables if one.rows)])


def _table_text(table: TitledTable) -> str:
    return f"{table.title}\n{textwrap.indent(aligned([table.headings, *table.rows]), '  ')}"


def facts(diagnosis: Diagnosis) -> dict[str, str]:
    trace = diagnosis.trace
    keys = {*trace.times, *diagnosis.traffic}
    counts = {
        "Ranks": f"{len({key.rank for key in keys}):,}",
        "Steps": f"{len({key.step for key in keys}):,}",
        "Stages": f"{len(trace.stages):,}",
    }
    if trace.times:
        step_us = statistics.fmean(time.duration_us for time in trace.times.values())
        counts["Mean step"] = _amount("compute", step_us)
    return counts


def verdicts(diagnosis: Diagnosis, max_of_a_kind: int) -> list[str]:
    """The findings in words. Ranks that are slow in the same way share a sentence."""
    said: list[str] = []
    for kind, evidence in ((SLOW_RANK, diagnosis.trace.times), (SLOW_LINK, diagnosis.traffic)):
        alike = defaultdict(list)
        for finding in diagnosis.findings:
            if finding.kind == kind:
                alike[_symptom(finding)].append(finding)
        said += map(_sentence, itertools.islice(alike.values(), max_of_a_kind))
        if len(alike) > max_of_a_kind:
            said.append(f"{len(alike) - max_of_a_kind:,} milder cases are in --json.")
        if evidence and not alike:
            said.append(f"No {kind.replace('_', ' ')}.")
    return said


def _sentence(alike: Sequence[Finding]) -> str:
    ranks = numbered("rank", sorted(finding.rank for finding in alike))
    return f"{alike[0].kind.replace('_', ' ').capitalize()}: {ranks}, {_symptom(alike[0])}."


def _symptom(finding: Finding) -> str:
    own, peers = (_amount(finding.quantity, one) for one in (finding.value, finding.peer_value))
    when = "" if finding.steps == (NO_STEP,) else f", in {numbered('step', finding.steps)}"
    if finding.quantity == "free":
        return f"free for {own} against {peers} for peers{when} (its host may be slow)"
    return f"{finding.quantity} {own} against {peers} for peers{when}"


def _amount(quantity: str, value: float) -> str:
    return f"{value:,.2f} GB/s" if quantity in TRANSPORTS else f"{value / US_PER_MS:,.1f} ms"


def rank_means(diagnosis: Diagnosis) -> dict[str, dict[int, float]]:
    """Each rank's mean, for each quantity that the trace has."""
    values = {name: analysis.times_us(diagnosis.trace, name) for name in TIME_QUANTITIES}
    values |= {name: analysis.bandwidths(diagnosis.traffic, name) for name in TRANSPORTS}
    return {quantity: analysis.by_rank(own) for quantity, own in values.items() if own}


def rank_table(diagnosis: Diagnosis, max_rows: int) -> TitledTable:
    means = rank_means(diagnosis)
    stage_of = {rank: str(n) for n, ranks in enumerate(diagnosis.trace.stages) for rank in ranks}
    slow_in = defaultdict(list)
    for finding in diagnosis.findings:
        slow_in[finding.rank].append(finding.quantity)
    ranks = sorted({rank for own in means.values() for rank in own})
    shown = sorted([*dict.fromkeys([*slow_in, *ranks])][:max_rows])
    rows = [
        [
            str(rank),
            stage_of.get(rank, "-"),
            *(_amount(name, own[rank]) if rank in own else "-" for name, own in means.items()),
            ", ".join(slow_in.get(rank, ())),
        ]
        for rank in shown
    ]
    title = f"Mean per step{_part(len(shown), len(ranks), 'ranks')}"
    return TitledTable(title, ["rank", "stage", *means, "slow in"], rows)


def spread_table(diagnosis: Diagnosis, *, by_stage: bool) -> TitledTable:
    rows = [
        [
            one.quantity + ("" if one.stage is None else f", stage {one.stage}"),
            _amount(one.quantity, one.mean),
            _amount(one.quantity, one.minimum) + _place(one.minimum_at),
            _amount(one.quantity, one.maximum) + _place(one.maximum_at),
            _amount(one.quantity, one.maximum - one.minimum) + (", uneven" if one.flagged else ""),
        ]
        for one in diagnosis.spreads
        if by_stage or one.stage is None
    ]
    return TitledTable(
        "Spread over all steps", ["quantity", "mean", "minimum", "maximum", "gap"], rows
    )


def _place(key: StepRank | None) -> str:
    if key is None:
        return ""
    return f" (rank {key.rank}{'' if key.step == NO_STEP else f', step {key.step}'})"


def operation_table(diagnosis: Diagnosis, max_rows: int) -> TitledTable:
    longest: dict[tuple[str, str], Operation] = {}
    moved_mb: dict[tuple[str, str], float] = defaultdict(float)
    for operation in diagnosis.trace.operations:
        key = operation.group, operation.name
        moved_mb[key] += sum(transfer.size_mb for transfer in operation.transfers.values())
        if key not in longest or operation.elapsed_ms > longest[key].elapsed_ms:
            longest[key] = operation
    shown = sorted(longest.values(), key=lambda operation: -operation.elapsed_ms)[:max_rows]
    rows = [
        [
            printable(one.name, _MAX_NAME_LENGTH),
            printable(one.group, _MAX_NAME_LENGTH),
            f"{one.elapsed_ms:,.1f} ms{_place(StepRank(one.step, one.rank))}",
            f"{moved_mb[one.group, one.name]:,.1f} MB",
        ]
        for one in shown
    ]
    title = f"Longest operations{_part(len(shown), len(longest), 'operations')}"
    return TitledTable(title, ["operation", "group", "longest", "moved in all"], rows)


def _part(shown: int, total: int, noun: str) -> str:
    return f" ({shown} of {total:,} {noun})" if shown < total else ""
