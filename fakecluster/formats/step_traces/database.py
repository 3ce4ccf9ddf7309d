"""cluster_analysis.db: the whole trace in SQLite."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

from fakecluster.errors import InputError, Problem
from fakecluster.formats.step_traces import fields
from fakecluster.formats.step_traces.time_rows import TimeRows, rows_to_write
from fakecluster.formats.values import Checker, printable
from fakecluster.record.step_trace import (
    POINT_TO_POINT,
    TRANSPORTS,
    Operation,
    StepRank,
    StepTime,
    StepTrace,
    Transfer,
    step_label,
)
from fakecluster.scratch import scratch_folder

FILE_NAME = "cluster_analysis.db"
MAX_BYTES = 4 * 2**30

_MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 100
_TIMES = "ClusterStepTraceTime"
_OPERATIONS = "ClusterCommunicationTime"
_TRANSFERS = "ClusterCommunicationBandwidth"
_GROUPS = "CommunicationGroupMapping"
_OPERATION_COLUMNS = "step TEXT, rank_id INTEGER, hccl_op_name TEXT, group_name TEXT"
_SCHEMA = {
    _TIMES: """step TEXT, type TEXT, "index" TEXT, computing REAL,
        communication_not_overlapped REAL, overlapped REAL, communication REAL, free REAL,
        stage REAL, bubble REAL, communication_not_overlapped_and_exclude_receive REAL,
        preparing REAL, dp_index INTEGER, pp_index INTEGER, tp_index INTEGER""",
    _OPERATIONS: f"""{_OPERATION_COLUMNS}, start_timestamp REAL, elapsed_time REAL,
        transit_time REAL, wait_time REAL, synchronization_time REAL, idle_time REAL,
        synchronization_time_ratio REAL, wait_time_ratio REAL""",
    _TRANSFERS: f"""{_OPERATION_COLUMNS}, band_type TEXT, transit_size REAL, transit_time REAL,
        bandwidth REAL, large_packet_ratio REAL, package_size REAL, count INTEGER,
        total_duration REAL""",
    _GROUPS: "type TEXT, rank_set TEXT, group_name TEXT, group_id TEXT, pg_name TEXT",
}
_ONE_WAY_OPERATION = re.compile(r"(?<![a-z])(send|receive|recv)(?![a-z])", re.IGNORECASE)
_EXPORT_AGAIN = "Copy or export the trace again."

Parsers = Mapping[str, Callable[[Any], Any]]  # by column
Row = dict[str, Any]


def _text(value: object) -> str:
    return "" if value is None else str(value)


_OPERATION_KEY: Parsers = {
    "step": fields.step,
    "rank_id": fields.rank,
    "hccl_op_name": lambda value: _text(value).partition("@")[0],
    "group_name": _text,
}


def read_database(path: Path) -> StepTrace:
    """The trace in a SQLite file, which is opened read-only."""
    try:
        _check_header(path)
        # Without a log beside it, `immutable` spares the folder SQLite's own side files.
        has_log = any(os.path.exists(f"{path}-{log}") for log in ("wal", "journal"))
        address = f"{path.resolve().as_uri()}?{'mode=ro' if has_log else 'immutable=1'}"
        with contextlib.closing(sqlite3.connect(address, uri=True)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            return _DatabaseReader(str(path), connection).trace()
    except OSError as error:
        _refuse(path, f"cannot be read: {error.strerror}.", "Check the path and its permissions.")
    except (sqlite3.Error, UnicodeError) as error:
        _refuse(path, f"the database is damaged: {printable(str(error))}.")


def _check_header(path: Path) -> None:
    size = path.stat().st_size
    if not size:
        _refuse(path, "the file is empty.")
    if size > MAX_BYTES:
        cause = f"the file is larger than the limit of {MAX_BYTES // 2**30} GiB."
        _refuse(path, cause, "Profile fewer steps.")
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if not _MAGIC.startswith(header[: len(_MAGIC)]):
        _refuse(path, "this is not an SQLite database.", "Check that it is the right file.")
    page_bytes, pages = (int.from_bytes(part, "big") for part in (header[16:18], header[28:32]))
    if size < max(_HEADER_BYTES, page_bytes * pages):
        _refuse(path, f"the database is cut short after {size:,} bytes.")


def _refuse(path: Path, cause: str, remedy: str = _EXPORT_AGAIN) -> NoReturn:
    raise InputError(Problem(str(path), cause, remedy)) from None


class _DatabaseReader:
    def __init__(self, name: str, connection: sqlite3.Connection) -> None:
        self._name, self._connection = name, connection
        self._check = Checker()
        # Tables only: a view is a program, and may never end.
        tables = connection.execute("SELECT lower(name) FROM sqlite_master WHERE type = 'table'")
        self._tables = {table for (table,) in tables}

    def trace(self) -> StepTrace:
        if not self._tables & {_TIMES.lower(), _OPERATIONS.lower(), _TRANSFERS.lower()}:
            self._note(f"there is no table {_TIMES}.", "Check that it is the right file.")
        trace = dataclasses.replace(self._times(), operations=tuple(self._operations()))
        self._check.finish()
        return trace

    def _times(self) -> StepTrace:
        rows = TimeRows()
        amounts = ("computing", "communication_not_overlapped", "free")
        of_rank: Parsers = {"step": fields.step, "index": fields.rank}
        of_rank = {**of_rank, **dict.fromkeys(amounts, fields.amount)}
        for place, row in self._rows(_TIMES, "type", *of_rank):
            kind = self._parsed(place, row, {"type": fields.row_type})
            if kind == (fields.RANK_ROW,) and (values := self._parsed(place, row, of_rank)):
                rows.add_rank(StepRank(*values[:2]), StepTime(*values[2:]))
            elif kind == (fields.STAGE_ROW,) and (
                values := self._parsed(place, row, {"index": fields.ranks})
            ):
                rows.add_stage(*values)
        return rows.trace()

    def _operations(self) -> Iterator[Operation]:
        timings = dict(self._records(_OPERATIONS, "start_timestamp", "elapsed_time"))
        # There is a row for each packet size, and each repeats the operation's totals.
        transfers: dict[tuple[Any, ...], dict[str, Transfer]] = defaultdict(dict)
        for key, (size_mb, time_ms, transport) in self._records(
            _TRANSFERS, "transit_size", "transit_time", band_type=_text
        ):
            transfers[key][transport.strip().upper()] = Transfer(size_mb, time_ms)
        keys = list({**timings, **transfers})
        group_of = self._group_finder(keys)
        for key in keys:
            step, rank, name, group_id = key
            start_us, elapsed_ms = timings.get(key, (0.0, 0.0))
            yield Operation(
                step=step,
                rank=rank,
                group=group_of(name, group_id),
                group_id=group_id,
                name=name,
                start_us=start_us,
                elapsed_ms=elapsed_ms,
                transfers={kind: transfers[key].get(kind, Transfer()) for kind in TRANSPORTS},
            )

    def _group_finder(self, keys: list[tuple[Any, ...]]) -> Callable[[str, str], str]:
        """Gives an operation's group. A group that the mapping lacks is the ranks seen in it."""
        members = defaultdict(set)
        for _, rank, _, group_id in keys:
            members[group_id].add(rank)
        seen = {group_id: str(tuple(sorted(ranks))) for group_id, ranks in members.items()}
        collectives, point_to_point = {}, set()
        for place, row in self._rows(_GROUPS, "type", "rank_set", "group_name"):
            if _text(row["type"]).lower() == POINT_TO_POINT:
                point_to_point.add(_text(row["group_name"]))
            elif group := self._parsed(place, row, {"rank_set": fields.group}):
                collectives[_text(row["group_name"])] = group[0]

        def group_of(name: str, group_id: str) -> str:
            # One communicator may carry both kinds of operation.
            if group_id in point_to_point and (
                group_id not in collectives or _ONE_WAY_OPERATION.search(name)
            ):
                return POINT_TO_POINT
            return str(collectives.get(group_id, seen[group_id]))

        return group_of

    def _records(
        self, table: str, *amounts: str, **others: Callable[[Any], Any]
    ) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
        """The operation that each row is about and the columns asked for, without summaries."""
        parsers = {**_OPERATION_KEY, **dict.fromkeys(amounts, fields.amount), **others}
        for place, row in self._rows(table, *parsers):
            if fields.is_summary(_text(row["hccl_op_name"])):
                continue
            if values := self._parsed(place, row, parsers):
                yield values[: len(_OPERATION_KEY)], values[len(_OPERATION_KEY) :]

    def _rows(self, table: str, *columns: str) -> Iterator[tuple[str, Row]]:
        if table.lower() not in self._tables:
            return
        cursor = self._connection.execute(f"SELECT * FROM {table}")
        names = [column[0].lower() for column in cursor.description]
        if missing := [column for column in columns if column not in names]:
            self._note(f"table {table} has no column {', '.join(missing)}.", _EXPORT_AGAIN)
            return
        for number, values in enumerate(cursor, start=1):
            yield f"table {table}, row {number}", dict(zip(names, values, strict=True))

    def _parsed(self, place: str, row: Row, parsers: Parsers) -> tuple[Any, ...]:
        """The columns' values, or none of them if one is bad."""
        values = []
        for column, parse in parsers.items():
            try:
                values.append(parse(row[column]))
            except ValueError as error:
                self._note(f"{place}, {column}: {error}.", "Correct it, or export the trace again.")
        return tuple(values) if len(values) == len(parsers) else ()

    def _note(self, cause: str, remedy: str) -> None:
        self._check.add(Problem(self._name, cause, remedy))


def database_bytes(trace: StepTrace) -> bytes:
    """The content of a database file. Only Python 3.11 and later can make one in memory."""
    with scratch_folder() as folder:
        path = folder / FILE_NAME
        try:
            with contextlib.closing(sqlite3.connect(path)) as connection, connection:
                for table, rows in _tables_to_write(trace).items():
                    connection.execute(f"CREATE TABLE {table} ({_SCHEMA[table]})")
                    slots = ", ".join("?" * len(_SCHEMA[table].split(",")))
                    connection.executemany(f"INSERT INTO {table} VALUES ({slots})", rows)
        except sqlite3.OperationalError as error:  # how SQLite reports a full disk
            raise OSError(None, str(error), str(path)) from None
        return path.read_bytes()


def _tables_to_write(trace: StepTrace) -> dict[str, list[tuple[object, ...]]]:
    tables: dict[str, list[tuple[object, ...]]] = {table: [] for table in _SCHEMA}
    tables[_TIMES] = [(*row, 0, 0, 0) for row in rows_to_write(trace)]
    for op in trace.operations:
        key = (step_label(op.step), op.rank, op.name, op.group_id)
        times = (op.start_us, op.elapsed_ms, op.transit_ms, op.wait_ms)
        tables[_OPERATIONS].append((*key, *times, 0, 0, 0, round(op.wait_ratio, 4)))
        tables[_TRANSFERS] += [
            (*key, transport, *transfer, round(transfer.gb_per_s, 4), 0, 0, 0, 0)
            for transport, transfer in op.transfers.items()
            if any(transfer)
        ]
    tables[_GROUPS] = [
        (POINT_TO_POINT if group == POINT_TO_POINT else "collective", group, group_id, "", "")
        for group, group_id in sorted({(op.group, op.group_id) for op in trace.operations})
    ]
    return tables
