"""Reads a child process's command line, to tell whether the simulation can run it itself."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

_NEEDS_A_SHELL = re.compile(r"""[$`*?~<>|(){}\n#]|(?<!&)&(?!&)""")
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"$`\\]|\\[^$`])*\"""")
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
_PYTHON = re.compile(r"python[\d.]*")
_QUICK_COMMAND = re.compile(r"\s*(\S*/)?ray (status|memory|start|stop|drain-node)\b[^;&]*$")
_HARMLESS_FLAGS = ("-u", "-B")
_INIT = re.compile(r"\bray\.init\(([^)]*)")
_NAMES_ADDRESS = re.compile(r"""(^\s*f?["']|\baddress\s*=(?!\s*None))(?!\s*["']?local["'])""")
_SIZES_A_NODE = re.compile(r"\b(num_cpus|num_gpus|resources|object_store_memory|local)\b")


class Step(NamedTuple):
    """One simple command."""

    words: Sequence[str]
    variables: Mapping[str, str] = {}
    needs_success: bool = False  # of the one before

    @property
    def program(self) -> str:
        return os.path.basename(self.words[0])

    @property
    def is_ray_job(self) -> bool:
        return self.program == "ray" and tuple(self.words[1:2]) == ("job",)

    @property
    def python_arguments(self) -> Sequence[str]:
        """From the script, `-c` or `-m` on. Empty if it is no Python, or one with other flags."""
        rest = list(itertools.dropwhile(_HARMLESS_FLAGS.__contains__, self.words[1:]))
        is_script = rest and (not rest[0].startswith("-") or (rest[0] in ("-c", "-m") and rest[1:]))
        return rest if _PYTHON.fullmatch(self.program) and is_script else ()

    def joins_cluster(self, folder: str, variables: Mapping[str, str], is_found: bool) -> bool:
        """Whether its own text has such a `ray.init`. `is_found`: even a bare one would join."""
        arguments = self.python_arguments
        if not arguments or arguments[0] == "-m":
            return False
        path = Path(folder, arguments[0])
        if arguments[0] != "-c" and not path.is_file():
            return False
        source = arguments[1] if arguments[0] == "-c" else path.read_text(errors="replace")
        is_found = is_found or "RAY_ADDRESS" in {**variables, **self.variables}
        return any(
            _NAMES_ADDRESS.search(given) or (is_found and not _SIZES_A_NODE.search(given))
            for given in _INIT.findall(source)
        )


def steps_of(args: Any, shell: bool) -> list[Step]:
    """Simple commands that `&&` and `;` join. Any other shell line is one step, for `sh`."""
    words = _words(args)
    if not shell:
        return [Step(words)]
    whole = [Step(["/bin/sh", "-c", *words])]
    if _NEEDS_A_SHELL.search(_QUOTED.sub("", words[0])):
        return whole
    steps, start, needs_success = [], 0, False
    masked = _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), words[0])
    for joint in re.finditer(r"&&|;|$", masked):
        try:
            step = _simple(shlex.split(words[0][start : joint.start()]), needs_success)
        except ValueError:  # an open quote
            return whole
        if not step.words or step.program in ("export", "source", ".", "exit", "set", "for", "if"):
            return whole
        steps.append(step)
        start, needs_success = joint.end(), joint[0] == "&&"
    return steps


def only_asks(args: Any) -> bool:
    """Whether it is a `ray` command that the simulation answers at once."""
    return bool(_QUICK_COMMAND.match(text_of(args)))


def text_of(args: Any) -> str:
    """Popen's first argument as one line."""
    return " ".join(_words(args))


def _words(args: Any) -> list[str]:
    given = [args] if isinstance(args, str | bytes | os.PathLike) else args
    return [os.fsdecode(word) for word in given]


def _simple(words: list[str], needs_success: bool) -> Step:
    assignments = list(itertools.takewhile(_ASSIGNMENT.fullmatch, words))
    variables = dict(each.split("=", 1) for each in assignments)
    return Step(words[len(assignments) :], variables, needs_success)
