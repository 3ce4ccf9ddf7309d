"""All that one run depends on, as plain data that can be sent to another process."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from fakecluster.analysis.expectations import Expectation
from fakecluster.errors import InputError, Problem
from fakecluster.formats.clusters import ClusterFile, read_with_settings
from fakecluster.formats.source import Source, read_source
from fakecluster.formats.workloads import read_workload
from fakecluster.spec.pools import ClusterSpec
from fakecluster.spec.settings import RunSettings
from fakecluster.spec.workload import Workload
from fakecluster.tools.replay.drawing import with_jobs_drawn
from fakecluster.tools.replay.pricing import Quotes, with_quotes
from fakecluster.tools.replay.selection import Selection
from fakecluster.tools.replay.service import with_policy_files, with_service
from fakecluster.tools.replay.timed_faults import check_faults

_SET_BY_THE_SHELL = ("_", "OLDPWD", "SHLVL")  # from one command to the next
_ABOUT_POOLS = ("overrides", "autoscaler", "boot_s", "idle_timeout_s", "max_workers")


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
    """All that a run depends on. Whichever Python runs it reads `cluster` with its own Ray."""

    cluster: Source
    workload: Workload | Script
    settings: RunSettings = field(default_factory=RunSettings)
    prices: Quotes = field(default_factory=dict)
    is_default: bool = False  # nobody named the cluster, so a script may start its own
    stops_unless: tuple[Expectation, ...] = ()  # the run ends once it is certain to miss one
    python: str = sys.executable  # and so Ray's release and code
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)

    @classmethod
    def of(cls, file: ClusterFile, workload: Workload | Script, **rest: Any) -> Scenario:
        """For a file that has been read. Raises now the InputError that a run would."""
        if isinstance(workload, Workload):
            workload = with_policy_files(workload, file.service, file.source.name)
        scenario = cls(cluster=file.source, workload=workload, settings=file.settings, **rest)
        vars(scenario)["file"] = file.unless_capped()  # or the property would read it again
        _ = scenario.work
        return scenario

    @functools.cached_property
    def file(self) -> ClusterFile:
        return read_with_settings(self.cluster, self.settings).unless_capped()

    @functools.cached_property
    def spec(self) -> ClusterSpec:
        return with_quotes(self.file.spec, self.prices)

    @functools.cached_property
    def work(self) -> Workload | Script:
        """The part of the workload to run. Raises an InputError if it does not suit the rest."""
        work, given = self.workload, dict[str, Any](self.settings)
        selection = Selection(
            **{f.name: given[f.name] for f in fields(Selection) if f.name in given}
        )
        if isinstance(work, Script):
            if selection != Selection() or given.get("strict") or self.order != "fifo":
                cause = "a script decides for itself what runs, and in which order."
                remedy = "Leave out the options for declared jobs."
                raise InputError(Problem(work.name, cause, remedy))
            return work
        if work.traffic and selection != Selection():
            remedy = "Leave out the options that choose jobs."
            raise InputError(Problem(work.name, "traffic is replayed whole.", remedy))
        check_faults(work, self.spec)
        work = selection.applied_to(with_jobs_drawn(work, self.seed), self.spec)
        return with_service(work, self.file.service, self.cluster.name)

    @property
    def cluster_name(self) -> str:
        return os.path.basename(self.cluster.name)

    @property
    def seed(self) -> int:
        return self.settings.get("seed", 0)

    @property
    def order(self) -> str:
        return self.settings.get("order", "fifo")

    @property
    def keeps_pools(self) -> bool:
        """Whether the default pools stay beside a head that the script sizes."""
        return any(name in self.settings for name in _ABOUT_POOLS)

    def surroundings(self) -> object:
        """What the run can read of its process: Ray's variables, or for a script everything."""
        if not isinstance(self.workload, Script):
            return sorted(ray_variables(self.environment).items())
        variables = (item for item in self.environment.items() if item[0] not in _SET_BY_THE_SHELL)
        return os.getcwd(), sorted(variables)


def ray_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {n: text for n, text in environment.items() if n.startswith(("RAY_", "AUTOSCALER_"))}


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
