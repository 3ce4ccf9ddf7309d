"""Workload files: YAML, a job table, Ray's export, Alibaba's trace or a WfFormat workflow."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from fakecluster.errors import InputError, Problem
from fakecluster.formats import state_exports
from fakecluster.formats.documents import parse_document
from fakecluster.formats.source import MAX_BYTES, Source, read_source
from fakecluster.formats.tables import Table
from fakecluster.formats.wfformat import is_wfformat, parse_wfformat
from fakecluster.formats.workloads import (
    alibaba,
    history,
    job_columns,
    job_table,
    plausible,
)
from fakecluster.formats.workloads.declared import read_declared
from fakecluster.spec.workload import Workload

_COLUMNS = (*job_columns.PLAIN_HEADINGS, *alibaba.COLUMNS[1:])
_DOCUMENT_START = re.compile(
    r"""\A\s*\{|^ *["']?(?:jobs|serve)["']? *: *(?:[\[&#]|$)""", re.MULTILINE
)
_KINDS = (
    "A workload is YAML with `jobs` or `serve`, a job table, Ray's export of tasks, a WfFormat "
    "workflow or a .py script."
)


def read_workload(path: str | os.PathLike[str], beside: Sequence[str] = ()) -> Workload:
    """The workload in a file, or on standard input for `-`. Its content tells its format.

    `beside` an export of tasks may stand that of the actors.
    """
    return parse_workload(read_source(path, _size_limit), beside)


def _size_limit(beginning: bytes) -> int:
    """The most bytes to read. An export of tasks gets more, since each takes some 2 KB."""
    text = beginning.decode("ascii", "ignore").replace("\0", "")
    return state_exports.MAX_BYTES if state_exports.export_kind(text) else MAX_BYTES


def parse_workload(source: Source, beside: Sequence[str] = ()) -> Workload:
    export = state_exports.export_kind(source.text)
    if extra := beside[export == "tasks" :]:
        remedy = "Only a .py script takes arguments, and an export of tasks that of the actors."
        raise InputError(Problem(source.name, f"{extra[0]!r} is one argument too many.", remedy))
    if export == "tasks":
        return history.read_history(source, next(iter(beside), None))
    if export == "actors":
        remedy = f"Give that of the tasks first: {state_exports.command('tasks')}"
        raise InputError(Problem(source.name, "an export of actors has no times.", remedy))
    state_exports.refuse_other_formats(source)
    return plausible.with_warnings(plausible.from_first_arrival(_declared_jobs(source)))


def _declared_jobs(source: Source) -> Workload:
    name = Path(source.name).name
    if not _DOCUMENT_START.search(source.text):
        table = Table(source.name, source.text, _COLUMNS, job_columns.meaning_of)
        if alibaba.is_pod_list(table):
            return alibaba.read_pod_list(table, name)
        known = filter(job_columns.meaning_of, table.headings)
        if len(list(known)) > 1 or name.lower().endswith((".csv", ".tsv")):
            return job_table.read_job_table(table, name)
    root = parse_document(source, octal=False)
    if is_wfformat(root):
        return parse_wfformat(root)
    if not isinstance(root.data, dict):
        raise InputError(Problem(source.name, "this is not a workload.", _KINDS, root.line))
    if "available_node_types" in root or "apiVersion" in root:
        remedy = "Name the cluster file first, and then the workload."
        raise InputError(Problem(source.name, "this is a cluster, not a workload.", remedy))
    return read_declared(root, name)
