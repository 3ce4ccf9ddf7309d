"""Work as the command line gives it: tasks, and the bundles of one placement group."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fakecluster.formats.values import printable, quoted
from fakecluster.spec.units import number_or_nan, parse_bytes
from fakecluster.spec.workload import Job, Workload, gpus_problem

MAX_TASKS = 10_000  # Ray's autoscaler packs each waiting one on every tick
MAX_BUNDLES = 1000
_SMALLEST_AMOUNT = 0.0001  # Ray's fixed point
_LARGEST_AMOUNT = 2**63
_RAY_NAMES = {"cpu": "CPU", "cpus": "CPU", "gpu": "GPU", "gpus": "GPU", "memory": "memory"}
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
    return _without_zeros({"CPU": 1, **_parse_resources(text)})


def parse_bundle(text: str) -> dict[str, float]:
    if bundle := _without_zeros(_parse_resources(text)):
        return bundle
    raise ValueError(f"{quoted(text)} asks for nothing, and Ray refuses an empty bundle")


def format_resources(resources: Resources) -> str:
    """As `--task` takes them."""
    pairs = (
        f"{name}={_format_bytes(amount) if name == 'memory' else f'{amount:.10g}'}"
        for name, amount in resources.items()
    )
    return printable(",".join(pairs), 300) or "CPU=0"


def _parse_resources(text: str) -> dict[str, float]:
    resources = {}
    for pair in text.split(","):
        name, _, amount = (part.strip() for part in pair.rpartition("="))
        if not name:
            raise ValueError(f"{quoted(pair)} is not NAME=AMOUNT, as in CPU=4,GPU=1,memory=8GiB")
        name = _RAY_NAMES.get(name.lower(), name)
        if name in resources:
            raise ValueError(f"{quoted(name)} is given twice")
        if name in _RESERVED_NAMES or printable(name, len(name)) != name:
            raise ValueError(f"Ray lets no work ask for {quoted(name)}")
        resources[name] = _parse_amount(name, amount)
    return resources


def _parse_amount(name: str, text: str) -> float:
    try:
        amount = parse_bytes(text) if name == "memory" else number_or_nan(text)
    except ValueError:
        amount = math.nan
    if amount != 0 and not _SMALLEST_AMOUNT <= amount < _LARGEST_AMOUNT:
        wanted = "a size such as 8GiB" if name == "memory" else "0, or a number from 0.0001 up"
        raise ValueError(f"{printable(name)} is {quoted(text)}; write {wanted}")
    if name == "GPU" and (problem := gpus_problem(amount)):
        raise ValueError(problem)
    return int(amount) if amount % 1 == 0 else amount


def _without_zeros(resources: Resources) -> dict[str, float]:
    return {name: amount for name, amount in resources.items() if amount}


def _format_bytes(size: float) -> str:
    for unit in ("GiB", "GB", "MiB", "MB"):
        if size % parse_bytes(f"1{unit}") == 0:
            return f"{size // parse_bytes(f'1{unit}'):.0f}{unit}"
    return f"{size:.0f}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
