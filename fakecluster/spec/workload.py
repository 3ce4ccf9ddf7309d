"""Declared jobs, and the workloads that they make up."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field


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
    at_s: float = 0
    input_bytes: Mapping[str, int] = field(default_factory=dict)  # by the job that sends them


@dataclass(frozen=True)
class Workload:
    """Jobs in the order of their file."""

    name: str
    jobs: tuple[Job, ...]
