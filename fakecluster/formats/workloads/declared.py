"""Workloads written in YAML or JSON, as a list of `jobs`, or of traffic to `serve`."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from fakecluster.errors import InputError
from fakecluster.formats.faults import read_fault, read_moment_s
from fakecluster.formats.times import may_be_numbered_date
from fakecluster.formats.values import Checker, Value, printable, quoted
from fakecluster.formats.workloads.chance import read_job_rate, read_spread
from fakecluster.formats.workloads.copies import CopyBudget
from fakecluster.formats.workloads.traffic import read_traffic
from fakecluster.formats.workloads.training_section import read_training
from fakecluster.spec.pools import MAX_NODES
from fakecluster.spec.units import parse_bytes
from fakecluster.spec.workload import (
    MAX_DEPENDENCIES,
    MAX_JOBS,
    Job,
    Workload,
    describe_cycle,
    find_cycle,
    gpus_problem,
    unknown_job_remedy,
)

_KEYS = ("jobs", "name", "targets", "cpus_per_task", "deadline", "faults", "serve")
_JOB_KEYS = (
    *("name", "task", "needs", "count", "done", "at", "duration", "deadline"),
    *("rate", "until", "arrivals"),
    *("cpus", "gpus", "memory", "resources", "label_selector", "nodes", "training"),
    "uses_memory",
)


def read_declared(root: Value, name: str, named: Workload | None = None) -> Workload:
    """The workload that a document declares. `named` is the file that it has as its `jobs`."""
    check = Checker()
    check.mapping(root, known=_KEYS)
    traffic, notes = read_traffic(root["serve"], check)
    if not traffic:
        check.required(root["jobs"], "List the work under jobs.")
    if root["jobs"].data == [] and not traffic:
        check.add(root["jobs"].problem("there are no jobs.", "List at least one."))
    deadline_s = read_moment_s(root["deadline"], check)
    if named is None:
        named, groups = _listed_jobs(check.items(root["jobs"]), check)
    else:
        groups = {job.name: [job.name] for job in named.jobs}
    jobs = named.jobs
    if deadline_s is not None:
        jobs = tuple(
            dataclasses.replace(job, deadline_s=deadline_s) if job.deadline_s is None else job
            for job in jobs
        )
    faults = [read_fault(entry, check) for entry in check.items(root["faults"])]
    workload = dataclasses.replace(
        named,
        name=check.text(root["name"], name),
        jobs=jobs,
        targets=_resolve(root["targets"], groups, check),
        cpus_per_task=_amounts(root["cpus_per_task"], check),
        faults=tuple(fault for fault in faults if fault),
        traffic=traffic,
        notes=(*named.notes, *notes),
    )
    check.finish()
    return workload


def _listed_jobs(entries: list[Value], check: Checker) -> tuple[Workload, dict[str, list[str]]]:
    """The jobs, and those that each name stands for. A `count` makes NAME-1, NAME-2, ..."""
    declared = [(entry, _job(entry, check)) for entry in entries]
    arrivals = [entry["at"] for entry in entries if not entry["at"].absent]
    if arrivals and all(may_be_numbered_date(at.raw, has_unit=True) for at in arrivals):
        check.reject(arrivals[0], "a date such as 2025-03-14, or seconds with their unit")
    copies = _copies(declared, check)
    groups = _groups(declared, copies, check)

    jobs: list[Job] = []
    dependencies = 0
    for (entry, job), names in zip(declared, copies, strict=True):
        needs = _resolve(entry["needs"], groups, check)
        dependencies += len(needs) * len(names)
        if dependencies > MAX_DEPENDENCIES:
            cause = f"the workload passes the limit of {MAX_DEPENDENCIES:,} dependencies."
            raise InputError(entry.problem(cause, "Join large groups through one empty job."))
        jobs += (dataclasses.replace(job, name=copy, needs=needs) for copy in names)
    if not check.problems and (cycle := find_cycle({job.name: job.needs for job in jobs})):
        entry = next(e for (e, _), names in zip(declared, copies, strict=True) if cycle[0] in names)
        cause = describe_cycle([printable(name) for name in cycle])
        check.add(entry["needs"].problem(cause, "Remove one of these needs."))
    return Workload("", tuple(jobs)), groups


def _job(entry: Value, check: Checker) -> Job:
    if not isinstance(entry.data, dict):
        check.reject(entry, "a job such as {name: a, cpus: 1, duration: 10s}")
        return Job("")
    check.mapping(entry, known=_JOB_KEYS)
    name = check.text(check.required(entry["name"], "Give each job a name."), "")
    if entry["name"].data == "":
        check.reject(entry["name"], "a name")
    done = check.flag(entry["done"], False)
    if not done and "training" not in entry:
        check.required(entry["duration"], "Say how long the job runs, such as 10s.")
    gpus = check.number(entry["gpus"], 0)
    if problem := gpus_problem(gpus):
        check.add(entry["gpus"].problem(f"{problem}.", "Round it up."))
    for key, resource in (("cpus", "CPU"), ("gpus", "GPU"), ("memory", "memory")):
        if not entry[key].absent and resource in entry["resources"]:
            cause = f"{resource} is given twice: as {key}, and in resources."
            check.add(entry["resources"][resource].key_problem(cause, f"Keep only {key}."))
    nodes = check.count(entry["nodes"], 1, minimum=1)
    if nodes > 1 and "training" in entry:
        check.add(entry["nodes"].key_problem("a training job has ranks instead.", "Remove it."))
    elif nodes > MAX_NODES:
        check.reject(entry["nodes"], f"at most {MAX_NODES:,}")
    duration, at_s = read_spread(entry["duration"], check), read_moment_s(entry["at"], check) or 0
    rate = read_job_rate(entry, at_s, check)
    settings: dict[str, Any] = {
        "task": check.text(entry["task"], name if rate or "count" in entry else None),
        "duration_s": duration.p50_s,
        "spread": None if duration.is_fixed else duration,
        "at_s": at_s,
        "rate": rate,
        "most_copies": check.count(entry["count"], None, minimum=1) if rate else None,
        "deadline_s": read_moment_s(entry["deadline"], check),
        "cpus": check.number(entry["cpus"], None),
        "memory_bytes": check.parsed(entry["memory"], parse_bytes, "a size such as 8GB", 0),
        "uses_bytes": check.parsed(entry["uses_memory"], parse_bytes, "a size such as 8GB", None),
        "resources": _amounts(entry["resources"], check),
        "label_selector": {
            key: check.text(value, "")
            for key, value in check.mapping(entry["label_selector"]).items()
        },
    }
    if training := read_training(entry, check):
        settings |= {
            "training": training,
            "duration_s": training.healthy_duration_s,
            "spread": None,
        }
    return Job(name, gpus=gpus, nodes=nodes, done=done, **settings)


def _amounts(value: Value, check: Checker) -> dict[str, float]:
    entries = check.mapping(value).items()
    return {name: check.number(check.required(amount), 0) for name, amount in entries}


def _copies(declared: list[tuple[Value, Job]], check: Checker) -> list[list[str]]:
    """For each entry, the names of the jobs that it declares. One with a rate is not yet copied."""
    copies, budget = [], CopyBudget()
    for entry, job in declared:
        count = check.count(entry["count"], 1, minimum=1)
        if job.rate:
            count = math.ceil(min(job.rate.expected, job.most_copies or MAX_JOBS + 1))
        if cause := budget.excess(job, count):
            key = "rate" if job.rate else "count"
            raise InputError(entry[key].problem(cause, f"Lower the {key}, or split the file."))
        is_single = job.rate or count == 1
        copies.append([job.name] if is_single else [f"{job.name}-{n + 1}" for n in range(count)])
    return copies


def _groups(
    declared: list[tuple[Value, Job]], copies: list[list[str]], check: Checker
) -> dict[str, list[str]]:
    """The jobs that each name stands for. A job with a `count` stands for all its copies."""
    groups: dict[str, list[str]] = {}
    for (entry, job), names in zip(declared, copies, strict=True):
        own = {name: [name] for name in names} | {job.name: names}
        if job.name and (taken := next((name for name in own if name in groups), None)):
            cause = f"two jobs are named {quoted(taken)}."
            check.add(entry["name"].problem(cause, "Rename one of them."))
        groups |= own
    at_a_rate = {job.name: entry for entry, job in declared if job.rate}
    for name in groups if at_a_rate else ():
        stem, _, number = name.rpartition("-")
        if stem in at_a_rate and number.isdecimal():
            cause = f"a copy of this job could be named {quoted(name)}, as another job is."
            check.add(at_a_rate[stem]["name"].problem(cause, "Rename one of them."))
    return groups


def _resolve(value: Value, groups: dict[str, list[str]], check: Checker) -> tuple[str, ...]:
    """The jobs that a name, or a list of names, stands for."""
    names: dict[str, None] = {}
    for item in value.data if isinstance(value.data, list) else [value]:
        name = check.text(item, None)
        if name in groups:
            names |= dict.fromkeys(groups[name])
        elif name is not None:
            cause = f"there is no job {quoted(name)}."
            check.add(item.problem(cause, unknown_job_remedy(name, groups)))
    return tuple(names)
