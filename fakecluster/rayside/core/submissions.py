"""Turns what Ray's Python hands to its core worker into our tasks and actors."""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import ray
from ray.util.scheduling_strategies import (
    Exists,
    NodeAffinitySchedulingStrategy,
    NodeLabelSchedulingStrategy,
    NotIn,
    PlacementGroupSchedulingStrategy,
)

from fakecluster.rayside.catalog import DATA, library_of
from fakecluster.rayside.core import runtime_envs
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.runtime import tasks
from fakecluster.sim.runtime.actors import Actor
from fakecluster.sim.runtime.processes import Process, RuntimeEnv
from fakecluster.sim.runtime.streams import Stream
from fakecluster.sim.runtime.tasks import Task
from fakecluster.sim.world.leases import Affinity, LabelRule, Request
from fakecluster.sim.world.resources import to_amounts
from fakecluster.spec.labels import parse_selector

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session

Options = dict[str, Any]
_TASK_ID_BYTES, _ACTOR_ID_BYTES = 24, 16


def by_name(method: str, args: tuple[Any, ...], kwargs: Options) -> Options:
    """Ray passes most arguments by position, in an order that changes between releases."""
    return dict(zip(_parameters(method), args, strict=False), **kwargs)


@functools.cache
def _parameters(method: str) -> list[str]:
    return list(inspect.signature(getattr(ray._raylet.CoreWorker, method)).parameters)[1:]


def function_task(session: Session, caller: Process, options: Options) -> Task:
    task = _task(session, caller, options, tasks.NORMAL_TASK)
    _place(session, task, options, options["resources"], options["resources"])
    return _with_outputs(session, task, options)


def method_task(session: Session, caller: Process, options: Options, actor: Actor) -> Task:
    # Before Ray 2.54 the first is py_tensor_transport, a number that is 0 for the object store.
    if any(map(options.get, ("tensor_transport", "py_tensor_transport", "consume_once"))):
        raise refusal("Ray Direct Transport (tensor_transport, _consume_once)")
    task = _task(session, caller, options, tasks.ACTOR_TASK)
    task.actor, task.method_name = actor, task.descriptor.function_name
    if task.requester and task.method_name == "request_resources":
        session.requesters.note_wish(options["args"])
    asked = options["concurrency_group_name"]
    asked = asked.decode() if isinstance(asked, bytes) else asked
    task.concurrency_group = asked or actor.group_of_method.get(task.method_name, "")
    known = ("", session.world.settings.system_concurrency_group_name, *actor.concurrency_groups)
    if task.concurrency_group not in known:
        raise ValueError(f"{actor.class_name} has no concurrency group {task.concurrency_group!r}.")
    return _with_outputs(session, task, options)


def new_actor(session: Session, caller: Process, options: Options) -> Actor:
    if options.get("enable_tensor_transport"):
        raise refusal("Ray Direct Transport (enable_tensor_transport)")
    creation = _task(session, caller, {**options, "name": ""}, tasks.ACTOR_CREATION_TASK)
    held = options["resources"]
    _place(session, creation, options, options["placement_resources"] or held, held)
    groups = options["concurrency_groups_dict"]
    return Actor(
        id=session.runtime.new_id(_ACTOR_ID_BYTES, creation.job),
        class_name=creation.descriptor.class_name,
        creation=creation,
        name=options["name"],
        namespace=options["ray_namespace"] or creation.job.namespace,
        detached=_is_detached(creation, options["is_detached"]),
        max_restarts=options["max_restarts"],
        max_task_retries=options["max_task_retries"],
        max_pending_calls=options["max_pending_calls"],
        max_concurrency=options["max_concurrency"],
        concurrency_groups={name: group["max_concurrency"] for name, group in groups.items()},
        group_of_method={
            method.function_name: name
            for name, group in groups.items()
            for method in group["function_descriptors"]
        },
        is_async=options["is_asyncio"],
        in_order=not options["allow_out_of_order_execution"],
    )


def _admit(session: Session, module: str, kind: str, runtime_env: RuntimeEnv) -> None:
    if module.startswith("ray.rllib."):
        raise refusal("RLlib")
    if library := library_of(module):
        session.admit(library, runtime_env.env_vars if kind == tasks.ACTOR_CREATION_TASK else None)


def _is_detached(creation: Task, asked: bool | None) -> bool:
    config = creation.job.config
    return config.default_actor_lifetime == config.DETACHED if asked is None else asked


def _task(session: Session, caller: Process, options: Options, kind: str) -> Task:
    if options["language"] != ray.Language.PYTHON:
        raise refusal("A cross-language call")
    if options.get("num_objects_per_yield", 1) != 1:
        raise refusal("_num_objects_per_yield")
    assert caller.job is not None
    descriptor = options["function_descriptor"]
    short_name = descriptor.function_name.rpartition(".")[2]
    if descriptor.class_name:
        short_name = f"{descriptor.class_name.rpartition('.')[2]}.{short_name}"
    runtime_env = caller.runtime_env
    if info := options.get("serialized_runtime_env_info"):
        own = json.loads(info).get("serializedRuntimeEnv", "{}")
        runtime_env = runtime_envs.inherited(runtime_env, own)
    _admit(session, descriptor.module_name, kind, runtime_env)
    retry_on = None
    if options.get("retry_exceptions"):
        retry_on = ray.cloudpickle.dumps(options["retry_exception_allowlist"] or (Exception,))
    parent = tasks.running.get()
    within = parent or caller.task or (caller.actor.main_task if caller.actor else None)
    return Task(
        id=session.runtime.new_id(_TASK_ID_BYTES, caller.job),
        kind=kind,
        name=options["name"] or short_name,
        descriptor=descriptor,
        function_name=short_name,
        owner=caller,
        job=caller.job,
        parent=parent,
        parent_id=within.id if within else None,
        labels=options.get("labels"),
        requester=library_of(descriptor.module_name) or "",
        is_listed=options["enable_task_events"],
        depth=within.depth + 1 if within else 1,
        arguments=session.codec.pack_arguments(options["args"]),
        num_returns=options.get("num_returns", 0),
        max_retries=options.get("max_retries", 0),
        retry_on=retry_on,
        runtime_env=runtime_env,
    )


def _with_outputs(session: Session, task: Task, options: Options) -> Task:
    store = session.runtime.store
    count = task.num_returns if task.num_returns >= 0 else 1
    task.outputs = [store.create(task.object_key(i + 1), task.owner, task) for i in range(count)]
    if task.num_returns == tasks.STREAMING:
        task.stream = Stream(task, store, options["generator_backpressure_num_objects"])
    return task


def _place(
    session: Session,
    task: Task,
    options: Options,
    need: Mapping[str, float],
    hold: Mapping[str, float],
) -> None:
    for name, amount in need.items():  # Ray makes this check in Cython, below our seam
        if amount < 0:
            raise ValueError("Resource quantities may not be negative.")
        if amount > 1 and amount % 1 and name in session.world.settings.device_resources:
            raise ValueError(
                f"{name} resource quantities >1 must be whole numbers. "
                f"The specified quantity {amount} is invalid."
            )
    selectors = [options["label_selector"]]
    selectors += [fallback.get("label_selector") for fallback in options["fallback_strategy"] or ()]
    needed = to_amounts(need)
    request = Request(
        needed,
        needed if hold is need else to_amounts(hold),
        tuple(map(parse_selector, selectors)),
        is_actor=task.kind == tasks.ACTOR_CREATION_TASK,
    )
    strategy = options["scheduling_strategy"]
    if strategy == "SPREAD":
        request = request._replace(spread=True)
    elif isinstance(strategy, PlacementGroupSchedulingStrategy):
        group = session.group(strategy.placement_group.id)
        request = request._replace(group=group, bundle_index=strategy.placement_group_bundle_index)
        if group.purpose and task.requester != DATA:  # a trial may be of the user's own class
            task.requester = f"{task.requester or group.requester} ({group.purpose})"
        task.captures_children = bool(strategy.placement_group_capture_child_tasks)
    elif isinstance(strategy, NodeAffinitySchedulingStrategy):
        affinity = Affinity(
            strategy.node_id,
            strategy.soft,
            strategy._spill_on_unavailable,
            strategy._fail_on_unavailable,
        )
        request = request._replace(affinity=affinity)
    elif isinstance(strategy, NodeLabelSchedulingStrategy):
        request = request._replace(
            hard_labels=tuple(map(_label_rule, strategy.hard)),
            soft_labels=tuple(map(_label_rule, strategy.soft)),
        )
    elif strategy not in (None, "DEFAULT"):
        raise ValueError(f"Invalid scheduling_strategy value {strategy!r}.")
    task.request = request


def _label_rule(expression: Any) -> LabelRule:
    operator = expression.operator
    values = tuple(getattr(operator, "values", [None]))
    return LabelRule(expression.key, values, negated=isinstance(operator, NotIn | Exists))
