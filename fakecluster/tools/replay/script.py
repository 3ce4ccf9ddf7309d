"""Runs a user's Ray program in this process, as `python FILE` would."""

from __future__ import annotations

import linecache
import os
import re
import sys
import threading
import traceback
import types
from collections.abc import Callable

from fakecluster.errors import Deadlock
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.kernel.strand import Strand
from fakecluster.sim.patching.undo import Patches
from fakecluster.tools.replay.scenario import Script
from fakecluster.tools.replay.script_init import PATCHES, CannotObey, Obey

_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # Ray colours the message of a failed task


def run_script(script: Script, kernel: Kernel, obey: Obey) -> str | None:
    """Returns why it failed, if it did. `obey` has a cluster ready for its `ray.init()` to join."""
    from fakecluster.rayside.takeover import os_calls

    module = types.ModuleType("__main__")
    module.__file__ = script.path
    lines = script.text.splitlines(keepends=True)
    code = compile(script.text, script.path, "exec", dont_inherit=True)
    with Patches() as patches:
        patches.item(sys.modules, "__main__", module)
        patches.item(linecache.cache, script.path, (len(script.text), None, lines, script.path))
        patches.attribute(sys, "argv", [script.path, *script.arguments])
        patches.attribute(sys, "path", [os.path.dirname(script.path), *sys.path])
        PATCHES.apply(patches, kernel=kernel, obey=obey)
        patches.callback(os.chdir, os.getcwd())  # output files are named from here
        patches.enter_context(os_calls.running_exit_hooks_of(kernel.main.owner))
        failure = _failure_of(script, lambda: exec(code, vars(module)))
        return failure or _failure_of(script, lambda: _wait_for_threads(kernel))


def _failure_of(script: Script, run: Callable[[], object]) -> str | None:
    try:
        run()
    except SystemExit as ending:
        if ending.code not in (None, 0):
            return f"{script.name} exited with {ending.code!r}."
    except (Deadlock, CannotObey) as error:
        stack = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in stack if frame.filename == script.path]
        return f"{script.name}{''.join(lines[-1:])}: {error}"
    except BrokenPipeError:
        raise
    except Exception as error:
        own_frames = error.__traceback__
        while own_frames and frames.is_ours(frames.module_of(own_frames.tb_frame)):
            own_frames = own_frames.tb_next
        shown = traceback.format_exception(type(error), error, own_frames)
        return f"{script.name} failed.\n{_COLOUR.sub('', ''.join(shown)).rstrip()}"
    return None


def _wait_for_threads(kernel: Kernel) -> None:
    """As Python does at its exit. A library's threads are left, since it stops them only then."""
    while thread := next(filter(None, map(_awaited_thread, _own_strands(kernel))), None):
        thread.join()


def _own_strands(kernel: Kernel) -> list[Strand]:
    others = (strand for strand in kernel.strands if strand is not kernel.current)
    return [strand for strand in others if strand.owner is kernel.main.owner and not strand.done]


def _awaited_thread(strand: Strand) -> threading.Thread | None:
    path = getattr(sys.modules.get(strand.starter), "__file__", None)
    is_users = path is not None and frames.is_user_code(strand.starter, path)
    return strand.thread if is_users and not strand.is_daemon else None
