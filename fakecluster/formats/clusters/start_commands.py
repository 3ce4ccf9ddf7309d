"""What a launcher file's `ray start` commands give a node. They are read, and never run."""

from __future__ import annotations

import json
import re
import shlex
from dataclasses import dataclass, field

from fakecluster.formats.clusters.environment import system_config_variables
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.values import Value
from fakecluster.spec.units import is_amount

_ASSIGNMENT = re.compile(r"""\b((?:RAY_)?AUTOSCALER_\w{1,80}|RAY_[a-z]\w{1,80})=["']?(\w*)""")
_COUNTS = {"--num-cpus": "CPU", "--num-gpus": "GPU", "--memory": "memory"}
_FLAGS = (*_COUNTS, "--resources", "--labels", "--system-config")
_LONGEST_COMMAND = 20_000


@dataclass
class RayStart:
    variables: dict[str, str] = field(default_factory=dict)
    resources: dict[str, float] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)


def read_start_commands(reading: Reading, commands: Value) -> RayStart:
    start = RayStart()
    for command in {each.raw: each for each in commands}.values():
        start.variables.update(_ASSIGNMENT.findall(command.raw))
        for flag, text in _flags(command.raw):
            if flag == "--system-config":
                start.variables |= system_config_variables(reading, command, text)
                continue
            try:
                _apply(start, flag, text)
            except (ValueError, RecursionError):
                cause = f"the value of {flag} cannot be read without running this, and is left out."
                reading.warn(command.problem(cause))
    return start


def _flags(command: str) -> list[tuple[str, str]]:
    try:
        words = shlex.split(command[:_LONGEST_COMMAND].partition("ray start")[2])
    except ValueError:  # the command stands inside quotes of its own
        words = command[:_LONGEST_COMMAND].partition("ray start")[2].split()
    pairs = zip(words, [*words[1:], ""], strict=False)
    given = (word.partition("=")[::2] if "=" in word else (word, after) for word, after in pairs)
    return [(flag, text) for flag, text in given if flag in _FLAGS]


def _apply(start: RayStart, flag: str, text: str) -> None:
    if flag == "--labels":
        pairs = (pair.split("=") for pair in text.split(","))
        labels = json.loads(text) if text.startswith("{") else dict(pairs)
        start.labels |= {key: str(value) for key, value in labels.items()}
        return
    amounts = {_COUNTS[flag]: float(text)} if flag in _COUNTS else json.loads(text)
    if not (
        isinstance(amounts, dict) and all(is_amount(x) and x < 2**63 for x in amounts.values())
    ):
        raise ValueError(text)
    start.resources |= amounts
