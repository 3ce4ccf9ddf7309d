"""Runs a user's Ray program in this process, as `python FILE` would."""

from __future__ import annotations

import functools
import linecache
import os
import re
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

from fakecluster.errors import Deadlock
from fakecluster.rayside.takeover.quiet import connecting_quietly
from fakecluster.sim.patching.undo import Patches
from fakecluster.tools.replay.scenario import Script

# They describe the node that `ray.init` would start, so Ray refuses them when it joins a cluster.
_LOCAL_NODE_ARGUMENTS = ("num_cpus", "num_gpus", "resources", "labels", "object_store_memory")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # Ray colours the message of a failed task


def run_script(script: Script, note: Callable[[str], None]) -> str | None:
    """Returns why it failed, if it did. Its `ray.init()` joins the cluster that is running."""
    import ray

    module = types.ModuleType("__main__")
    module.__file__ = script.path
    lines = script.text.splitlines(keepends=True)
    with Patches() as patches:
        patches.item(sys.modules, "__main__", module)
        patches.item(linecache.cache, script.path, (len(script.text), None, lines, script.path))
        patches.attribute(sys, "argv", [script.path, *script.arguments])
        patches.attribute(sys, "path", [os.path.dirname(script.path), *sys.path])
        patches.attribute(ray, "init", _joining(ray.init, note))
        patches.callback(os.chdir, os.getcwd())  # output files are named from here
        try:
            exec(compile(script.text, script.path, "exec", dont_inherit=True), vars(module))
        except SystemExit as ending:
            if ending.code not in (None, 0):
                return f"{script.name} exited with {ending.code!r}."
        except Deadlock as error:
            frames = traceback.extract_tb(error.__traceback__)
            line = [frame.lineno for frame in frames if frame.filename == script.path][-1]
            return f"{script.name}:{line}: {error}"
        except BrokenPipeError:
            raise
        except Exception as error:
            own_frames = error.__traceback__ and error.__traceback__.tb_next
            shown = traceback.format_exception(type(error), error, own_frames)
            return f"{script.name} failed.\n{_COLOUR.sub('', ''.join(shown)).rstrip()}"
    return None


def _joining(init: Callable[..., Any], note: Callable[[str], None]) -> Callable[..., Any]:
    """`ray.init` for a script that may have been written for a laptop."""

    @functools.wraps(init)
    def join(address: str | None = None, **options: Any) -> Any:
        if address is None:
            ignored = [key for key in _LOCAL_NODE_ARGUMENTS if options.pop(key, None) is not None]
            if ignored:
                note(
                    f"The cluster's pools size the nodes, so ray.init ignores {', '.join(ignored)}."
                )
        with connecting_quietly():
            return init(address, **options)

    return join
