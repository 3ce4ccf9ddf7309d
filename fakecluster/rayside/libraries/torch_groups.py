"""Gives each worker its own `torch.distributed`, with or without Ray Train."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from datetime import timedelta
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.guard.fakecluster_imports import when_imported
from fakecluster.rayside.libraries import gloo
from fakecluster.rayside.libraries.gatherings import Gatherings
from fakecluster.rayside.stand_ins import do_nothing, refusal, refusing
from fakecluster.sim.apart.names import constant, same
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.locks import VirtualLock
from fakecluster.sim.patching.undo import Patches, require

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_TABLES = (
    "_pg_map",
    "_pg_names",
    "_pg_group_ranks",
    "_pg_backend_config",
    "_tags_to_pg",
    "_pg_to_tag",
)
# They write to a table of groups by name, in C++, which all workers would share.
_REGISTRY = (
    "_register_process_group",
    "_unregister_process_group",
    "_unregister_all_process_groups",
)
_FUNCTIONAL = "A functional collective of torch.distributed"
# What needs that table or a real GPU: its module, its class if it has one, its function, its name.
_REFUSED = (
    ("distributed_c10d", "", "_resolve_process_group", "Finding a torch process group by name"),
    ("_functional_collectives", "", "_resolve_group", _FUNCTIONAL),
    ("_functional_collectives", "", "_resolve_group_name", _FUNCTIONAL),
    ("device_mesh", "DeviceMesh", "__init__", "A DeviceMesh, as for FSDP or DTensor,"),
    ("fsdp.fully_sharded_data_parallel", "FullyShardedDataParallel", "__init__", "FSDP"),
)
_BACKENDS = {"gloo", "undefined", "fake"}  # "undefined" leaves the choice to torch
frames.take_after_caller(__name__)


def install(host: Host, patches: Patches) -> None:
    def adopt(_: ModuleType) -> None:
        if c10d := sys.modules.get("torch.distributed.distributed_c10d"):  # not in every build
            _keep_groups_apart(host, c10d)
            for name in _REGISTRY:
                _replace_in_workers(host, patches, c10d, name, do_nothing)
            _refuse_other_backends(host, patches, c10d)
            _meet_in_memory(host, patches)
            gloo.install(host, patches, require(c10d, "ProcessGroupGloo"))

    def adopt_rays_groups(module: ModuleType) -> None:
        host.switch.names.keep_apart(module, "_group_mgr", lambda _: module.GroupManager())
        host.switch.names.keep_apart(module, "_group_mgr_lock", lambda _: VirtualLock())

    patches.callback(when_imported("torch.distributed", adopt))
    patches.callback(when_imported("ray.util.collective.collective", adopt_rays_groups))
    for module, kind, name, what in _REFUSED:
        refuse = functools.partial(_refuse_in_workers, host, patches, kind, name, what)
        patches.callback(when_imported(f"torch.distributed.{module}", refuse))


def _keep_groups_apart(host: Host, c10d: ModuleType) -> None:
    keep_apart = host.switch.names.keep_apart
    keep_apart(c10d, "_world", lambda _: c10d._World())
    keep_apart(c10d, "_group_count", constant(0))
    keep_apart(c10d, "_backend", constant(None))
    keep_apart(c10d, "_default_pg_init_method", constant(None))
    keep_apart(sys, "excepthook", same)  # each new default group wraps it
    for name in _TABLES:
        keep_apart(c10d, name, lambda _: {})


def _replace_in_workers(
    host: Host, patches: Patches, owner: Any, name: str, replacement: Callable[..., Any]
) -> None:
    """The driver is a real process, and so may use all of torch."""
    real = require(owner, name)

    @functools.wraps(real)
    def choose(*args: Any, **kwargs: Any) -> Any:
        return (real if host.switch.current is host.main else replacement)(*args, **kwargs)

    patches.attribute(owner, name, choose)


def _refuse_in_workers(
    host: Host, patches: Patches, kind: str, name: str, what: str, module: ModuleType
) -> None:
    owner = getattr(module, kind, None) if kind else module
    if owner is not None and name in vars(owner):  # releases of torch differ
        _replace_in_workers(host, patches, owner, name, refusing(what))


def _refuse_other_backends(host: Host, patches: Patches, c10d: ModuleType) -> None:
    new_group = require(c10d, "_new_process_group_helper")

    def new_gloo_group(*args: Any, **kwargs: Any) -> Any:
        backend = str(args[3] if len(args) > 3 else kwargs["backend"]).lower()
        for name in (each.rpartition(":")[2] for each in backend.split(",")):  # "cpu:gloo,..."
            if name not in _BACKENDS:
                raise refusal(f"Torch's {name.upper()} backend", "is not simulated, only gloo")
        return new_group(*args, **kwargs)

    _replace_in_workers(host, patches, c10d, "_new_process_group_helper", new_gloo_group)


def _meet_in_memory(host: Host, patches: Patches) -> None:
    """Torch's own store would take a real port on every interface, and wait in real time."""
    rendezvous = importlib.import_module("torch.distributed.rendezvous")
    distributed = sys.modules["torch.distributed"]
    create_store = require(rendezvous, "_create_c10d_store")
    gatherings = Gatherings(host.kernel, "torch process group")

    def meet(name: str, port: int, rank: int, size: int, timeout: timedelta, *more: Any) -> Any:
        if host.session is None or not host.kernel.on_strand():
            return create_store(name, port, rank, size, timeout, *more)
        address = f"{'127.0.0.1' if name == 'localhost' else name}:{port}"
        store = distributed.HashStore()
        store.set_timeout(timeout)
        gathering = gatherings.attend(address, size, timeout.total_seconds(), store)
        if not gathering.is_complete:
            raise distributed.DistStoreError(f"Timed out waiting for {size} ranks at {address}.")
        return gathering.shared

    patches.attribute(rendezvous, "_create_c10d_store", meet)
