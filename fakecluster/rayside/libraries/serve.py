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
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.catalog import SERVE, library_of
from fakecluster.rayside.libraries import http_clients, serve_http
from fakecluster.rayside.libraries.repeating import OrderedSet, stable_hash
from fakecluster.rayside.libraries.seams import Seams
from fakecluster.rayside.stand_ins import do_nothing, refusal, refusing
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching import loops
from fakecluster.sim.patching.undo import Patches, require

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_PRIVATE = "ray.serve._private"
# Each replica and router would wake ten times a second, for gauges that nothing serves.
_RARELY = {
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": 300_000,
    "RAY_SERVE_REPLICA_UTILIZATION_REPORT_INTERVAL_S": 300,
    "RAY_SERVE_REPLICA_MAX_PROCESSING_LATENCY_REPORT_INTERVAL_S": 300,
}
_NO_GC = types.SimpleNamespace(collect=do_nothing, freeze=do_nothing, set_threshold=do_nothing)
_variables_at_import: dict[str, str] = {}


def check_settings(variables: Mapping[str, str], warned: set[str]) -> None:
    """Before each of Serve's actors starts, with the variables of its runtime_env."""
    constants = sys.modules[f"{_PRIVATE}.constants"]
    if constants.RAY_SERVE_ENABLE_DIRECT_INGRESS or constants.RAY_SERVE_ENABLE_HA_PROXY:
        raise refusal("Ray Serve's direct ingress, and HAProxy,", "are not simulated")
    for name, value in _own_variables({**os.environ, **variables}).items():
        is_late = _variables_at_import.get(name) != value and name not in warned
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


class _NoServer:
    """Each replica opens a gRPC port, which only a handle with _by_reference=False dials."""

    add_generic_rpc_handlers = add_registered_method_handlers = do_nothing

    def add_insecure_port(self, _: str) -> int:
        return 1

    async def start(self, *_: object, **__: object) -> None:
        pass

    stop = start


class _NoChannel:
    """Each router opens a channel to each replica, used or not."""

    def unary_unary(self, *_: object, **__: object) -> Callable[..., Any]:
        return refusing(http_clients.OVER_GRPC)

    unary_stream = unary_unary

    async def close(self) -> None:
        pass


def _without_sockets(_: Host, patches: Patches, module: ModuleType) -> None:
    import grpc

    def unless_for_serve(real: Callable[..., Any], stand_in: type) -> Callable[..., Any]:
        @functools.wraps(real)
        def call(*args: Any, **kwargs: Any) -> Any:
            modules = map(frames.module_of, frames.stack(frames.caller(1)))
            caller = next(n for n in modules if not (n.startswith("ray._") or frames.is_ours(n)))
            return stand_in() if library_of(caller) == SERVE else real(*args, **kwargs)

        return call

    _remember_variables()
    for name, stand_in in (("server", _NoServer), ("insecure_channel", _NoChannel)):
        patches.attribute(grpc.aio, name, unless_for_serve(getattr(grpc.aio, name), stand_in))


def _export_rarely(host: Host, patches: Patches, module: ModuleType) -> None:
    for name in _RARELY.keys() & vars(module).keys():
        patches.attribute(module, name, _RARELY[name])


def _replica(host: Host, patches: Patches, module: ModuleType) -> None:
    _export_rarely(host, patches, module)
    if "gc" in vars(module):
        patches.attribute(module, "gc", _NO_GC)


def _router(host: Host, patches: Patches, module: ModuleType) -> None:
    _export_rarely(host, patches, module)
    patches.attribute(loops, "short_lived", (module.__name__,))
    host.on_stop.append(require(module, "SharedRouterLongPollClient").get_or_create.cache_clear)


def _proxy(_: Host, patches: Patches, module: ModuleType) -> None:
    patches.attribute(module, "gc", _NO_GC)
    serve_http.install(patches, module)
    patches.attribute(module, "start_grpc_server", serve_http.hold_grpc_port)


class _EndedIngress:
    """What an ingress object becomes when its replica has gone. It has no `__del__`."""


def _end_ingress_with_replica(host: Host, patches: Patches, module: ModuleType) -> None:
    """Its `__del__` is a coroutine. Called by the garbage collector, it would warn a later test."""
    wrapper = require(module, "ASGIAppReplicaWrapper")
    construct = wrapper.__init__

    @functools.wraps(construct)
    def construct_and_watch(self: Any, *args: Any, **kwargs: Any) -> None:
        def end() -> None:
            with contextlib.suppress(TypeError):  # a class with slots cannot be changed
                object.__setattr__(self, "__class__", _EndedIngress)

        construct(self, *args, **kwargs)
        if host.switch.current.is_worker:
            host.switch.current.children.append(end)

    patches.attribute(wrapper, "__init__", construct_and_watch)


def _monitor_no_loop(_: Host, patches: Patches, module: ModuleType) -> None:
    """It measures how late a loop runs, which here is never."""
    patches.attribute(require(module, "EventLoopMonitor"), "start", do_nothing)


def _order_replicas(_: Host, patches: Patches, module: ModuleType) -> None:
    """A router draws from a set of them."""
    replica_id = require(module, "ReplicaID")
    patches.attribute(replica_id, "__hash__", lambda replica: stable_hash(replica.unique_id))


def _order_probes(_: Host, patches: Patches, module: ModuleType) -> None:
    """Make a router read its replicas' queue lengths in the order in which it asked for them."""
    router = require(module, "RequestRouter")
    probe = require(router, "_probe_queue_lens")

    async def probe_in_order(self: Any, replicas: list[Any], *args: Any, **kwargs: Any) -> Any:
        # Serve takes them from a set of asyncio tasks, whose order follows their addresses.
        answers = await probe(self, replicas, *args, **kwargs)
        return sorted(answers, key=lambda answer: replicas.index(answer[0]))

    patches.attribute(router, "_probe_queue_lens", probe_in_order)


def _order_long_polls(_: Host, patches: Patches, module: ModuleType) -> None:
    polls = require(module, "LongPollHost")
    construct = polls.__init__

    def construct_ordered(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        require(self, "notifier_events")
        self.notifier_events = collections.defaultdict(OrderedSet)

    patches.attribute(polls, "__init__", construct_ordered)


def _unshare_batches(host: Host, patches: Patches, module: ModuleType) -> None:
    """`@serve.batch` keeps its queue in a closure, which replicas that import the class share."""
    own: dict[str, Any] = {"queues": weakref.WeakKeyDictionary()}
    host.switch.names.keep_apart(own, "queues", lambda _: weakref.WeakKeyDictionary())
    wrapper = require(module, "_LazyBatchQueueWrapper")
    wrapper._queue = property(
        lambda batch: own["queues"].get(batch),
        lambda batch, new: own["queues"].update({batch: new}),
    )

    def undo() -> None:
        wrapper._queue = None

    patches.callback(undo)


SEAMS: Seams = {
    "ray.serve.batching": _unshare_batches,
    f"{_PRIVATE}.common": _order_replicas,
    f"{_PRIVATE}.constants": _without_sockets,
    f"{_PRIVATE}.event_loop_monitoring": _monitor_no_loop,
    f"{_PRIVATE}.http_util": _end_ingress_with_replica,
    f"{_PRIVATE}.long_poll": _order_long_polls,
    f"{_PRIVATE}.proxy": _proxy,
    f"{_PRIVATE}.replica": _replica,
    f"{_PRIVATE}.request_router.request_router": _order_probes,
    f"{_PRIVATE}.router": _router,
}
