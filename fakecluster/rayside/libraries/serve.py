"""What Ray Serve's controller, routers, replicas and proxies need from the world."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import logging
import os
import sys
import types
import weakref
from collections.abc import Callable, Mapping, Set
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.catalog import SERVE, library_of
from fakecluster.rayside.libraries.network import Network
from fakecluster.rayside.libraries.repeating import OrderedSet, stable_hash
from fakecluster.rayside.stand_ins import RayPatchTable, do_nothing, refusal, refusing
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching import loops
from fakecluster.sim.patching.undo import Patches, require

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_PRIVATE = "ray.serve._private"
_NO_GC = types.SimpleNamespace(collect=do_nothing, freeze=do_nothing, set_threshold=do_nothing)
_OVER_GRPC = "Ray Serve over gRPC"
_ONE_HEAP = "Serve tunes the garbage collector, which here serves every process."
_RARELY = "Each replica and router would wake ten times a second, for gauges that nothing serves."
_variables_at_import: dict[str, str] = {}

PATCHES = RayPatchTable()
GRPC_PATCHES = RayPatchTable()  # applied only once Serve is imported
PATCHES.value(f"{_PRIVATE}.proxy:gc", _NO_GC, _ONE_HEAP)
PATCHES.value(f"{_PRIVATE}.replica:gc", _NO_GC, _ONE_HEAP, since=(2, 57))
PATCHES.value(f"{_PRIVATE}.router:RAY_SERVE_METRICS_EXPORT_INTERVAL_MS", 300_000, _RARELY)
PATCHES.value(f"{_PRIVATE}.replica:RAY_SERVE_METRICS_EXPORT_INTERVAL_MS", 300_000, _RARELY)
PATCHES.value(
    f"{_PRIVATE}.replica:RAY_SERVE_REPLICA_UTILIZATION_REPORT_INTERVAL_S",
    300,
    _RARELY,
    since=(2, 55),
)
PATCHES.value(
    f"{_PRIVATE}.replica:RAY_SERVE_REPLICA_MAX_PROCESSING_LATENCY_REPORT_INTERVAL_S",
    300,
    _RARELY,
    since=(2, 56),
)
PATCHES.silence(
    f"{_PRIVATE}.event_loop_monitoring:EventLoopMonitor.start",
    "It measures how late a loop runs, and a virtual loop is never late.",
    since=(2, 54),
)


def check_settings(variables: Mapping[str, str], of_nodes: Set[str], warned: set[str]) -> None:
    """Refuse or warn of settings that cannot work. `variables` are those of a new actor.

    Each process has its own value of the variables `of_nodes`, so those do work.
    """
    constants = sys.modules[f"{_PRIVATE}.constants"]
    switches = ("RAY_SERVE_ENABLE_DIRECT_INGRESS", "RAY_SERVE_ENABLE_HA_PROXY")
    if any(map(vars(constants).get, switches)):  # Ray 2.54 added one, and 2.55 the other
        raise refusal("Ray Serve's direct ingress, and HAProxy,", "are not simulated")
    for name, value in _own_variables({**os.environ, **variables}).items():
        is_late = _variables_at_import.get(name) != value and name not in (*warned, *of_nodes)
        if is_late and f'"{name}"' in inspect.getsource(constants):
            warned.add(name)
            logging.getLogger(frames.OUR_PACKAGE).warning(
                "%s=%s has no effect. All simulated processes share one import of ray.serve, so "
                "set it before that.",
                *(name, value),
            )


def _own_variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name.startswith("RAY_SERVE_")}


@functools.cache
def _remember_variables() -> None:
    _variables_at_import.update(_own_variables(os.environ))


@PATCHES.on_import(f"{_PRIVATE}.constants")
def _begin(*, patches: Patches) -> None:
    """Note the settings that Serve has read, and keep it off real gRPC."""
    _remember_variables()
    GRPC_PATCHES.apply(patches)


class _NoServer:
    """A gRPC server that listens nowhere."""

    add_generic_rpc_handlers = add_registered_method_handlers = do_nothing

    def add_insecure_port(self, _: str) -> int:
        return 1

    async def start(self, *_: object, **__: object) -> None:
        pass

    stop = start


class _NoChannel:
    """A gRPC channel that refuses every call."""

    def unary_unary(self, *_: object, **__: object) -> Callable[..., Any]:
        return refusing(_OVER_GRPC)

    unary_stream = unary_unary

    async def close(self) -> None:
        pass


def _is_asked_by_serve() -> bool:
    modules = map(frames.module_of, frames.stack(frames.caller(1)))
    askers = (name for name in modules if not (name.startswith("ray._") or frames.is_ours(name)))
    return library_of(next(askers, "")) == SERVE


@GRPC_PATCHES.function("grpc:aio.server")
def _open_server(*args: Any, original: Any, **kwargs: Any) -> Any:
    """Give a replica no gRPC port. Only a handle with `_by_reference=False` would dial it."""
    return _NoServer() if _is_asked_by_serve() else original(*args, **kwargs)


@GRPC_PATCHES.function("grpc:aio.insecure_channel")
def _open_channel(*args: Any, original: Any, **kwargs: Any) -> Any:
    """Give a router no real channel. It opens one to each replica, used or not."""
    return _NoChannel() if _is_asked_by_serve() else original(*args, **kwargs)


@GRPC_PATCHES.function("grpc:insecure_channel", "grpc:aio.insecure_channel")
def _refuse_channel_to_proxy(target: str, *args: Any, original: Any, **kwargs: Any) -> Any:
    """Refuse a channel to the gRPC port of one of Serve's proxies."""
    if target.rpartition(":")[2] in Network.current.grpc_ports:
        raise refusal(_OVER_GRPC)
    return original(target, *args, **kwargs)


@PATCHES.on_import(f"{_PRIVATE}.router:SharedRouterLongPollClient.get_or_create")
def _end_routers_with_cluster(*, host: Host, patches: Patches, original: Any) -> None:
    """End the routers' event loop, and forget their shared client, when the cluster ends."""
    patches.attribute(loops, "short_lived", (f"{_PRIVATE}.router",))
    host.on_stop.append(original.cache_clear)


class _EndedIngress:
    """What an ingress object becomes when its replica has gone. It has no `__del__`."""


@PATCHES.function(f"{_PRIVATE}.http_util:ASGIAppReplicaWrapper.__init__")
def _end_ingress_with_replica(
    ingress: Any, *args: Any, host: Host, original: Any, **kwargs: Any
) -> None:
    """Remove an ingress's `__del__` with its replica: that coroutine would warn a later test."""

    def end() -> None:
        with contextlib.suppress(TypeError):  # a class with slots cannot be changed
            object.__setattr__(ingress, "__class__", _EndedIngress)

    original(ingress, *args, **kwargs)
    if host.switch.current.is_worker:
        host.switch.current.children.append(end)


@PATCHES.function(f"{_PRIVATE}.common:ReplicaID.__hash__")
def _hash_replica(replica: Any) -> int:
    """Hash a replica in the same way in every run, since a router draws from a set of them."""
    return stable_hash(replica.unique_id)


@PATCHES.function(f"{_PRIVATE}.request_router.request_router:RequestRouter._probe_queue_lens")
async def _probe_in_order(
    router: Any, replicas: list[Any], *args: Any, original: Any, **kwargs: Any
) -> Any:
    """Make a router read its replicas' queue lengths in the order in which it asked for them."""
    # Serve takes them from a set of asyncio tasks, whose order follows their addresses.
    answers = await original(router, replicas, *args, **kwargs)
    return sorted(answers, key=lambda answer: replicas.index(answer[0]))


@PATCHES.function(f"{_PRIVATE}.long_poll:LongPollHost.__init__")
def _order_long_polls(polls: Any, *args: Any, original: Any, **kwargs: Any) -> None:
    """Answer the clients of a long poll in the order in which they asked."""
    original(polls, *args, **kwargs)
    require(polls, "notifier_events")
    polls.notifier_events = collections.defaultdict(OrderedSet)


@PATCHES.on_import("ray.serve.batching:_LazyBatchQueueWrapper")
def _unshare_batches(*, host: Host, patches: Patches, original: Any) -> None:
    """Give each replica its own queue for `@serve.batch`, which keeps it in a shared closure."""
    own: dict[str, Any] = {"queues": weakref.WeakKeyDictionary()}
    host.switch.names.keep_apart(own, "queues", lambda _: weakref.WeakKeyDictionary())
    original._queue = property(
        lambda batch: own["queues"].get(batch),
        lambda batch, new: own["queues"].update({batch: new}),
    )
    patches.callback(setattr, original, "_queue", None)  # wrappers made meanwhile have none
