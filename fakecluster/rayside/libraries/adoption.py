"""Takes each module of Ray's libraries into the simulation, as it is imported."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING

from fakecluster.rayside import catalog, versions
from fakecluster.rayside.libraries import daft, gloo, leftovers, torch_groups
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.kernel.strand import Killed
from fakecluster.sim.patching.undo import MissingTargets, Patches

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host
    from fakecluster.rayside.libraries.state import Slot

# Modules of Ray Core in which a library keeps state.
_USED_BY_LIBRARIES = (
    "ray._common.utils",
    "ray.actor",
    "ray.experimental.tqdm_ray",
    "ray.remote_function",
)


class Libraries:
    """Adapts Ray's libraries to one simulation. Until one is imported, this costs nothing."""

    def __init__(self, host: Host, patches: Patches) -> None:
        self._host = host
        self._patches = patches
        self._has_begun = False
        self._clusters_slots: list[Slot] = []  # the driver's too start afresh with each cluster
        self._missing: dict[str, list[str]] = {}  # by library: the targets that this Ray lacks
        self._warned: set[str] = set()
        self._was_used = False  # on the cluster that is running

    def install(self) -> None:
        if not catalog.PACKAGES.keys().isdisjoint(sys.modules):
            names = filter(catalog.library_of, list(sys.modules))
            self._adopt(
                *(sys.modules[n] for n in names if getattr(sys.modules[n], "__name__", "") == n)
            )
        self._patches.imports.after_each(catalog.library_of, self._adopt)
        for table in (daft.PATCHES, torch_groups.PATCHES, gloo.PATCHES):
            table.apply(self._patches, host=self._host)

    def admit(self, library: str, variables: Mapping[str, str] | None = None) -> None:
        """Let a library use the cluster, or refuse it. `variables` are those of its new actor."""
        if targets := self._missing.get(library):
            names = ", ".join(target.replace(":", ".") for target in targets)
            lack = f"fakecluster must replace {names}, which this release does not have"
            raise refusal(library, f"is not simulated on Ray {versions.installed()}: {lack}")
        session = self._host.running_session()
        if library == catalog.SERVE and variables is not None:
            from fakecluster.rayside.libraries import serve

            serve.check_settings(variables, session.world.spec.variable_names, self._warned)
        if not session.libraries_used:
            from fakecluster.rayside.libraries.stalls import LibraryProgress

            self._host.kernel.deadlocks.progress = LibraryProgress(session)
            self._was_used = True
        session.libraries_used.add(library)

    def _adopt(self, *modules: ModuleType) -> None:
        is_first, self._has_begun = not self._has_begun, True
        if is_first:
            modules = (*map(importlib.import_module, _USED_BY_LIBRARIES), *modules)
        for module in modules:
            try:
                self._adapt(module)
            except MissingTargets as error:
                self._note_missing(None, error)
        if is_first:
            self._apply_tables()

    def _adapt(self, module: ModuleType) -> None:
        """Give each process its own state of the module, and make the module's choices repeat."""
        from fakecluster.rayside.libraries import repeating, state

        is_serves = catalog.library_of(module.__name__) == catalog.SERVE
        for slot in state.slots_of(module):
            slot.make_lock_virtual()
            self._host.switch.names.keep_apart(slot.owner, slot.name, slot.fresh)
            if is_serves or slot.name in ("_BACKGROUND_TASKS", "_log_cache_count"):
                self._clusters_slots.append(slot)
        repeating.adapt(self._patches, module)

    def _apply_tables(self) -> None:
        from fakecluster.rayside.libraries import (
            data,
            gaps,
            pickling,
            repeating,
            serve,
            serve_http,
            train,
            tune,
        )

        self._host.on_stop.append(self._end_with_cluster)
        for library, tables in (
            (None, (gaps.PATCHES, pickling.PATCHES, repeating.PATCHES)),
            (catalog.DATA, (data.PATCHES,)),
            (catalog.SERVE, (serve.PATCHES, serve_http.PATCHES)),
            (catalog.TRAIN, (train.PATCHES,)),
            (catalog.TUNE, (tune.PATCHES,)),
        ):
            for table in tables:
                note = functools.partial(self._note_missing, library)
                table.apply(self._patches, note, host=self._host)

    def _note_missing(self, library: str | None, error: MissingTargets) -> None:
        """Have `admit` refuse the library: by default the target's own, or else all of them."""
        for target in error.args:
            own = library or catalog.library_of(target.partition(":")[0])
            for each in [own] if own else set(catalog.PACKAGES.values()):
                self._missing.setdefault(each, []).append(target)

    def _end_with_cluster(self) -> None:
        """End the libraries' threads and state in the driver, which outlives its cluster."""
        kernel = self._host.kernel
        was_used, self._was_used = self._was_used, False
        for strand in list(kernel.strands):
            if catalog.library_of(strand.starter) and strand is not kernel.current:
                kernel.throw(strand, Killed())
        for slot in self._clusters_slots:
            setattr(slot.owner, slot.name, slot.fresh())
        if was_used:
            leftovers.collect_garbage(self._host)
