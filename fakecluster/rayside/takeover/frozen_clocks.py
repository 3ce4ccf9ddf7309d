"""freezegun, time-machine and a patched `time.sleep` act on the driver alone, as on real Ray."""

from __future__ import annotations

import datetime
import functools
import importlib.util
import sys
import time
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fakecluster.real_time import real
from fakecluster.sim.apart import names
from fakecluster.sim.patching import clocks
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

PATCHES = PatchTable()


def install(host: Host, patches: Patches) -> None:
    """Before the clock is patched."""
    for name, fake in clocks.FAKES.items():
        host.switch.names.keep_apart(time, name, names.constant(fake))
    if _has_time_machine():
        importlib.import_module("time_machine")
    PATCHES.apply(patches, host=host)


@PATCHES.on_import("freezegun.api")
def _freezegun(*, original: Any, host: Host, patches: Patches) -> None:
    """Only the process that freezes the clock sees it frozen."""
    api = original
    for name in ("freeze_factories", "ignore_lists", "tick_flags"):
        host.switch.names.keep_apart(api, name, lambda _: [])
    host.switch.names.keep_apart(api, "tz_offsets", lambda _: [datetime.timedelta()])
    # It finds modules' copies of the clock by identity, and remembers what it found.
    both = (*clocks.FAKES.values(), *(getattr(real, name) for name in clocks.FAKES))
    api._real_time_object_ids.update(map(id, both))
    api._GLOBAL_MODULES_CACHE.clear()
    patches.callback(api._GLOBAL_MODULES_CACHE.clear)


@functools.cache
def _has_time_machine() -> bool:
    return importlib.util.find_spec("time_machine") is not None


@PATCHES.computed("time_machine:_time_machine")
def _time_machine(*, original: Any, host: Host, patches: Patches) -> object:
    """It rewrites the clock's functions in C, so it must never take one of ours for them."""
    module = sys.modules["time_machine"]
    compiled, opened_ns = original, real.clock_gettime_ns(time.CLOCK_MONOTONIC)
    origin_ns = compiled.original_time_ns() if module.traveller_stack else real.time_ns()

    def on_real_clock(function: Callable[[], None]) -> Callable[[], None]:
        def call() -> None:
            with clocks.real_clock():
                function()

        return call

    def ticked_ns() -> int:
        if host.kernel.inside():
            return int(origin_ns + host.kernel.clock.now_ns)
        return int(origin_ns + real.clock_gettime_ns(time.CLOCK_MONOTONIC) - opened_ns)

    def travelled_ns() -> int | None:
        is_away = module.traveller_stack and host.switch.current is host.main
        return module.traveller_stack[-1].time_ns() if is_away else None

    changes = {name: on_real_clock(getattr(compiled, name)) for name in ("patch", "unpatch")}
    patches.attribute(clocks, "travelled_ns", travelled_ns)
    return types.SimpleNamespace(**{**vars(compiled), **changes, "original_time_ns": ticked_ns})
