"""Job tables: CSV with a row for each job."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TypeVar

from fakecluster.errors import InputError, Problem
from fakecluster.formats.tables import Row, Table
from fakecluster.formats.times import is_day_first, parse_moment_s, parse_run_time_s
from fakecluster.formats.values import printable, quoted
from fakecluster.formats.workloads.job_columns import MOMENTS, Column, find_columns
from fakecluster.formats.workloads.summary_rows import SUMMARY_NAMES, job_rows
from fakecluster.spec.units import number_or_nan, parse_bytes
from fakecluster.spec.workload import (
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
    rows_with_needs: dict[int, Row] = {}
    for row in job_rows(table, columns["name"].heading, length.heading, parse_run_time_s, notes):
        jobs.append(reader.job(row))
        if jobs[-1].needs:
            rows_with_needs[len(jobs) - 1] = row
    counts = Counter(job.name for job in jobs)
    if len(counts) < len(jobs):
        jobs = list(_numbered(jobs, counts))
        notes.append("Jobs that share a name are numbered: NAME-1, NAME-2 and so on.")
    _check_needs(table, reader.needs, jobs, counts, rows_with_needs)
    table.check()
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


class _RowReader:
    def __init__(self, table: Table, columns: dict[str, Column]) -> None:
        self._table = table
        self._columns = columns
        self.needs = self._heading("needs")

    def job(self, row: Row) -> Job:
        table = self._table
        if not (name := table.text(row, self._heading("name"))):
            table.complain(
                row, self._heading("name"), "the name is empty.", "Give each job a name."
            )
        gpus = self._cell(row, "gpus", parse_amount) or 0
        if problem := gpus_problem(gpus):
            table.complain(row, self._heading("gpus"), f"{problem}.", "Round it up.")
        needs = (need.strip() for need in table.text(row, self.needs).split("|"))
        return Job(
            name,
            at_s=self._moment_s(row, "submit_s") or 0,
            duration_s=self._duration_s(row),
            cpus=self._cell(row, "cpus", parse_amount),
            gpus=gpus,
            memory_bytes=self._cell(row, "memory", parse_bytes) or 0,
            task=table.text(row, self._heading("task")) or None,
            needs=tuple(dict.fromkeys(filter(None, needs))),
            deadline_s=self._moment_s(row, "deadline_s"),
        )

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
        return self._cell(row, name, self._parse_moment_s, is_required)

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
