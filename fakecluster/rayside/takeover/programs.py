"""What a simulated child process runs: a script, `ray job`, or a line of such commands."""

from __future__ import annotations

import contextlib
import os
import re
import runpy
import signal
import subprocess
import sys
import types
from collections.abc import Sequence
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING

from fakecluster.rayside.takeover.command_lines import Step
from fakecluster.rayside.takeover.scripts import ScriptProcess
from fakecluster.sim.kernel import frames

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host


def run(host: Host, steps: Sequence[Step]) -> None:
    """In the child's own process. It ends with SystemExit unless it succeeds."""
    if len(steps) == 1:
        return _run_step(host, steps[0])
    code = 0
    for step in steps:
        if code and step.needs_success:
            continue
        if step.program == "cd":
            code = _change_folder(step)
            continue
        child = ScriptProcess.start(host, step.words, lambda step=step: _run_step(host, step))  # type: ignore[misc]
        code = child.wait()
    sys.exit(code)


def _change_folder(step: Step) -> int:
    try:
        os.chdir(step.words[-1])
    except OSError as error:
        print(f"cd: {step.words[-1]}: {error.strerror}", file=sys.stderr)
        return 2
    return 0


def _run_step(host: Host, step: Step) -> None:
    os.environ.update(step.variables)
    if step.is_ray_job:
        from ray.dashboard.modules.job.cli import job_cli_group

        job_cli_group.main(list(step.words[2:]), "ray job")
    elif step.program == "sleep" and re.fullmatch(r"\d+(\.\d+)?", " ".join(step.words[1:])):
        host.kernel.sleep(float(step.words[1]))
    elif (arguments := step.python_arguments) and not _runs_installed_module(arguments):
        _run_python(host, arguments)
    else:
        _run_for_real(host, step)


def _runs_installed_module(arguments: Sequence[str]) -> bool:
    """Such as pip or pytest, which need a Python to themselves."""
    folders = [os.getcwd(), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return arguments[0] == "-m" and not PathFinder.find_spec(arguments[1].split(".")[0], folders)


def _run_python(host: Host, arguments: Sequence[str]) -> None:
    first, *rest = arguments
    if first not in ("-c", "-m") and not os.path.exists(first):
        print(f"python: can't open file {os.path.abspath(first)!r}", file=sys.stderr)
        sys.exit(2)
    listed = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    own = [entry for entry in listed if entry and entry not in host.inherited_python_path]
    host.switch.import_first_from(own)
    home = os.getcwd() if first in ("-c", "-m") else os.path.dirname(os.path.realpath(first))
    sys.path.insert(0, home)
    sys.argv = [first, *rest[1:]] if first in ("-c", "-m") else [first, *rest]
    if first == "-c":
        run_source(rest[0])
    elif first == "-m":
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(first, run_name="__main__")


def run_source(source: str | bytes) -> None:
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    exec(compile(source, "<string>", "exec", dont_inherit=True), vars(module))


@frames.root
def _run_for_real(host: Host, step: Step) -> None:
    """It is a real wait, and the real process ends with the simulated one."""
    command = ["/bin/sh", "-c", 'exec "$@"', "sh", *step.words]  # sh says what it cannot find
    child = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    )

    def kill() -> None:
        with contextlib.suppress(ProcessLookupError):
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)

    host.switch.current.children.append(kill)
    with child:
        for line in child.stdout or ():
            sys.stdout.write(line.decode(errors="replace"))
    sys.exit(child.returncode)
