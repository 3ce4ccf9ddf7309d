"""Shows v2's scheduler no more of a queue than the whole cluster could ever hold, and one more.

Ray handles a queue one request at a time. What is past that length would only be passed along to
the list of infeasible requests, so it is counted there.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import Any

from ray.core.generated.autoscaler_pb2 import ResourceRequestByCount
from ray.core.generated.instance_manager_pb2 import Instance

from fakecluster.rayside.autoscaler.short_cuts.detours import SCHEDULER, Detours, Rays, detour
from fakecluster.spec.pools import is_implicit

_SHORT = 8  # not worth the counting


@detour(f"{SCHEDULER}:ResourceDemandScheduler.schedule")
def _schedule(detours: Detours, rays: Rays, scheduler: Any, request: Any) -> Any:
    """It spends time on each request of a queue, also on those that can never fit."""
    queues = request.resource_requests
    if getattr(request, "ippr_specs", None) or all(each.count <= _SHORT for each in queues):
        return rays(scheduler, request)  # pods that can be resized have no fixed room
    room, shown = _room(request), []
    for queue in queues:
        if (extra := queue.count - _most_that_fit(queue, room) - 1) > 0:
            queue = ResourceRequestByCount(request=queue.request, count=queue.count - extra)
            detours.left_out.infeasible.append((queue.request, extra))
        shown.append(queue)
    return rays(scheduler, dataclasses.replace(request, resource_requests=shown))


@detour("ray.autoscaler.v2.utils:ResourceRequestUtil.group_by_count")
def _group_by_count(detours: Detours, rays: Rays, requests: list[Any]) -> Any:
    """The message that says how many are infeasible must count those that were left out."""
    groups, ids = rays(requests), set(map(id, requests))
    for request, extra in detours.left_out.infeasible:
        if id(request) in ids:
            next(group for group in groups if group.request == request).count += extra
    return groups


def _room(request: Any) -> Counter[str]:
    """At least what is free on the nodes there are, and on all that could be launched."""
    room, pools = Counter[str](), request.node_type_configs
    launches = Counter({name: pool.max_worker_nodes for name, pool in pools.items()})
    for instance in request.current_instances:
        record = instance.im_instance
        if record.status == Instance.RAY_RUNNING and instance.ray_node is not None:
            room.update(dict(instance.ray_node.available_resources))
            launches[record.instance_type] -= 1
    waiting = Counter(
        each.im_instance.instance_type
        for each in request.current_instances
        if each.im_instance.status not in (Instance.RAY_RUNNING, Instance.TERMINATED)
    )
    for name, pool in pools.items():
        # A pool's minimum is launched anew when its nodes are outdated.
        count = max(launches[name], waiting[name]) + pool.min_worker_nodes
        room.update({resource: amount * count for resource, amount in pool.resources.items()})
    return room


def _most_that_fit(queue: Any, room: Counter[str]) -> int:
    amounts = queue.request.resources_bundle.items()
    shares = (room[name] / x for name, x in amounts if x > 0 and not is_implicit(name))
    return int(min(shares, default=queue.count)) + 1  # against rounding
