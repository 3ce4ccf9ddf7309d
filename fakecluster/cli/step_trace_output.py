"""`fakecluster run --step-trace`: where each training job's trace goes, and writing it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fakecluster.cli.parameters import Command
from fakecluster.errors import InputError, Problem

if TYPE_CHECKING:
    from fakecluster.spec.workload import Workload
    from fakecluster.tools.replay.gang import Gang
    from fakecluster.tools.replay.scenario import Script

_MAX_FOLDER_NAME = 60


def step_trace_options(command: Command) -> Command:
    command = click.option(
        "--step-trace-format",
        type=click.Choice(("text", "sqlite"), case_sensitive=False),
        help="CSV and JSON, or one SQLite file.  [default: text]",
    )(command)
    return click.option(
        "--step-trace",
        metavar="DIR",
        help="Write the training job's steps, for `fakecluster steps DIR`.",
    )(command)


class StepTraceOutput:
    """Made before the run, so that it refuses at once what could not be written."""

    def __init__(self, path: str | None, form: str | None, work: Workload | Script) -> None:
        from fakecluster.spec.workload import Workload

        self._sqlite = form == "sqlite"
        self._folders: dict[str, Path] = {}  # by job
        if path is None:
            if form is not None:
                _refuse(
                    "--step-trace-format", "there is nowhere to write.", "Add --step-trace DIR."
                )
            return
        jobs = work.jobs if isinstance(work, Workload) else ()
        trainings = {job.name: job.training for job in jobs if job.training}
        if not trainings:
            _refuse("--step-trace", "the workload has no training job.", "Give a job `training`.")
        self._folders = _folders(Path(path), list(trainings))
        inputs = {file for training in trainings.values() for file in training.trace_files}
        for folder in self._folders.values():
            _check_folder(folder, inputs)

    def write(self, gangs: Iterable[Gang]) -> list[str]:
        """Returns notes for the user."""
        from fakecluster.formats.step_traces.folder import trace_files
        from fakecluster.report.files import write_atomically
        from fakecluster.tools.replay.training_trace import step_trace

        notes, trainings = [], {gang.name: gang.progress for gang in gangs}
        for name, folder in self._folders.items():
            progress = trainings.get(name)
            if progress is None or not progress.kept_steps:
                notes.append(f"{name} kept no steps, so nothing was written to {folder}.")
                continue
            trace = step_trace(progress)
            for file, content in trace_files(trace, sqlite=self._sqlite).items():
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(folder / file, content)
            written, kept = len(trace.times) // progress.training.ranks, progress.kept_steps
            share = f"all {kept:,}" if written == kept else f"a sample of {written:,} of {kept:,}"
            notes.append(f"The trace of {name} in {folder} has {share} steps.")
        return notes


def _folders(root: Path, names: list[str]) -> dict[str, Path]:
    """Several jobs get a folder each, whose name cannot lead elsewhere or meet another's."""
    if len(names) == 1:
        return {names[0]: root}
    folders, taken = {}, set()
    for number, name in enumerate(names, start=1):
        safe = re.sub(r"[^\w-]", "_", name)[:_MAX_FOLDER_NAME]
        if safe.casefold() in taken:
            safe += f".{number}"
        taken.add(safe.casefold())
        folders[name] = root / safe
    return folders


def _check_folder(folder: Path, inputs: Iterable[str]) -> None:
    from fakecluster.formats.step_traces.folder import SUBFOLDER

    target = Path(os.path.realpath(folder / SUBFOLDER))
    existing = next(path for path in (target, *target.parents) if os.path.exists(path))
    if not existing.is_dir():
        _refuse(str(folder), f"{existing.name} is a file.", "Name a folder.")
    if not os.access(existing, os.W_OK):
        _refuse(str(folder), "this place is read-only.", "Name another folder.")
    if any(Path(file).parent in (target, target.parent) for file in inputs):
        _refuse(str(folder), "the workload reads its step times from here.", "Name another folder.")


def _refuse(source: str, cause: str, remedy: str) -> None:
    raise InputError(Problem(source, cause, remedy))
