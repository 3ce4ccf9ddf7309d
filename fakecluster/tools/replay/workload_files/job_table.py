"""Job tables: CSV with a row for each job."""

from __future__ import annotations

import math
from collections.abc import Iterator

from fakecluster.errors import InputError, Problem
from fakecluster.formats.faults import parse_run_time_s
from fakecluster.formats.tables import Row, Table, column_key
from fakecluster.formats.values import printable, quoted
from fakecluster.spec.units import number_or_nan, parse_bytes, parse_duration_s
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

# Each column, and the other headings that it goes by.
_SPELLINGS = {
    "name": ("job", "job_name"),
    "submit_s": ("submit", "at", "at_s"),
    "duration_s": ("duration",),
    "cpus": ("cpu", "num_cpus"),
    "gpus": ("gpu", "num_gpus"),
    "memory": ("memory_bytes",),
    "task": (),
    "needs": (),
    "deadline_s": ("deadline",),
}
_TOTAL_NAMES = ("total", "totals", "grandtotal", "sum")
COLUMNS = tuple(heading for name, others in _SPELLINGS.items() for heading in (name, *others))


def read_job_table(table: Table, name: str) -> Workload:
    """Only the name and the duration are required."""
    columns = {
        column: next(filter(table.has, (column, *others)), column)
        for column, others in _SPELLINGS.items()
    }
    table.require(columns["name"], columns["duration_s"])
    check_size(table, columns["duration_s"], columns["name"])
    jobs: dict[str, Job] = {}
    rows_with_needs: dict[str, Row] = {}
    for row in rows_without_total(table, columns["name"], columns["duration_s"]):
        job = _job(table, row, columns)
        if job.name and job.name in jobs:
            cause = f"two jobs are named {quoted(job.name)}."
            table.complain(row, columns["name"], cause, "Rename one of them.")
        jobs[job.name] = job
        if job.needs:
            rows_with_needs[job.name] = row
    _check_needs(table, jobs, rows_with_needs)
    table.check()
    if not jobs:
        raise InputError(Problem(table.source, "there are no jobs.", "Add a row for each job."))
    used = set(map(column_key, columns.values()))
    unused = [quoted(h) for h in table.headings if h and column_key(h) not in used]
    notes = (f"Columns that are ignored: {', '.join(unused)}.",) if unused else ()
    return Workload(name, tuple(jobs.values()), notes=notes)


def rows_without_total(table: Table, name_column: str, number_column: str) -> Iterator[Row]:
    """A spreadsheet's row of totals is no job, but a job may be named `total`."""
    earlier: list[Row] = []
    for row in table.rows():
        if len(earlier) > 1 and column_key(table.text(row, name_column)) in _TOTAL_NAMES:
            *parts, total = (
                table.parsed(each, number_column, parse_duration_s, 0.0) or 0
                for each in (*earlier, row)
            )
            if math.isclose(total, sum(parts), rel_tol=1e-6):
                continue
        earlier.append(row)
        yield row


def check_size(table: Table, job_column: str, name_column: str) -> None:
    """Refuse too large a table before its cells are parsed. A job's row fills `job_column`."""
    lines = table.count("\n")
    if lines <= MAX_JOBS and lines + table.count("|") <= MAX_DEPENDENCIES:
        return
    jobs = dependencies = 0
    for row in table.rows():
        if table.text(row, job_column):
            jobs += table.text(row, name_column).lower() not in _TOTAL_NAMES
        if needs := table.text(row, "needs"):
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


def _job(table: Table, row: Row, columns: dict[str, str]) -> Job:
    name = table.text(row, columns["name"])
    if not name:
        table.complain(row, columns["name"], "the name is empty.", "Give each job a name.")
    gpus = table.parsed(row, columns["gpus"], parse_amount, 0.0) or 0
    if problem := gpus_problem(gpus):
        table.complain(row, columns["gpus"], f"{problem}.", "Round it up.")
    cpus, deadline = columns["cpus"], columns["deadline_s"]
    needs = (need.strip() for need in table.text(row, "needs").split("|"))
    return Job(
        name,
        at_s=table.parsed(row, columns["submit_s"], parse_run_time_s, 0.0) or 0,
        duration_s=table.parsed(row, columns["duration_s"], parse_run_time_s) or 0,
        cpus=table.parsed(row, cpus, parse_amount) if table.text(row, cpus) else None,
        gpus=gpus,
        memory_bytes=table.parsed(row, columns["memory"], parse_bytes, 0) or 0,
        task=table.text(row, "task") or None,
        needs=tuple(dict.fromkeys(filter(None, needs))),
        deadline_s=(
            table.parsed(row, deadline, parse_run_time_s) if table.text(row, deadline) else None
        ),
    )


def _check_needs(table: Table, jobs: dict[str, Job], rows: dict[str, Row]) -> None:
    for name, row in rows.items():
        for need in jobs[name].needs:
            if need not in jobs:
                remedy = f"{unknown_job_remedy(need, jobs)} Separate several names with |."
                table.complain(row, "needs", f"there is no job {quoted(need)}.", remedy)
    if cycle := find_cycle({name: jobs[name].needs for name in rows}):
        cause = describe_cycle([printable(name) for name in cycle])
        table.complain(rows[cycle[0]], "needs", cause, "Remove one of these needs.")
