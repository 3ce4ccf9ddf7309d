"""Child processes of a simulation: they find our `ray` command, and cannot start real Ray.

One that is to use the running cluster runs inside the simulation. Any other is a real process.
"""

from __future__ import annotations

import functools
import inspect
import json
import os
import pathlib
import subprocess
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any, cast

from fakecluster.rayside.libraries.network import Network
from fakecluster.rayside.takeover import command_lines, programs, raylets
from fakecluster.rayside.takeover.scripts import ScriptProcess
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_GUARD = str(pathlib.Path(__file__).parents[1] / "guard")
_DRIVER_HELPERS = ("ray._private.test_utils", "ray._common.test_utils")
_JOB_SUPERVISOR = "ray.dashboard.modules.job.job_supervisor"
_POPEN_OPTIONS = list(inspect.signature(subprocess.Popen).parameters)[1:]
PATCHES = PatchTable()
frames.take_after_caller(__name__)


def install(host: Host, patches: Patches) -> None:
    for name, value in _guarded(host, os.environ).items():
        patches.item(os.environ, name, value)
    host.inherited_python_path = os.environ["PYTHONPATH"].split(os.pathsep)
    PATCHES.apply(patches, host=host)


def _guarded(host: Host, env: Mapping[str, str]) -> dict[str, str]:
    return {
        "PATH": _put_first(host.folder, env.get("PATH", os.defpath), os.pathsep),
        "PYTHONPATH": _put_first(_GUARD, env.get("PYTHONPATH", ""), os.pathsep),
        "no_proxy": _put_first("127.0.0.1", env.get("no_proxy", env.get("NO_PROXY", "")), ","),
        "FAKECLUSTER_RAY_COMMAND": os.path.join(host.folder, "ray"),
        "FAKECLUSTER_DELAYS": json.dumps(host.settings.delays),
    }


@PATCHES.function("subprocess:Popen.__init__")
def _spawn(child: Any, args: Any, *more: Any, host: Host, original: Any, **options: Any) -> None:
    """Run the child inside the simulation if it uses the cluster, and else under the guard."""
    options |= dict(zip(_POPEN_OPTIONS, more, strict=False))
    env = options.get("env")
    if env is not None and all(isinstance(name, str) for name in env):
        options["env"] = {**env, **_guarded(host, env)}
    caller = frames.caller(1)
    if type(child) is subprocess.Popen and (program := _program(host, caller, args, options)):
        child.__class__ = ScriptProcess
        ScriptProcess.simulate(cast(ScriptProcess, child), host, args, program, options)
        return
    Network.current.check_command(command_lines.text_of(args))
    original(child, raylets.command_to_run(host, args, os.kill), **options)
    if host.kernel.on_strand() and frames.verdict_on(caller, frames.is_simulated):
        host.kernel.real_waits.children.add(child.pid, host.switch.current)
        if command_lines.only_asks(args):
            host.kernel.real_waits.own_command = child.pid


@PATCHES.function("multiprocessing.process:BaseProcess.start")
def _start_and_note(process: Any, *, host: Host, original: Any) -> None:
    """Note the user's child, so that it is waited for. A pool is waited for while it has work."""
    original(process)
    if process.pid and host.kernel.on_strand() and frames.is_users(frames.caller(1)):
        host.kernel.real_waits.children.add(process.pid, host.switch.current)


def _program(
    host: Host, caller: FrameType, args: Any, options: Mapping[str, Any]
) -> Callable[[], object] | None:
    """What the child runs, if that is to be inside the simulation."""
    module = frames.module_of(caller)
    if module in _DRIVER_HELPERS and caller.f_code.co_name.startswith("run_string_as_driver"):
        return lambda: programs.run_source(sys.stdin.read())
    if host.session is None or not host.kernel.on_strand() or not args:
        return None
    steps = command_lines.steps_of(args, bool(options.get("shell")))
    folder, variables = os.fspath(options.get("cwd") or os.curdir), options.get("env") or os.environ
    is_found = not host.session.is_private
    joins = (step.is_ray_job or step.joins_cluster(folder, variables, is_found) for step in steps)
    if module == _JOB_SUPERVISOR or any(joins):
        return functools.partial(programs.run, host, steps)
    return None


def _put_first(entry: str, listed: str, separator: str) -> str:
    return separator.join([entry, *(e for e in listed.split(separator) if e and e != entry)])
