"""Runs a user's Ray program in this process, as `python FILE` would."""

from __future__ import annotations

import linecache
import os
import sys
import traceback
import types

from fakecluster.errors import Deadlock
from fakecluster.patching.undo import Patches
from fakecluster.replay.scenario import Script


def run_script(script: Script) -> str | None:
    """Returns why it failed, if it did. Its `ray.init()` joins the cluster that is running."""
    module = types.ModuleType("__main__")
    module.__file__ = script.path
    lines = script.text.splitlines(keepends=True)
    with Patches() as patches:
        patches.item(sys.modules, "__main__", module)
        patches.item(linecache.cache, script.path, (len(script.text), None, lines, script.path))
        patches.attribute(sys, "argv", [script.path, *script.arguments])
        patches.attribute(sys, "path", [os.path.dirname(script.path), *sys.path])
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
            return f"{script.name} failed.\n{''.join(shown).rstrip()}"
    return None
