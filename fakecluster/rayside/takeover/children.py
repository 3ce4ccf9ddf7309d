"""Child processes of a simulation: they find our `ray` command, and cannot start real Ray."""

from __future__ import annotations

import contextlib
import os
import pathlib
import subprocess
from collections.abc import Mapping
from time import monotonic
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.takeover import raylets
from fakecluster.rayside.takeover.scripts import ScriptProcess
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.patching.callers import kernel_for_caller
from fakecluster.sim.patching.undo import Patches

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_GUARD = str(pathlib.Path(__file__).with_name("guard"))
_CATCH_UP_S = 1.0  # a child that is meant to keep running costs this much, once
_DRIVER_HELPERS = ("ray._private.test_utils", "ray._common.test_utils")


def install(host: Host, patches: Patches) -> None:
    def guarded(env: Mapping[str, str]) -> dict[str, str]:
        return {
            "PATH": _put_first(host.folder, env.get("PATH", os.defpath), os.pathsep),
            "PYTHONPATH": _put_first(_GUARD, env.get("PYTHONPATH", ""), os.pathsep),
            "no_proxy": _put_first("127.0.0.1", env.get("no_proxy", env.get("NO_PROXY", "")), ","),
            "FAKECLUSTER_RAY_COMMAND": os.path.join(host.folder, "ray"),
        }

    for name, value in guarded(os.environ).items():
        patches.item(os.environ, name, value)
    real_init = subprocess.Popen.__init__

    def init(child: Any, args: Any, *more: Any, **options: Any) -> None:
        caller = frames.caller(1)
        from_helper = frames.module_of(caller) in _DRIVER_HELPERS
        if from_helper and caller.f_code.co_name.startswith("run_string_as_driver"):
            child.__class__ = ScriptProcess
            child.simulate(host, args, options.get("env"), options.get("stderr"))
            return
        env = options.get("env")
        if env is not None and all(isinstance(name, str) for name in env):
            options["env"] = {**env, **guarded(env)}
        real_init(child, raylets.command_to_run(host, args, os.kill), *more, **options)
        child._fakecluster_times = (host.kernel.clock.now, monotonic())

    patches.attribute(subprocess.Popen, "__init__", init)
    _let_children_catch_up(host.kernel, patches)


def _let_children_catch_up(kernel: Kernel, patches: Patches) -> None:
    """Before `poll` says that a child still runs, it gets the real time that the clock skipped."""
    real_poll = subprocess.Popen.poll

    def poll(child: Any) -> int | None:
        if hasattr(child, "_fakecluster_times") and kernel_for_caller(to_wait=True):
            virtual_start_s, real_start_s = child._fakecluster_times
            age_s = min(kernel.clock.now - virtual_start_s, _CATCH_UP_S)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(max(0, real_start_s + age_s - monotonic()))
        return real_poll(child)

    patches.attribute(subprocess.Popen, "poll", poll)


def _put_first(entry: str, listed: str, separator: str) -> str:
    return separator.join([entry, *(e for e in listed.split(separator) if e and e != entry)])
