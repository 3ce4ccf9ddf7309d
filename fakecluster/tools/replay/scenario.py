"""All that one run depends on, as plain data that can be sent to another process."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from fakecluster.errors import InputError, Problem
from fakecluster.formats.source import read_source
from fakecluster.formats.workloads import read_workload
from fakecluster.spec.pools import ClusterSpec
from fakecluster.spec.workload import Workload


@dataclass(frozen=True)
class Script:
    """A Ray program. It carries its text, so that it also runs where its file is missing."""

    path: str
    text: str
    arguments: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return Path(self.path).name


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A cluster, its work and a seed. Equal scenarios give equal runs."""

    cluster_name: str
    spec: ClusterSpec
    work: Workload | Script
    order: str = "fifo"
    strict: bool = False
    seed: int = 0
    exact: bool = False  # run every tick of the autoscaler, even the quiet ones
    is_default: bool = False  # nobody named the cluster, so a script may start its own
    keeps_pools: bool = False  # beside the head that such a script sizes


def read_work(path: str, arguments: tuple[str, ...] = ()) -> Workload | Script:
    """A script if the file's name ends in .py, and otherwise declared jobs."""
    if not path.lower().endswith(".py"):
        return read_workload(path, arguments)
    text = read_source(path).text
    try:
        compile(text, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        cause = f"this is not valid Python: {error.msg}."
        raise InputError(Problem(path, cause, "Correct it.", error.lineno, error.offset)) from None
    except (RecursionError, MemoryError):
        raise InputError(Problem(path, "Python finds it nested too deeply.")) from None
    return Script(os.path.abspath(path), text, arguments)
