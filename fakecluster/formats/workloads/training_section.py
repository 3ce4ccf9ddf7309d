"""The `training` section of a job in a workload."""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict
from pathlib import Path

from fakecluster.errors import InputError
from fakecluster.formats.faults import read_duration_s
from fakecluster.formats.step_traces.folder import LoadedTrace, read_trace
from fakecluster.formats.values import Checker, Value
from fakecluster.record.step_trace import StepTrace
from fakecluster.spec.training import MAX_RANKS, MAX_STEPS, STRATEGIES, StepPlan, Training
from fakecluster.spec.units import parse_bytes
from fakecluster.spec.workload import MAX_TIME_S

_PLAN_KEYS = ("compute", "communication", "free", "exchange")
_KEYS = (
    *("ranks", "steps", "trace", *_PLAN_KEYS, "strategy"),
    *("checkpoint_every", "checkpoint_time", "restart_time"),
)
_MIN_STEP_S = 1e-6
_MAX_EXCHANGE_BYTES = 10**18


def read_training(job: Value, check: Checker) -> Training | None:
    """The job's training; None if it has none, or if `check` has a problem with it."""
    if "training" not in job:
        return None
    section = job["training"]
    if not isinstance(section.data, dict):
        check.reject(section, "a mapping such as {ranks: 8, steps: 1000, compute: 800ms}")
        return None
    problems_before = len(check.problems)
    check.mapping(section, known=_KEYS)
    _forbid(job["duration"], "its steps give a training job its duration", check)
    asks = (job["gpus"], job["memory"], *job["resources"])
    if job["cpus"].data == 0 and not any(ask.data for ask in asks):
        cause = "a rank asks for nothing, and Ray refuses an empty bundle."
        check.add(job["cpus"].problem(cause, "Give it a CPU or a GPU."))
    trace, files = StepTrace({}), []
    if section["trace"].absent:
        check.required(section["ranks"], "Say how many ranks train together, or name a trace.")
        check.required(section["steps"], "Say how many steps to train for.")
        cycle: tuple[StepPlan, ...] = (_given_plan(section, check),)
    else:
        for key in _PLAN_KEYS:
            _forbid(section[key], "the trace gives the step times", check)
        if loaded := _trace(section["trace"], check):
            trace, files = loaded.trace, loaded.files
        cycle = plans_from(trace)
    training = Training(
        ranks=_count(section["ranks"], len({key.rank for key in trace.times}), MAX_RANKS, check),
        steps=_count(section["steps"], len(cycle), MAX_STEPS, check),
        cycle=cycle,
        strategy=check.parsed(section["strategy"], _strategy, " or ".join(STRATEGIES), "PACK"),
        checkpoint_every=check.count(section["checkpoint_every"], None, minimum=1),
        checkpoint_s=read_duration_s(section["checkpoint_time"], check) or 0,
        restart_s=read_duration_s(section["restart_time"], check) or 0,
        trace_files=tuple(str(file.resolve()) for file in files),
    )
    if training.checkpoint_s:
        check.required(section["checkpoint_every"], "Say how many steps lie between checkpoints.")
    if len(check.problems) == problems_before:
        _check_length(section, training, check)
    return training if len(check.problems) == problems_before else None


def plans_from(trace: StepTrace) -> tuple[StepPlan, ...]:
    """The pace of each recorded step, for ranks that are all alike.

    A step lasts as long as its longest rank. The rank that communicated least waited for nobody,
    so its time is what the exchange itself takes.
    """
    moved_mb: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for operation in trace.operations:
        size_mb = sum(transfer.size_mb for transfer in operation.transfers.values())
        moved_mb[operation.step][operation.rank] += size_mb
    plans = []
    for step, keys in itertools.groupby(sorted(trace.times), key=lambda key: key.step):
        times = [trace.times[key] for key in keys]
        compute_us = max(time.compute_us for time in times)
        communication_us = min(time.communication_us for time in times)
        free_us = max(0, max(time.duration_us for time in times) - compute_us - communication_us)
        exchange_bytes = round(statistics.fmean(moved_mb[step].values() or [0]) * 1e6)
        plans.append(
            StepPlan(
                compute_us / 1e6, communication_us / 1e6, free_us / 1e6, exchange_bytes or None
            )
        )
    return tuple(plans)


def _given_plan(section: Value, check: Checker) -> StepPlan:
    check.required(section["compute"], "Say how long a rank computes in a step, or name a trace.")
    compute_s, communication_s, free_s = (
        read_duration_s(section[key], check) or 0 for key in ("compute", "communication", "free")
    )
    exchange_bytes = check.parsed(section["exchange"], _exchange_bytes, "a size such as 2GB", None)
    if exchange_bytes:
        check.required(section["communication"], "Say how long the exchange takes.")
    return StepPlan(compute_s, communication_s, free_s, exchange_bytes)


def _trace(value: Value, check: Checker) -> LoadedTrace | None:
    """Read the step trace that `value` names. A relative path starts at the workload's folder."""
    path = check.text(value, None)
    if path is None:
        return None
    try:
        loaded = read_trace(Path(value.source).parent / path)
    except InputError as error:
        for problem in error.problems:
            check.add(value.problem(f"{value.path}: {problem}"))
        return None
    if not loaded.trace.times:
        check.add(value.problem("the trace has no step times.", "Name the folder that has them."))
    return loaded


def _count(value: Value, default: int, limit: int, check: Checker) -> int:
    count = check.count(value, default, minimum=1)
    if count > limit:
        check.add(value.problem(f"{value.path} passes the limit of {limit:,}.", "Give fewer."))
    return count


def _strategy(value: object) -> str:
    strategy = str(value).upper().replace("-", "_")
    if strategy not in STRATEGIES:
        raise ValueError(strategy)
    return strategy


def _exchange_bytes(value: object) -> int:
    if (size := parse_bytes(value)) > _MAX_EXCHANGE_BYTES:
        raise ValueError(size)
    return size


def _forbid(value: Value, reason: str, check: Checker) -> None:
    if not value.absent:
        check.add(value.key_problem(f"{value.path} is given, but {reason}.", "Remove it."))


def _check_length(section: Value, training: Training, check: Checker) -> None:
    if max(plan.duration_s for plan in training.cycle) < _MIN_STEP_S:
        check.add(section.key_problem("the steps take no time.", "Give a time such as 800ms."))
    elif training.healthy_duration_s > MAX_TIME_S:
        cause = "the training passes the limit of 100 years."
        check.add(section.key_problem(cause, "A time without a unit is seconds: write 800ms."))
