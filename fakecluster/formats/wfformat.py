"""WfFormat, the JSON format of the WfCommons project, from version 1.0 to 1.6.

The layout is told from the keys rather than from `schemaVersion`, which files get wrong:

    up to 1.2   workflow.jobs            parents name other tasks
    1.3, 1.4    workflow.tasks           the same; units join the keys' names in 1.4
    from 1.5    workflow.specification   parents are ids; runtimes are in workflow.execution
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePath

from fakecluster.errors import InputError
from fakecluster.formats.documents import parse_document
from fakecluster.formats.source import read_source
from fakecluster.formats.values import Checker, Value, printable, quoted
from fakecluster.spec.workload import (
    MAX_JOBS,
    MAX_TIME_S,
    Job,
    Workload,
    describe_cycle,
    find_cycle,
    unknown_job_remedy,
)

_BYTES_PER_KB = 1000
_MAX_BYTES = 10**18


@dataclass
class _Task:
    graph: Value  # where its parents and children are
    run: Value  # where its runtime is: the same place before 1.5
    reads: Collection[str]
    bytes_written: dict[str, int]  # by file


def is_wfformat(document: Value) -> bool:
    """Whether a parsed document is meant as WfFormat, valid or not."""
    return "schemaVersion" in document or any(
        key in document["workflow"] for key in ("specification", "tasks", "jobs")
    )


def read_wfformat(path: str | os.PathLike[str]) -> Workload:
    """The workflow in a WfFormat file."""
    return parse_wfformat(parse_document(read_source(path)))


def parse_wfformat(document: Value) -> Workload:
    """One job for each task. An edge carries the files that the parent writes and the child reads.

    Raises an InputError with every problem, unknown parents and cycles included.
    """
    check = Checker()
    workflow = document["workflow"]
    if "specification" in workflow:
        listed = workflow["specification"]["tasks"]
        tasks = _specified_tasks(check, workflow)
    elif "tasks" in workflow or "jobs" in workflow:
        listed = workflow["tasks" if "tasks" in workflow else "jobs"]
        tasks = _inline_tasks(check, listed)
    else:
        cause = "this is not WfFormat: it has no workflow.specification, .tasks or .jobs."
        raise InputError(workflow.problem(cause, "Give a workflow instance in WfFormat JSON."))
    if len(tasks) > MAX_JOBS:
        cause = f"the workflow passes the limit of {MAX_JOBS:,} jobs."
        raise InputError(listed.problem(cause, "Split it."))
    if not tasks and not check.problems:
        check.add(listed.problem(f"{listed.path} has no tasks.", "List at least one."))
    parents = _parents(check, tasks)
    _refuse_cycle(check, tasks, parents)
    jobs = tuple(_job(check, name, tasks, parents[name]) for name in tasks)
    name = check.text(document["name"], "") or PurePath(document.source).stem
    check.finish()
    return Workload(name, jobs)


def _inline_tasks(check: Checker, listed: Value) -> dict[str, _Task]:
    tasks = {}
    for name, entry in _by_key(check, listed, "name").items():
        reads, written = set(), {}
        for file in check.items(entry["files"]):
            check.mapping(file)
            file_name = check.text(check.required(_either(file, "name", "id")), "")
            # The old schemas say that `size` is in KB, but the published files hold bytes.
            size = _size(check, _either(file, "sizeInBytes", "size"))
            link = check.text(file["link"], "").lower()
            if link == "input":
                reads.add(file_name)
            elif link == "output":
                written[file_name] = size
            else:
                check.reject(file["link"], '"input" or "output"')
        tasks[name] = _Task(entry, entry, reads, written)
    return tasks


def _specified_tasks(check: Checker, workflow: Value) -> dict[str, _Task]:
    specification = workflow["specification"]
    sizes = {
        name: _size(check, check.required(file["sizeInBytes"]))
        for name, file in _by_key(check, specification["files"], "id").items()
    }
    executed = check.required(workflow["execution"]["tasks"], "Add it: it holds the runtimes.")
    runs = _by_key(check, executed, "id")
    tasks = {}
    for name, entry in _by_key(check, specification["tasks"], "id").items():
        if name not in runs and not executed.absent:
            cause = f"task {quoted(name)} has no runtime."
            check.add(entry.problem(cause, f"Add its id and runtimeInSeconds to {executed.path}."))
        reads = {check.text(file, "") for file in check.items(entry["inputFiles"])}
        written = {}
        for file in check.items(entry["outputFiles"]):
            file_name = check.text(file, "")
            # The list of files is optional as a whole, and then nothing has a size.
            if sizes and file_name not in sizes:
                cause = f"file {quoted(file_name)} has no size."
                check.add(file.problem(cause, f"Add it to {specification['files'].path}."))
            written[file_name] = sizes.get(file_name, 0)
        tasks[name] = _Task(entry, runs.get(name, executed[name]), reads, written)
    return tasks


def _by_key(check: Checker, listed: Value, key: str) -> dict[str, Value]:
    """The mappings of a list, by the unique text that each has under `key`."""
    entries: dict[str, Value] = {}
    for entry in check.items(listed):
        if not isinstance(entry.data, dict):
            check.reject(entry, f'a mapping with "{key}"')
        elif (name := check.text(check.required(entry[key]), None)) is None:
            continue
        elif not name:
            check.reject(entry[key], "some text")
        elif (first := entries.setdefault(name, entry)) is not entry:
            cause = f"the {key} {quoted(name)} is already used on line {first[key].line}."
            check.add(entry[key].problem(cause, f"Give each entry its own {key}."))
    return entries


def _parents(check: Checker, tasks: dict[str, _Task]) -> dict[str, list[str]]:
    """An edge counts whichever of its ends lists it."""
    parents: dict[str, set[str]] = {name: set() for name in tasks}
    # Before 1.5 a task's name is its key, but some writers refer to its id all the same.
    name_of = {task.graph["id"].raw: name for name, task in tasks.items() if task.graph["id"].raw}
    name_of.update({name: name for name in tasks})

    def relatives(listed: Value) -> list[str]:
        found = []
        for reference in check.items(listed):
            text = check.text(reference, "")
            if text in name_of:
                found.append(name_of[text])
            else:
                remedy = printable(unknown_job_remedy(text, tasks), 200)
                cause = f"{reference.path} is {reference.shown}, but there is no such task."
                check.add(reference.problem(cause, remedy))
        return found

    for name, task in tasks.items():
        parents[name].update(relatives(task.graph["parents"]))
        for child in relatives(task.graph["children"]):
            parents[child].add(name)
    return {name: sorted(names) for name, names in parents.items()}


def _refuse_cycle(check: Checker, tasks: dict[str, _Task], parents: dict[str, list[str]]) -> None:
    if cycle := find_cycle(parents):
        cause = printable(describe_cycle(cycle), 1000)
        check.add(tasks[cycle[0]].graph["parents"].problem(cause, "Remove one of its edges."))


def _job(check: Checker, name: str, tasks: dict[str, _Task], parents: list[str]) -> Job:
    task = tasks[name]
    run = task.run
    runtime = _either(run, "runtimeInSeconds", "runtime")
    if not run.absent:
        check.required(runtime)
    if (duration_s := check.number(runtime, 0)) > MAX_TIME_S:
        check.reject(runtime, f"at most {MAX_TIME_S:,} seconds")
    if run["memoryInBytes"].absent:
        memory_bytes = _size(check, run["memory"]) * _BYTES_PER_KB
    else:
        memory_bytes = _size(check, run["memoryInBytes"])
    return Job(
        name,
        duration_s=duration_s,
        needs=tuple(parents),
        task=_kind(task),
        cpus=check.number(_either(run, "coreCount", "cores"), None) or None,
        memory_bytes=memory_bytes,
        input_bytes={parent: _bytes_sent(tasks[parent], task) for parent in parents},
    )


def _bytes_sent(parent: _Task, child: _Task) -> int:
    # Go through the shorter list: a fan-out writes, and a join reads, thousands of files.
    if len(child.reads) < len(parent.bytes_written):
        return sum(parent.bytes_written.get(file, 0) for file in child.reads)
    return sum(size for file, size in parent.bytes_written.items() if file in child.reads)


def _kind(task: _Task) -> str | None:
    """The task's category, else its program unless that is a script, else its bare name."""
    program = task.run["command"]["program"].raw.strip()
    return (
        task.graph["category"].raw
        or (program if re.fullmatch(r"\S+", program) else "")
        or re.sub(r"_(?:ID)?\d+$", "", task.graph["name"].raw)
        or None
    )


def _size(check: Checker, value: Value) -> int:
    if (size := check.number(value, 0)) > _MAX_BYTES:
        check.reject(value, f"a size of at most {_MAX_BYTES:.0e}")
    return round(size)


def _either(mapping: Value, key: str, older_key: str) -> Value:
    return mapping[older_key if mapping[key].absent and older_key in mapping else key]
