"""The status of a saved run at any of its moments."""

from __future__ import annotations

import os

from fakecluster.errors import InputError, Problem
from fakecluster.formats.run_file import read_run
from fakecluster.record.status import Status


def status_at(path: str | os.PathLike[str], at_s: float | None, verbose: bool = False) -> Status:
    """What `ray status` said `at_s` into the run. None, or any later time, gives its end."""
    record = read_run(path)
    if not record.statuses.changes:
        remedy = "Save a run that has an autoscaler, with `fakecluster run --save`."
        raise InputError(Problem(os.fspath(path), "this run holds no status.", remedy))
    return record.statuses.at(record.end_s if at_s is None else min(at_s, record.end_s), verbose)
