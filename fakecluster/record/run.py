"""Everything that is kept of one run. Times are seconds since its cluster started.

The fields are the keys of a saved run file, which every later release must open: add a field only
with a default, and never rename one or change its meaning without a new VERSION.
"""

from __future__ import annotations

import bisect
import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from fakecluster.record.events import Event
from fakecluster.record.status import Status

VERSION = 3
PARAGRAPH_BREAK = "\n\n"


@dataclass(frozen=True, slots=True)
class MachineRecord:
    """One machine from launch to termination. None stands for what had not happened by the end."""

    name: str
    pool: str
    launched_s: float
    joined_s: float | None = None
    left_s: float | None = None  # when Ray's node ended; the machine may outlive it
    terminated_s: float | None = None
    is_head: bool = False
    busy: tuple[tuple[float, float], ...] = ()
    on: str = ""  # for a pod: the machine of the run's `fleet` that is billed in its place
    instance_type: str = ""  # for a machine of the fleet, with its market


@dataclass(frozen=True, slots=True)
class Assumption:
    """A value that the user did not give, and the flag that gives it."""

    name: str
    value: str
    flag: str


@dataclass(frozen=True, slots=True)
class TrainingRecord:
    """What became of a training job."""

    steps: int
    finished_steps: int
    lost_steps: int  # begun, and undone by the loss of a node
    rank_nodes: tuple[str, ...]  # in the last attempt; empty if it never started


@dataclass(frozen=True, slots=True)
class JobRecord:
    """A declared job, or a script's task or actor. Start and node are its last attempt's."""

    name: str
    ready_s: float | None = None
    start_s: float | None = None
    finish_s: float | None = None
    wait_s: float = 0  # ready but not running, over all attempts
    pool: str | None = None
    node: str | None = None
    attempts: int = 0
    deadline_s: float | None = None
    training: TrainingRecord | None = None


@dataclass(frozen=True, kw_only=True)
class SloRecord:
    """How requests fared against `percent` of them being answered within `limit_s`."""

    percent: float
    limit_s: float
    share_within: float
    missed_minutes_s: tuple[float, ...]  # the start of each whose arrivals missed it
    latency_s: tuple[tuple[float, float], ...]  # that percentile of each minute's answers


@dataclass(frozen=True, slots=True)
class Limit:
    """What made requests wait most, and in which deployment. `text` is for people."""

    cause: str
    deployment: str
    text: str


@dataclass(frozen=True, kw_only=True)
class ServeRecord:
    """One deployment's traffic. Each series pairs a time with the value from then on."""

    deployment: str
    requests: int
    failed: int
    latency_s: Mapping[str, float]  # percentiles and max of those that succeeded, from end to end
    finish_s: float  # when the last one ended
    rps: tuple[tuple[float, float], ...]
    replicas: tuple[tuple[float, int], ...]
    longest_latency_s: tuple[tuple[float, float], ...]  # of the requests that arrived then
    # The same figures as latency_s, of all requests. None stands for one that failed.
    latency_of_all_s: Mapping[str, float | None] = field(default_factory=dict)
    slo: SloRecord | None = None
    limit: Limit | None = None


@dataclass(frozen=True, slots=True)
class Usage:
    """How much of one resource a pool used and was billed for, as amounts times seconds.

    An empty `pool` stands for what no pod had of the machines under pods.
    """

    pool: str
    resource: str
    held: float  # by work, or reserved by placement groups
    billed: float


@dataclass(frozen=True, slots=True)
class Recorded:
    """What the same jobs took on the cluster whose export they come from."""

    makespan_s: float
    wait_s: Mapping[str, float]
    mean_wait_s: float


@dataclass(frozen=True, slots=True)
class StatusChange:
    """The status from `time_s` on. Its texts are numbers of paragraphs, since most repeat."""

    time_s: float
    text: tuple[int, ...]
    verbose_text: tuple[int, ...]
    data: Status  # without its text


@dataclass(frozen=True)
class StatusHistory:
    """What `ray status` said, each time that it changed."""

    paragraphs: tuple[str, ...] = ()
    changes: tuple[StatusChange, ...] = ()
    interval_s: float = 5  # between ticks, of which the quiet ones left no change

    def at(self, time_s: float, verbose: bool) -> Status:
        """The last status up to this moment, or else the first. There must be one."""
        later = bisect.bisect_right(self.changes, time_s, key=lambda change: change.time_s)
        change = self.changes[max(later - 1, 0)]
        numbers = change.verbose_text if verbose else change.text
        text = PARAGRAPH_BREAK.join(self.paragraphs[number] for number in numbers)
        quiet_s = max(time_s - change.time_s, 0)
        skipped_s = quiet_s - quiet_s % self.interval_s if self.interval_s else 0
        return dataclasses.replace(change.data, text=_stamped_later(text, skipped_s))


def _stamped_later(text: str, seconds: float) -> str:
    """Move a status's time stamp on by `seconds`, as a skipped tick would have printed it."""

    def later(stamp: re.Match[str]) -> str:
        try:
            return str(datetime.fromisoformat(stamp[0]) + timedelta(seconds=int(seconds)))
        except (ValueError, OverflowError):
            return stamp[0]

    return re.sub(r"(?<=Autoscaler status: )[-\d]+ [:\d]+", later, text, count=1)


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """What happened, from which every figure and picture is derived."""

    workload: str
    cluster: str
    end_s: float
    usd_per_hour: Mapping[str, float | None]  # for every pool, the head's included
    settings: Mapping[str, str] = field(default_factory=dict)
    machines: tuple[MachineRecord, ...] = ()
    # The machines under pods. Each has the pool that it came for, and is busy while a pod is.
    fleet: tuple[MachineRecord, ...] = ()
    jobs: tuple[JobRecord, ...] = ()
    serve: tuple[ServeRecord, ...] = ()
    usage: tuple[Usage, ...] = ()
    recorded: Recorded | None = None
    pending: tuple[tuple[float, int], ...] = ()  # from each time on, how many requests wait
    events: tuple[Event, ...] = ()
    statuses: StatusHistory = StatusHistory()
    assumptions: tuple[Assumption, ...] = ()
    notes: tuple[str, ...] = ()
    failure: str | None = None  # why the work did not finish
