"""Workload files: YAML, a job table, Ray's export, Alibaba's trace or a WfFormat workflow."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from fakecluster.errors import InputError, Problem
from fakecluster.formats import export_text
from fakecluster.formats.documents import parse_document
from fakecluster.formats.source import MAX_BYTES, Source, read_source
from fakecluster.formats.tables import Table
from fakecluster.formats.values import Value, printable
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
    r"""\A\s*\{|^ *["']?(?:jobs|serve|faults)["']? *: *(?:[\[&#]|$)""", re.MULTILINE
)
_KINDS = (
    "A workload is YAML with `jobs` or `serve`, a job table, Ray's export of tasks, a WfFormat "
    "workflow or a .py script."
)


def read_workload(path: str | os.PathLike[str], beside: Sequence[str] = ()) -> Workload:
    """The workload in a file, or on standard input for `-`. Its content tells its format.

    `beside` an export of tasks may stand those of the actors, placement groups and nodes.
    """
    return parse_workload(read_source(path, _size_limit), beside)


def _size_limit(beginning: bytes) -> int:
    """The most bytes to read. An export of tasks gets more, since each takes some 2 KB."""
    text = beginning.decode("ascii", "ignore").replace("\0", "")
    return export_text.MAX_BYTES if export_text.export_kind(text) else MAX_BYTES


def parse_workload(source: Source, beside: Sequence[str] = ()) -> Workload:
    workload = _jobs_as_written(source, beside)
    if any(job.history for job in workload.jobs):
        return workload
    return plausible.with_warnings(plausible.from_first_arrival(workload, source.name))


def _read_named_jobs(path: Value) -> Workload:
    """The file that a document has as its `jobs`. A relative path starts at the document."""
    file = Path(path.source).parent / path.raw
    if not os.path.isfile(file):
        remedy = "Write a list of jobs, or the path of a job table."
        raise InputError(path.problem(f"jobs is {path.shown}, which is no file.", remedy))
    return _jobs_as_written(read_source(file, _size_limit), is_named=True)


def _jobs_as_written(
    source: Source, beside: Sequence[str] = (), is_named: bool = False
) -> Workload:
    """With their dates as they are. `is_named`: another workload has this one as its `jobs`."""
    name, export = Path(source.name).name, export_text.export_kind(source.text)
    if export == export_text.TASKS:
        return history.read_history(source, beside)
    if export:
        remedy = f"Give that of the tasks first: {export_text.command(export_text.TASKS)}"
        raise InputError(Problem(source.name, f"an export of {export} is no workload.", remedy))
    if beside:
        remedy = (
            "Only a .py script takes arguments, and an export of tasks the other exports. To add "
            f"faults, run a YAML file that has them and `jobs: {printable(name)}`."
        )
        raise InputError(Problem(source.name, f"{beside[0]!r} is one argument too many.", remedy))
    export_text.refuse_unusable(source)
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
    if is_named:
        remedy = "Name a job table, an export of tasks, a trace or a workflow."
        raise InputError(Problem(source.name, "`jobs` cannot name such a file.", remedy))
    named = _read_named_jobs(root["jobs"]) if isinstance(root["jobs"].data, str) else None
    return read_declared(root, name, named)
