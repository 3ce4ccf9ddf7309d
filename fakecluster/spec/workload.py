"""Declared jobs, and the workloads that they make up."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field

from fakecluster.errors import nearest
from fakecluster.spec.chance import Rate, Spread
from fakecluster.spec.faults import Fault
from fakecluster.spec.serving import Service
from fakecluster.spec.traffic import Traffic
from fakecluster.spec.training import Training

MAX_JOBS = 1_000_000
MAX_DEPENDENCIES = 5_000_000
MAX_TIME_S = 100 * 365 * 86400
EARLIEST_DATE_S = 315_532_800  # a later time is a date, in seconds since 1970: this is 1980
_MAX_NAMES_SHOWN = 12


@dataclass(frozen=True, slots=True)
class History:
    """What Ray's export says of a task, an actor or a group, beyond what any job has."""

    wait_s: float  # for a node, on the cluster that it ran on
    needs_a_cpu: bool = False  # to be placed, as an actor with Ray's defaults does. It holds none
    blocked_s: tuple[float, float] | None = None  # from its start: while it waited for its tasks
    has_started: bool = True  # False if it was still pending at the export


@dataclass(frozen=True, slots=True)
class Membership:
    """Where a job runs inside the placement group that another job holds."""

    group: str  # that job's name
    bundle_index: int = -1  # any


@dataclass(frozen=True)
class Job:
    """Work that holds resources for a known time."""

    name: str
    _: KW_ONLY
    duration_s: float = 0
    needs: tuple[str, ...] = ()
    task: str | None = None  # its kind
    cpus: float | None = None  # None: what the workload gives its kind, else 1
    gpus: float = 0
    memory_bytes: int = 0
    uses_bytes: int | None = None  # on each of its nodes, whatever it asks for
    at_s: float = 0
    input_bytes: Mapping[str, int] = field(default_factory=dict)  # by the job that sends them
    resources: Mapping[str, float] = field(default_factory=dict)  # custom ones
    label_selector: Mapping[str, str] = field(default_factory=dict)
    fallback_selectors: tuple[Mapping[str, str], ...] = ()
    nodes: int = 1  # it holds its resources on each of so many, all at once
    deadline_s: float | None = None  # since the start of the run
    done: bool = False  # finished before the run
    training: Training | None = None  # then the resources are each rank's
    bundles: tuple[Mapping[str, float], ...] = ()  # then it holds this placement group instead
    bundle_selectors: tuple[Mapping[str, str], ...] = ()  # if they do not share label_selector
    strategy: str = "PACK"
    inside: Membership | None = None
    history: History | None = None
    spread: Spread | None = None  # then a run draws its duration, and duration_s is the median
    rate: Rate | None = None  # then it stands for the copies that arrive from at_s on
    most_copies: int | None = None  # of those


@dataclass(frozen=True)
class TimedFault:
    """A fault that starts `at_s` into a run, and is healed `for_s` later, or never."""

    fault: Fault
    at_s: float = 0
    for_s: float | None = None


@dataclass(frozen=True)
class Workload:
    """Jobs in the order of their file."""

    name: str
    jobs: tuple[Job, ...]
    _: KW_ONLY
    targets: tuple[str, ...] = ()  # empty: the jobs that nothing needs
    cpus_per_task: Mapping[str, float] = field(default_factory=dict)
    faults: tuple[TimedFault, ...] = ()
    faults_elsewhere: tuple[TimedFault, ...] = ()  # only another cluster has their pools
    traffic: tuple[Traffic, ...] = ()
    service: Service = field(default_factory=Service)  # the cluster file's, if there is traffic
    policy_files: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # path and text
    as_tasks: bool = False  # its jobs wait as Ray's tasks do, and in no order of ours
    is_trace: bool = False  # recorded on other machines, so some of it may not fit ours
    origin_s: float = 0  # the date of time 0, if the file has dates
    notes: tuple[str, ...] = ()  # what was left out or assumed, for the user

    def request(self, job: Job) -> dict[str, float]:
        """What the job asks of one node, in Ray's spelling."""
        cpus = self.cpus_per_task.get(job.task or job.name, 1) if job.cpus is None else job.cpus
        named = {"CPU": cpus, "GPU": job.gpus, "memory": job.memory_bytes, **job.resources}
        return {name: amount for name, amount in named.items() if amount}


def gpus_problem(gpus: float) -> str | None:
    """Why Ray would refuse this many GPUs, if it would."""
    return f"Ray gives whole GPUs or part of one, not {gpus:g}" if gpus > 1 and gpus % 1 else None


def unknown_job_remedy(name: str, known: Iterable[str]) -> str:
    candidates = [other for other, _ in zip(known, range(2000), strict=False)]  # difflib is slow
    guess = nearest(name[:100], candidates)
    return f'Did you mean "{guess}"?' if guess else "Add that job, or remove the name."


def find_cycle(needs: Mapping[str, Iterable[str]]) -> list[str]:
    """Names that each need the next, ending with the first again; empty if there is no cycle."""
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


def describe_cycle(cycle: list[str], relation: str = "jobs need") -> str:
    names = cycle if len(cycle) <= _MAX_NAMES_SHOWN else [*cycle[:_MAX_NAMES_SHOWN], "..."]
    return f"these {relation} each other in a cycle: {' -> '.join(names)}."
