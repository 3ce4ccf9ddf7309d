"""The pod lists of Alibaba's GPU cluster trace of 2023 (cluster-trace-gpu-v2023)."""

from __future__ import annotations

from fakecluster.errors import InputError, Problem
from fakecluster.formats.tables import Row, Table
from fakecluster.formats.times import parse_run_time_s
from fakecluster.formats.values import quoted
from fakecluster.formats.workloads.job_table import check_size, parse_amount
from fakecluster.formats.workloads.summary_rows import job_rows
from fakecluster.spec.workload import Job, Workload, gpus_problem

_AMOUNTS = ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
_TIMES = ("creation_time", "scheduled_time", "deletion_time")
COLUMNS = ("name", *_AMOUNTS, *_TIMES)


def is_pod_list(table: Table) -> bool:
    return table.has("cpu_milli") or table.has("creation_time")


def read_pod_list(table: Table, name: str) -> Workload:
    """A job for each pod, which arrives at its creation and lasts as long as it was scheduled."""
    table.require(*COLUMNS)
    check_size(table, "scheduled_time", "name")
    jobs: dict[str, Job] = {}
    notes: list[str] = []
    never_scheduled = with_models = 0
    for row in job_rows(table, "name", "cpu_milli", parse_amount, notes):
        if not table.text(row, "scheduled_time"):
            never_scheduled += 1
            continue
        job = _job(table, row)
        if job.name in jobs or not job.name:
            cause = f"the name {quoted(job.name)} is empty or used twice."
            table.complain(row, "name", cause, "Give each pod its own name.")
        jobs[job.name] = job
        with_models += bool(table.text(row, "gpu_spec"))
    table.check()
    if not jobs:
        raise InputError(Problem(table.source, "no pod was ever scheduled.", "Check the file."))
    if never_scheduled:
        notes.append(f"Left out, since the trace never scheduled them: {never_scheduled:,} pods.")
    if with_models:
        notes.append(f"GPU models (gpu_spec) are ignored, for {with_models:,} pods.")
    return Workload(name, tuple(jobs.values()), is_trace=True, notes=tuple(notes))


def _job(table: Table, row: Row) -> Job:
    cpu_milli, memory_mib, gpu_count, gpu_milli = (
        table.parsed(row, column, parse_amount) or 0 for column in _AMOUNTS
    )
    created_s, scheduled_s, deleted_s = (
        table.parsed(row, column, parse_run_time_s) for column in _TIMES
    )
    duration_s = 0 if deleted_s is None or scheduled_s is None else deleted_s - scheduled_s
    if duration_s < 0:
        cause = "the pod is deleted before it is scheduled."
        table.complain(row, "deletion_time", cause, "Correct the times.")
    gpus = gpu_count * gpu_milli / 1000
    if problem := gpus_problem(gpus):
        table.complain(row, "gpu_milli", f"{problem}.", "Write 1000 for a pod with several GPUs.")
    return Job(
        table.text(row, "name"),
        at_s=created_s or 0,
        duration_s=duration_s,
        cpus=cpu_milli / 1000,
        gpus=gpus,
        memory_bytes=round(memory_mib * 2**20),
    )
