"""cluster_communication.json: group, then step, then operation, then rank.

These files run to hundreds of megabytes, so the standard parser reads them. The slower one that
knows positions runs only to say where a problem is.
"""

from __future__ import annotations

import contextlib
import functools
import json
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from fakecluster.errors import InputError, Problem
from fakecluster.formats.documents import parse_document
from fakecluster.formats.source import Source
from fakecluster.formats.step_traces import fields
from fakecluster.formats.values import MAX_PROBLEMS, Value, printable, quoted
from fakecluster.record.step_trace import TRANSPORTS, Operation, StepTrace, Transfer, step_label

FILE_NAME = "cluster_communication.json"

_TIME_INFO = "Communication Time Info"
_BANDWIDTH_INFO = "Communication Bandwidth Info"
_START = "Start Timestamp(us)"
_ELAPSED = "Elapse Time(ms)"
_SIZE = "Transit Size(MB)"
_TRANSIT = "Transit Time(ms)"
_PACKETS = "Size Distribution"
_MAX_CHARACTERS_TO_LOCATE = 8 * 2**20
_EXPORT_AGAIN = "Correct it, or export the trace again."

Keys = tuple[str, ...]
T = TypeVar("T")


def parse_operations(source: Source) -> list[Operation]:
    """Every rank's record of every operation, without the summaries."""
    reader = _Reader(source)
    operations = list(reader.operations(_load(source)))
    reader.finish()
    return operations


def _load(source: Source) -> object:
    try:
        return json.loads(source.text, parse_int=float, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise InputError(_syntax_problem(source, error)) from None
    except RecursionError:
        cause = "the nesting is far deeper than a trace's."
        raise InputError(Problem(source.name, cause, "Check that it is the right file.")) from None


class _RepeatedKeys(dict[str, Any]):
    """An object in which a later entry hides an earlier one."""

    repeated: str


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        entries = _RepeatedKeys(entries)
        entries.repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
    entries.pop(_PACKETS, None)  # most of the file, and never used
    return entries


def _syntax_problem(source: Source, error: json.JSONDecodeError) -> Problem:
    text = source.text.rstrip()
    if not text:
        return Problem(source.name, "the file is empty.", "Export the trace again.")
    if text.count("{") > text.count("}") and not any(mark in text[error.pos :] for mark in "{}"):
        cause = "the file is cut short: it ends in the middle of the JSON."
        return source.problem_at(len(text), cause, "Copy or export it again.")
    cause = f"this is not valid JSON: {error.msg.removesuffix(' at')}."
    return source.problem_at(error.pos, cause, _EXPORT_AGAIN)


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._faults: list[tuple[Keys, str]] = []

    def operations(self, document: object) -> Iterator[Operation]:
        for at_group, group, steps in self._entries((), document, fields.group):
            for at_step, step, operations in self._entries(at_group, steps, fields.step):
                for at_operation, label, ranks in self._entries(at_step, operations, str):
                    if fields.is_summary(label):
                        continue
                    name, _, group_id = label.partition("@")
                    for keys, rank, record in self._entries(at_operation, ranks, fields.rank):
                        start_us, elapsed_ms, transfers = self._record(keys, record)
                        yield Operation(
                            step=step,
                            rank=rank,
                            group=group,
                            group_id=group_id,
                            name=name,
                            start_us=start_us,
                            elapsed_ms=elapsed_ms,
                            transfers=transfers,
                        )

    def _record(self, keys: Keys, data: object) -> tuple[float, float, dict[str, Transfer]]:
        record = self._mapping(keys, data)
        transfers = dict.fromkeys(TRANSPORTS, Transfer())
        if record is None:
            return 0, 0, transfers
        start_us, elapsed_ms = self._amounts(keys, record, _TIME_INFO, _START, _ELAPSED)
        keys = (*keys, _BANDWIDTH_INFO)
        used = self._mapping(keys, record.get(_BANDWIDTH_INFO, {})) or {}
        for transport in used:
            if transport.upper() in transfers:
                amounts = self._amounts(keys, used, transport, _SIZE, _TRANSIT)
                transfers[transport.upper()] = Transfer(*amounts)
        return start_us, elapsed_ms, transfers

    def _amounts(self, keys: Keys, parent: dict[str, Any], key: str, *names: str) -> list[float]:
        keys = (*keys, key)
        entries = self._mapping(keys, parent.get(key))
        if entries is None:
            return [0.0] * len(names)
        return [
            self._parsed((*keys, name), fields.amount, entries.get(name)) or 0.0 for name in names
        ]

    def _entries(
        self, keys: Keys, data: object, parse_key: Callable[[str], T]
    ) -> Iterator[tuple[Keys, T, object]]:
        for key, value in (self._mapping(keys, data) or {}).items():
            parsed = self._parsed((*keys, key), parse_key, key)
            if parsed is not None:
                yield (*keys, key), parsed, value

    def _mapping(self, keys: Keys, data: object) -> dict[str, Any] | None:
        if isinstance(data, _RepeatedKeys):
            self._note(keys, f"the key {quoted(data.repeated)} is given twice")
        if isinstance(data, dict):
            return data
        self._note(keys, "it is missing" if data is None else "it is not a JSON object")
        return None

    def _parsed(self, keys: Keys, parse: Callable[[Any], T], value: object) -> T | None:
        try:
            return parse(value)
        except ValueError as error:
            self._note(keys, "it is missing" if value is None else str(error))
            return None

    def _note(self, keys: Keys, cause: str) -> None:
        self._faults.append((keys, cause))
        if len(self._faults) >= MAX_PROBLEMS:
            self.finish()

    def finish(self) -> None:
        if not self._faults:
            return
        root = Value(None, "", self._source.name)
        if len(self._source.text) <= _MAX_CHARACTERS_TO_LOCATE:
            with contextlib.suppress(InputError):
                root = parse_document(self._source)
        problems = []
        for keys, cause in self._faults:
            where = " > ".join(map(printable, keys)) or "the document"
            value: Value = functools.reduce(operator.getitem, keys, root)
            problems.append(value.key_problem(f"{where}: {cause}.", _EXPORT_AGAIN))
        raise InputError(*problems)


def operations_text(trace: StepTrace) -> str:
    groups: dict[str, Any] = {}
    for operation in trace.operations:
        step = groups.setdefault(operation.group, {}).setdefault(step_label(operation.step), {})
        ranks = step.setdefault(f"{operation.name}@{operation.group_id}", {})
        ranks[operation.rank] = _written(operation)
    return json.dumps(groups) + "\n"


def _written(operation: Operation) -> dict[str, object]:
    return {
        _TIME_INFO: {
            _START: operation.start_us,
            _ELAPSED: operation.elapsed_ms,
            _TRANSIT: operation.transit_ms,
            "Wait Time(ms)": operation.wait_ms,
            "Synchronization Time(ms)": 0,
            "Idle Time(ms)": 0,
            "Wait Time Ratio": round(operation.wait_ratio, 4),
            "Synchronization Time Ratio": 0,
        },
        _BANDWIDTH_INFO: {
            transport: {
                _SIZE: transfer.size_mb,
                _TRANSIT: transfer.time_ms,
                "Bandwidth(GB/s)": round(transfer.gb_per_s, 4),
                "Large Packet Ratio": 0,
                _PACKETS: {},
            }
            for transport, transfer in operation.transfers.items()
        },
    }
