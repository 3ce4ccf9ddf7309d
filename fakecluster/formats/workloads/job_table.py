"""Job tables: CSV with a row for each job."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import TypeVar

from fakecluster.errors import InputError, Problem
from fakecluster.formats.tables import Row, Table
from fakecluster.formats.times import (
    is_day_first,
    may_be_numbered_date,
    parse_moment_s,
    parse_run_time_s,
)
from fakecluster.formats.values import printable, quoted
from fakecluster.formats.workloads.copies import CopyBudget
from fakecluster.formats.workloads.job_columns import MOMENTS, Column, find_columns
from fakecluster.formats.workloads.summary_rows import SUMMARY_NAMES, job_rows
from fakecluster.spec.pools import MAX_NODES
from fakecluster.spec.units import number_or_nan, parse_bytes
from fakecluster.spec.workload import (
    EARLIEST_DATE_S,
    MAX_DEPENDENCIES,
    MAX_JOBS,
    Job,
    Workload,
    describe_cycle,
    find_cycle,
    gpus_problem,
    unknown_job_remedy,
)

T = TypeVar("T")


def read_job_table(table: Table, name: str) -> Workload:
    """A job for each row of the table. Only the name and the duration are required."""
    columns, notes = find_columns(table)
    reader = _RowReader(table, columns)
    length = columns.get("duration_s") or columns["end"]
    check_size(table, length.heading, columns["name"].heading, reader.needs)
    jobs: list[Job] = []
    copies: list[int] = []
    rows_with_needs: dict[int, Row] = {}
    for row in job_rows(table, columns["name"].heading, length.heading, parse_run_time_s, notes):
        jobs.append(reader.job(row))
        copies.append(reader.count(row, jobs[-1]))
        if jobs[-1].needs:
            rows_with_needs[len(jobs) - 1] = row
    reader.refuse_numbered_dates(jobs)
    counts = Counter(job.name for job in jobs)
    _check_needs(table, reader.needs, jobs, counts, rows_with_needs)
    table.check()
    if len(counts) < len(jobs):
        notes.append("Jobs that share a name are numbered: NAME-1, NAME-2 and so on.")
    if len(counts) < sum(copies):
        jobs = _copied(table, jobs, copies)
    if any(job.nodes > 1 for job in jobs):
        notes += reader.notes_on_nodes()
    if not jobs:
        raise InputError(Problem(table.source, "there are no jobs.", "Add a row for each job."))
    return Workload(name, tuple(jobs), notes=tuple(notes))


def check_size(table: Table, job_column: str, name_column: str, needs_column: str = "") -> None:
    """Refuse too large a table before its cells are parsed. A job's row fills `job_column`."""
    lines = table.count("\n")
    if lines <= MAX_JOBS and lines + table.count("|") <= MAX_DEPENDENCIES:
        return
    jobs = dependencies = 0
    for row in table.rows():
        if table.text(row, job_column):
            jobs += table.text(row, name_column).lower() not in SUMMARY_NAMES
        if needs := table.text(row, needs_column):
            dependencies += needs.count("|") + 1
        if jobs > MAX_JOBS or dependencies > MAX_DEPENDENCIES:
            limit = (
                f"{MAX_JOBS:,} jobs" if jobs > MAX_JOBS else f"{MAX_DEPENDENCIES:,} dependencies"
            )
            cause = f"the table passes the limit of {limit}."
            raise InputError(Problem(table.source, cause, "Split the file.", row.line))


def parse_amount(text: str) -> float:
    if not 0 <= (amount := number_or_nan(text)) < 1e18:
        raise ValueError(f"{printable(text)!r} is not a number of 0 or more")
    return amount


def _parse_whole_number(text: str, most: int) -> int:
    if not (1 <= (number := number_or_nan(text)) <= most and number % 1 == 0):
        raise ValueError(f"{printable(text)!r} is not a whole number from 1 to {most:,}")
    return int(number)


class _RowReader:
    def __init__(self, table: Table, columns: dict[str, Column]) -> None:
        self._table = table
        self._columns = columns
        self.needs = self._heading("needs")
        self._budget = CopyBudget()
        # By column: its first bare number, for as long as every one may be a date. Then None.
        self._numbered_dates: dict[str, Row | None] = {}

    def job(self, row: Row) -> Job:
        table = self._table
        if not (name := table.text(row, self._heading("name"))):
            table.complain(
                row, self._heading("name"), "the name is empty.", "Give each job a name."
            )
        nodes = self._cell(row, "nodes", lambda text: _parse_whole_number(text, MAX_NODES)) or 1
        gpus = self._on_each_node(row, "gpus", parse_amount, nodes) or 0
        if problem := gpus_problem(gpus):
            table.complain(row, self._heading("gpus"), f"{problem}.", "Round it up.")
        needs = (need.strip() for need in table.text(row, self.needs).split("|"))
        return Job(
            name,
            at_s=self._moment_s(row, "submit_s") or 0,
            duration_s=self._duration_s(row),
            nodes=nodes,
            cpus=self._on_each_node(row, "cpus", parse_amount, nodes),
            gpus=gpus,
            memory_bytes=round(self._on_each_node(row, "memory", parse_bytes, nodes) or 0),
            task=table.text(row, self._heading("task")) or None,
            needs=tuple(dict.fromkeys(filter(None, needs))),
            deadline_s=self._moment_s(row, "deadline_s"),
        )

    def count(self, row: Row, job: Job) -> int:
        """How many copies of its job a row stands for."""
        count = self._cell(row, "count", lambda text: _parse_whole_number(text, MAX_JOBS)) or 1
        if cause := self._budget.excess(job, count):
            self._table.complain(row, self._heading("count"), cause, "Split the file.")
            self._table.check()
        return count

    def notes_on_nodes(self) -> Iterator[str]:
        for column in filter(None, map(self._columns.get, ("cpus", "gpus", "memory"))):
            where = "all its nodes together" if column.is_of_all_nodes else "each of its nodes"
            yield f"{quoted(column.heading)} is what a job holds on {where}."

    def refuse_numbered_dates(self, jobs: list[Job]) -> None:
        """Complain of each column whose bare numbers all look more like dates than seconds."""
        has_dates = any(job.at_s >= EARLIEST_DATE_S for job in jobs)
        for name, row in self._numbered_dates.items():
            if row is None:
                continue
            heading = self._heading(name)
            text = self._table.text(row, heading)
            # Half a day is a likely deadline, unless the arrivals are dates.
            if name != "deadline_s" or has_dates or may_be_numbered_date(text, has_unit=True):
                cause = f"{printable(heading)}: {quoted(text)} could be a date, or seconds."
                remedy = f"Write dates as 2025-03-14 09:00, and seconds as {printable(text)}s."
                self._table.complain(row, heading, cause, remedy)

    def _on_each_node(
        self, row: Row, name: str, parse: Callable[[str], float], nodes: int
    ) -> float | None:
        amount = self._cell(row, name, parse)
        if nodes > 1 and amount and self._columns[name].is_of_all_nodes:
            return amount / nodes
        return amount

    def _heading(self, name: str) -> str:
        return self._columns[name].heading if name in self._columns else ""

    def _cell(
        self, row: Row, name: str, parse: Callable[[str], T], is_required: bool = False
    ) -> T | None:
        column = self._columns.get(name)
        if column is None or not (is_required or self._table.text(row, column.heading)):
            return None
        with_unit = (lambda text: parse(column.with_unit(text))) if column.unit else parse
        return self._table.parsed(row, column.heading, with_unit)

    def _moment_s(self, row: Row, name: str, is_required: bool = False) -> float | None:
        if name in self._columns and self._numbered_dates.get(name, row):
            self._note_number(row, name)
        return self._cell(row, name, self._parse_moment_s, is_required)

    def _note_number(self, row: Row, name: str) -> None:
        column = self._columns[name]
        text = self._table.text(row, column.heading)
        with contextlib.suppress(ValueError):  # parsing the cell reports it
            text = self._table.respelled(text)
        if may_be_numbered_date(text, column.names_its_unit):
            self._numbered_dates.setdefault(name, row)
        elif number_or_nan(text) > 0:
            self._numbered_dates[name] = None

    def _parse_moment_s(self, text: str) -> float:
        return parse_moment_s(text, lambda: self._is_day_first)

    @functools.cached_property
    def _is_day_first(self) -> bool | None:
        headings = [self._heading(name) for name in MOMENTS]
        return is_day_first(self._table.text(r, h) for r in self._table.rows() for h in headings)

    def _duration_s(self, row: Row) -> float:
        if "duration_s" in self._columns:
            return self._cell(row, "duration_s", parse_run_time_s, is_required=True) or 0
        start_s, end_s = (self._moment_s(row, name, is_required=True) for name in ("start", "end"))
        if start_s is None or end_s is None:
            return 0
        if end_s < start_s:
            cause = "the job ends before it starts."
            self._table.complain(row, self._heading("end"), cause, "Correct the times.")
        return round(end_s - start_s, 6)


def _copied(table: Table, rows: list[Job], copies: list[int]) -> list[Job]:
    """The copies of each row's job, with names of their own. To need NAME is to need them all."""
    alike = [job for job, count in zip(rows, copies, strict=True) for _ in range(count)]
    counts = Counter(job.name for job in alike)
    needs = (n * counts[need] for job, n in zip(rows, copies, strict=True) for need in job.needs)
    if sum(needs) > MAX_DEPENDENCIES:
        cause = f"the table passes the limit of {MAX_DEPENDENCIES:,} dependencies."
        raise InputError(Problem(table.source, cause, "Join large groups through one empty job."))
    jobs = list(_numbered(alike, counts))
    names: dict[str, list[str]] = defaultdict(list)
    for before, after in zip(alike, jobs, strict=True):
        names[before.name].append(after.name)
    return [
        dataclasses.replace(job, needs=tuple(name for need in job.needs for name in names[need]))
        if job.needs
        else job
        for job in jobs
    ]


def _numbered(jobs: list[Job], counts: Counter[str]) -> Iterator[Job]:
    """Number the jobs that share a name, as `count` does, and keep that name as their task's."""
    serials = {name: itertools.count(1) for name, count in counts.items() if count > 1}
    for job in jobs:
        if job.name in serials:
            names = (f"{job.name}-{serial}" for serial in serials[job.name])
            name = next(each for each in names if each not in counts)
            job = dataclasses.replace(job, name=name, task=job.task or job.name)
        yield job


def _check_needs(
    table: Table, column: str, jobs: list[Job], counts: Counter[str], rows: dict[int, Row]
) -> None:
    for number, row in rows.items():
        for need in jobs[number].needs:
            if need not in counts:
                remedy = f"{unknown_job_remedy(need, counts)} Separate several names with |."
                table.complain(row, column, f"there is no job {quoted(need)}.", remedy)
            elif counts[need] > 1:
                cause = f"two jobs are named {quoted(need)}."
                table.complain(row, column, cause, "Rename the one that this job needs.")
    by_name = {jobs[number].name: number for number in rows}
    if cycle := find_cycle({name: jobs[number].needs for name, number in by_name.items()}):
        cause = describe_cycle([printable(name) for name in cycle])
        table.complain(rows[by_name[cycle[0]]], column, cause, "Remove one of these needs.")
