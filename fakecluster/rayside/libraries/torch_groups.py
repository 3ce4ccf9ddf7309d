"""Gives each worker its own `torch.distributed`, with or without Ray Train."""

from __future__ import annotations

import sys
from datetime import timedelta
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.libraries.gatherings import Gatherings
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.apart.names import constant, same
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.locks import VirtualLock
from fakecluster.sim.patching.table import PatchTable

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
_C10D = "torch.distributed.distributed_c10d"
_BACKENDS = {"gloo", "undefined", "fake"}  # "undefined" leaves the choice to torch
PATCHES = PatchTable()
frames.take_after_caller(__name__)


def _refuse_in_workers(target: str, what: str, optional: bool = False) -> None:
    @PATCHES.function(f"torch.distributed.{target}", optional=optional)
    def refuse(*args: Any, host: Host, original: Any, **kwargs: Any) -> Any:
        """Refuse what needs torch's table of groups or a real GPU. The driver may use all."""
        if host.switch.current is not host.main:
            raise refusal(what)
        return original(*args, **kwargs)


_refuse_in_workers(
    "distributed_c10d:_resolve_process_group", "Finding a torch process group by name"
)
_refuse_in_workers("device_mesh:DeviceMesh.__init__", "A DeviceMesh, as for FSDP or DTensor,")
_refuse_in_workers("fsdp.fully_sharded_data_parallel:FullyShardedDataParallel.__init__", "FSDP")
for _name in ("_resolve_group", "_resolve_group_name"):  # a release of torch has one, or both
    _refuse_in_workers(
        f"_functional_collectives:{_name}",
        "A functional collective of torch.distributed",
        optional=True,
    )


@PATCHES.on_import(_C10D)
def _keep_groups_apart(*, host: Host, original: ModuleType) -> None:
    """Give each process its own default group, and its own tables of groups."""
    keep_apart = host.switch.names.keep_apart
    keep_apart(original, "_world", lambda _: original._World())
    keep_apart(original, "_group_count", constant(0))
    keep_apart(original, "_backend", constant(None))
    keep_apart(original, "_default_pg_init_method", constant(None))
    keep_apart(sys, "excepthook", same)  # each new default group wraps it
    for name in _TABLES:
        keep_apart(original, name, lambda _: {})


@PATCHES.on_import("ray.util.collective.collective")
def _keep_rays_groups_apart(*, host: Host, original: ModuleType) -> None:
    """Give each process its own groups of `ray.util.collective`."""
    host.switch.names.keep_apart(original, "_group_mgr", lambda _: original.GroupManager())
    host.switch.names.keep_apart(original, "_group_mgr_lock", lambda _: VirtualLock())


@PATCHES.function(
    f"{_C10D}:_register_process_group",
    f"{_C10D}:_unregister_process_group",
    f"{_C10D}:_unregister_all_process_groups",
)
def _register_only_in_driver(*args: Any, host: Host, original: Any, **kwargs: Any) -> None:
    """Keep workers out of torch's table of groups by name. It is in C++, so all would share it."""
    if host.switch.current is host.main:
        original(*args, **kwargs)


@PATCHES.function(f"{_C10D}:_new_process_group_helper")
def _refuse_other_backends(*args: Any, host: Host, original: Any, **kwargs: Any) -> Any:
    """Refuse a worker's group unless it uses gloo, the one backend that needs no device."""
    backend = str(args[3] if len(args) > 3 else kwargs["backend"]).lower()
    for name in (each.rpartition(":")[2] for each in backend.split(",")):  # "cpu:gloo,..."
        if name not in _BACKENDS and host.switch.current is not host.main:
            raise refusal(f"Torch's {name.upper()} backend", "is not simulated, only gloo")
    return original(*args, **kwargs)


@PATCHES.computed("torch.distributed.rendezvous:_create_c10d_store")
def _meet_in_memory(*, host: Host, original: Any) -> object:
    """Share a store in memory. Torch's would listen on every interface, and wait in real time."""
    gatherings = Gatherings(host.kernel, "torch process group")

    def meet(name: str, port: int, rank: int, size: int, timeout: timedelta, *more: Any) -> Any:
        if host.session is None or not host.kernel.on_strand():
            return original(name, port, rank, size, timeout, *more)
        distributed = sys.modules["torch.distributed"]
        address = f"{'127.0.0.1' if name == 'localhost' else name}:{port}"
        store = distributed.HashStore()
        store.set_timeout(timeout)
        gathering = gatherings.attend(address, size, timeout.total_seconds(), store)
        if not gathering.is_complete:
            raise distributed.DistStoreError(f"Timed out waiting for {size} ranks at {address}.")
        return gathering.shared

    return meet
