"""Takes each module of Ray's libraries into the simulation, as it is imported."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING

from fakecluster.errors import FakeClusterError
from fakecluster.rayside import catalog, versions
from fakecluster.rayside.libraries import daft, imports, leftovers, torch_groups
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.kernel.strand import Killed
from fakecluster.sim.patching.undo import Patches

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host
    from fakecluster.rayside.libraries.seams import Seams
    from fakecluster.rayside.libraries.state import Slot

# Modules of Ray Core in which a library keeps state.
_USED_BY_LIBRARIES = (
    "ray._common.utils",
    "ray.actor",
    "ray.experimental.tqdm_ray",
    "ray.remote_function",
)


class Libraries:
    """Until one is imported, this costs nothing."""

    def __init__(self, host: Host, patches: Patches) -> None:
        self._host = host
        self._patches = patches
        self._seams: Seams | None = None
        self._serves_slots: list[Slot] = []
        self._missing: dict[str, str] = {}  # by library: the seam that this Ray lacks
        self._warned: set[str] = set()
        self._was_used = False  # on the cluster that is running

    def install(self) -> None:
        imports.for_each_module(self._patches, self._adopt)
        daft.install(self._host, self._patches)
        torch_groups.install(self._host, self._patches)

    def admit(self, library: str, variables: Mapping[str, str] | None = None) -> None:
        """It is about to use the cluster. `variables` are those of an actor that it starts."""
        if library in self._missing or versions.release() < catalog.OLDEST[library]:
            works = "Ray {}.{} to {}.{}".format(*catalog.OLDEST[library], *versions.NEWEST)
            lack = self._missing.get(library, "")
            raise refusal(library, f"is simulated only on {works}{lack}")
        if library == catalog.SERVE and variables is not None:
            from fakecluster.rayside.libraries import serve

            serve.check_settings(variables, self._warned)
        session = self._host.running_session()
        if not session.libraries_used:
            from fakecluster.rayside.libraries.stalls import LibraryProgress

            self._host.kernel.deadlocks.progress = LibraryProgress(session)
            self._was_used = True
        session.libraries_used.add(library)

    def _begin(self) -> Seams:
        from fakecluster.rayside.libraries import (
            data,
            gaps,
            pickling,
            repeating,
            serve,
            train,
            tune,
        )

        host = self._host
        gaps.install(self._patches, host.on_error)
        host.on_stop.append(pickling.install(self._patches))
        host.on_stop.append(self._end_with_cluster)
        repeating.draw_from(host)
        self._patches.callback(repeating.draw_from, None)
        return {**data.SEAMS, **tune.SEAMS, **serve.SEAMS, **train.SEAMS}

    def _adopt(self, module: ModuleType) -> None:
        from fakecluster.rayside.libraries import repeating, state

        if self._seams is None:
            self._seams = self._begin()
            for name in _USED_BY_LIBRARIES:
                self._adopt(importlib.import_module(name))
        library = catalog.library_of(module.__name__)
        try:
            for slot in state.slots_of(module):
                slot.make_lock_virtual()
                self._host.switch.names.keep_apart(slot.owner, slot.name, slot.fresh)
                if library == catalog.SERVE or slot.name == "_BACKGROUND_TASKS":
                    self._serves_slots.append(slot)
            repeating.install(self._patches, module)
            if seam := self._seams.get(module.__name__):
                seam(self._host, self._patches, module)
        except FakeClusterError as error:
            self._missing[library or catalog.SERVE] = f": {str(error).splitlines()[0].rstrip('.')}"

    def _end_with_cluster(self) -> None:
        """The driver outlives its cluster. A library's thread would poll on, or start a new one."""
        kernel = self._host.kernel
        was_used, self._was_used = self._was_used, False
        for strand in list(kernel.strands):
            if catalog.library_of(strand.starter) and strand is not kernel.current:
                kernel.throw(strand, Killed())
        for slot in self._serves_slots:
            setattr(slot.owner, slot.name, slot.fresh())
        if was_used:
            leftovers.collect_garbage(self._host)
