"""cluster_step_trace_time.csv: a row for each step and rank, and for each step and stage."""

from __future__ import annotations

import csv
import io

from fakecluster.errors import InputError, Problem
from fakecluster.formats.source import Source
from fakecluster.formats.step_traces import fields
from fakecluster.formats.step_traces.time_rows import TimeRows, rows_to_write
from fakecluster.formats.tables import Row, Table
from fakecluster.record.step_trace import NO_STEP, StepRank, StepTime, StepTrace

FILE_NAME = "cluster_step_trace_time.csv"

_HEADINGS = (
    "Step",
    "Type",
    "Index",
    "Computing",
    "Communication(Not Overlapped)",
    "Overlapped",
    "Communication",
    "Free",
    "Stage",
    "Bubble",
    "Communication(Not Overlapped and Exclude Receive)",
    "Preparing",
)
_TIME_COLUMNS = ("Computing", "Communication(Not Overlapped)", "Free")


def parse_times(source: Source) -> StepTrace:
    """The times and stages of a trace."""
    if not source.text.strip():
        raise InputError(Problem(source.name, "the file is empty.", "Export the trace again."))
    table = Table(source.name, source.text, _HEADINGS)
    table.require("Step", "Type", "Index", *_TIME_COLUMNS)
    rows = TimeRows()
    # Profilers end every line. A short last line that does not end was cut, maybe in a number.
    open_line = source.text.count("\n") + 1
    for row in table.rows():
        if row.line == open_line and len(row.cells) < len(table.headings):
            cause = f"the row has {len(row.cells)} of {len(table.headings)} cells."
            table.complain(row, "", cause, "The file is cut short: copy or export it again.")
        else:
            _read_row(table, row, rows)
    table.check()
    return rows.trace()


def _read_row(table: Table, row: Row, rows: TimeRows) -> None:
    kind = table.parsed(row, "Type", fields.row_type)
    if kind == fields.STAGE_ROW:
        try:
            # Not through `parsed`, which would take 100,101 for one number.
            rows.add_stage(fields.ranks(table.text(row, "Index")))
        except ValueError as error:
            table.complain(row, "Index", f"Index: {error}.", "Put the whole list in quotes.")
    elif kind == fields.RANK_ROW:
        step = table.parsed(row, "Step", fields.step, NO_STEP)
        rank = table.parsed(row, "Index", fields.rank)
        times = [table.parsed(row, column, fields.amount) or 0.0 for column in _TIME_COLUMNS]
        if step is not None and rank is not None:
            rows.add_rank(StepRank(step, rank), StepTime(*times))


def times_text(trace: StepTrace) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_HEADINGS, *rows_to_write(trace)])
    return text.getvalue()
