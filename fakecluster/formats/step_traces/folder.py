"""A trace's folder: which files to read, and which to write."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import NamedTuple

from fakecluster.errors import InputError, Problem
from fakecluster.formats.source import read_source
from fakecluster.formats.step_traces import database, operations_json, times_csv
from fakecluster.record.step_trace import Operation, StepRank, StepTrace

SUBFOLDER = "cluster_analysis_output"
MAX_TEXT_BYTES = 512 * 2**20

_TEXT_FILES = (times_csv.FILE_NAME, operations_json.FILE_NAME)


class LoadedTrace(NamedTuple):
    trace: StepTrace
    files: list[Path]
    notes: list[str]  # what is odd about it, short of an error


def read_trace(path: str | Path) -> LoadedTrace:
    """The trace in a profile's folder, in its cluster_analysis_output, or in one file."""
    files, notes = _choose_files(Path(path))
    trace = StepTrace({})
    operations: list[Operation] = []
    problems: list[Problem] = []
    for file in files:
        try:
            if file.suffix.lower() == ".json":
                operations += operations_json.parse_operations(read_source(file, MAX_TEXT_BYTES))
            elif file.suffix.lower() in (".csv", ".tsv", ".txt"):
                trace = times_csv.parse_times(read_source(file, MAX_TEXT_BYTES))
            else:
                trace = database.read_database(file)
                operations += trace.operations
        except InputError as error:
            problems += error.problems
    if not (problems or trace.times) and (not operations or files[0].suffix.lower() == ".csv"):
        cause = "there is no step of any rank in it."
        problems.append(Problem(str(files[0]), cause, "If it is cut short, export it again."))
    if problems:
        raise InputError(*problems)
    operations.sort(key=lambda op: (op.step, op.start_us, op.name, op.group_id, op.rank))
    trace = dataclasses.replace(trace, operations=tuple(operations))
    return LoadedTrace(trace, files, notes + _gaps(trace))


def _choose_files(path: Path) -> tuple[list[Path], list[str]]:
    if os.path.isfile(path):
        return [path], []
    for folder in (path / SUBFOLDER, path):
        text = [folder / name for name in _TEXT_FILES if os.path.isfile(folder / name)]
        sqlite = folder / database.FILE_NAME
        if not os.path.isfile(sqlite):
            if text:
                return text, []
        elif len(text) == len(_TEXT_FILES):
            return text, [f"Read the text files. To read {sqlite} instead, name it."]
        else:
            return [sqlite], []
    if not os.path.isdir(path):
        raise InputError(Problem(str(path), "there is no such folder.", "Check the path."))
    cause = f"there is no step trace here, nor in {SUBFOLDER} below."
    remedy = f"Name a folder with {' and '.join(_TEXT_FILES)}, or with {database.FILE_NAME}."
    raise InputError(Problem(str(path), cause, remedy))


def _gaps(trace: StepTrace) -> list[str]:
    """Notes on what the trace lacks. Only these show a file that was cut at the end of a row."""
    if not trace.times:
        return ["The trace has no step times, so no slow rank can be found."]
    notes = []
    if not any(transfer.size_mb for op in trace.operations for transfer in op.transfers.values()):
        notes.append("The trace records no transfers, so no slow link can be found.")
    last_step = max(trace.times).step
    expected = {StepRank(op.step, op.rank) for op in trace.operations}
    expected |= {StepRank(last_step, key.rank) for key in trace.times}
    if missing := sorted(expected.difference(trace.times)):
        more = f", and {len(missing) - 1:,} more are missing" if len(missing) > 1 else ""
        notes.append(
            f"Rank {missing[0].rank} has no times for step {missing[0].step}{more}. "
            "Is the trace cut short?"
        )
    return notes


def trace_files(trace: StepTrace, *, sqlite: bool = False) -> dict[Path, str | bytes]:
    """The content of each file, by its path below the trace's folder."""
    if sqlite:
        return {Path(SUBFOLDER, database.FILE_NAME): database.database_bytes(trace)}
    return {
        Path(SUBFOLDER, operations_json.FILE_NAME): operations_json.operations_text(trace),
        Path(SUBFOLDER, times_csv.FILE_NAME): times_csv.times_text(trace),
    }
