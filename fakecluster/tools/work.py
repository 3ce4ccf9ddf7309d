"""Work as the command line gives it: tasks, and the bundles of one placement group."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fakecluster.formats.values import printable, quoted
from fakecluster.spec.units import parse_bytes, parse_resources
from fakecluster.spec.workload import Job, Workload, gpus_problem

MAX_TASKS = 10_000  # Ray's autoscaler packs each waiting one on every tick
MAX_BUNDLES = 1000
_RESERVED_NAMES = ("object_store_memory", "bundle")

Resources = Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class Work:
    """`count` of each task and of each bundle. `labels` is the label selector of them all."""

    tasks: Sequence[Resources] = ()
    bundles: Sequence[Resources] = ()
    strategy: str = "PACK"
    count: int = 1
    labels: Mapping[str, str] = field(default_factory=dict)

    def as_workload(self, duration_s: float = math.inf) -> Workload:
        """The tasks, kind by kind, and then the group."""
        job = functools.partial(Job, duration_s=duration_s, cpus=0, label_selector=self.labels)
        jobs = [
            job(f"task {kind}.{number}", task="from --task", resources=resources)
            for kind, resources in enumerate(self.tasks)
            for number in range(self.count)
        ]
        if bundles := tuple(bundle for bundle in self.bundles for _ in range(self.count)):
            jobs.append(job("group", bundles=bundles, strategy=self.strategy))
        return Workload(str(self), tuple(jobs), as_tasks=True)

    def describe_tasks(self, resources: Resources) -> str:
        return f"{_counted(self.count, 'task')} of {format_resources(resources)}{self._selector()}"

    def describe_group(self) -> str:
        shapes = " and ".join(
            f"{_counted(self.count, 'bundle')} of {format_resources(each)}" for each in self.bundles
        )
        return f"a {self.strategy} group of {shapes}{self._selector()}"

    def __str__(self) -> str:
        parts = [self.describe_tasks(resources) for resources in self.tasks]
        return "; ".join([*parts, self.describe_group()] if self.bundles else parts)

    def _selector(self) -> str:
        pairs = ",".join(f"{key}={value}" for key, value in self.labels.items())
        return f" on nodes with {printable(pairs, 300)}" if pairs else ""


def parse_task(text: str) -> dict[str, float]:
    """As in Ray, a task takes one CPU unless it says otherwise."""
    return _without_zeros({"CPU": 1, **_parse_request(text)})


def parse_bundle(text: str) -> dict[str, float]:
    if bundle := _without_zeros(_parse_request(text)):
        return bundle
    raise ValueError(f"{quoted(text)} asks for nothing, and Ray refuses an empty bundle")


def format_resources(resources: Resources) -> str:
    """As `--task` takes them."""
    pairs = (
        f"{name}={_format_bytes(amount) if name == 'memory' else f'{amount:.10g}'}"
        for name, amount in resources.items()
    )
    return printable(",".join(pairs), 300) or "CPU=0"


def _parse_request(text: str) -> dict[str, float]:
    resources = parse_resources(text)
    if reserved := resources.keys() & _RESERVED_NAMES:
        raise ValueError(f"Ray lets no work ask for {quoted(min(reserved))}")
    if problem := gpus_problem(resources.get("GPU", 0)):
        raise ValueError(problem)
    return resources


def _without_zeros(resources: Resources) -> dict[str, float]:
    return {name: amount for name, amount in resources.items() if amount}


def _format_bytes(size: float) -> str:
    for unit in ("GiB", "GB", "MiB", "MB"):
        if size % parse_bytes(f"1{unit}") == 0:
            return f"{size // parse_bytes(f'1{unit}'):.0f}{unit}"
    return f"{size:.0f}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
