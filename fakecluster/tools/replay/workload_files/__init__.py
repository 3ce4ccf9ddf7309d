"""Workload files: a list of jobs in YAML, a job table, Alibaba's trace or a WfFormat workflow."""

from __future__ import annotations

import os
import re
from pathlib import Path

from fakecluster.errors import InputError, Problem
from fakecluster.formats.documents import parse_document
from fakecluster.formats.source import Source, read_source
from fakecluster.formats.tables import Table
from fakecluster.formats.wfformat import is_wfformat, parse_wfformat
from fakecluster.spec.workload import Workload
from fakecluster.tools.replay.workload_files import alibaba, job_table
from fakecluster.tools.replay.workload_files.declared import read_declared

_COLUMNS = (*job_table.COLUMNS, *alibaba.COLUMNS[1:])
_DOCUMENT_START = re.compile(
    r"""\A\s*\{|^ *["']?(?:jobs|serve)["']? *: *(?:[\[&#]|$)""", re.MULTILINE
)
_KINDS = (
    "A workload is YAML with `jobs` or `serve`, a job table, a WfFormat workflow or a .py script."
)


def read_workload(path: str | os.PathLike[str]) -> Workload:
    """The workload in a file, or on standard input for `-`. Its content tells its format."""
    return parse_workload(read_source(path))


def parse_workload(source: Source) -> Workload:
    name = Path(source.name).name
    if not _DOCUMENT_START.search(source.text):
        table = Table(source.name, source.text, _COLUMNS)
        if alibaba.is_pod_list(table):
            return alibaba.read_pod_list(table, name)
        if sum(map(table.has, _COLUMNS)) > 1 or name.lower().endswith((".csv", ".tsv")):
            return job_table.read_job_table(table, name)
    root = parse_document(source)
    if is_wfformat(root):
        return parse_wfformat(root)
    if not isinstance(root.data, dict):
        raise InputError(Problem(source.name, "this is not a workload.", _KINDS, root.line))
    if "available_node_types" in root or "apiVersion" in root:
        remedy = "Name the cluster file first, and then the workload."
        raise InputError(Problem(source.name, "this is a cluster, not a workload.", remedy))
    return read_declared(root, name)
