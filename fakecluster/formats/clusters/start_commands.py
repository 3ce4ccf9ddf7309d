"""What a launcher file's `ray start` commands give a node. They are read, and never run."""

from __future__ import annotations

import json
import re
import shlex
from dataclasses import dataclass, field

from fakecluster.formats.clusters.environment import Variable, Variables, system_config_variables
from fakecluster.formats.clusters.kuberay_keys import START_PARAMETERS
from fakecluster.formats.clusters.leaves import READ, REPORTED, Row, look_up
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.clusters.running_node import checked_store_size
from fakecluster.formats.values import Value
from fakecluster.spec.units import is_amount

_ASSIGNMENT = re.compile(r"""\b((?:RAY_)?AUTOSCALER_\w{1,80}|RAY_[a-z]\w{1,80})=["']?(\w*)""")
_COUNTS = {"--num-cpus": "CPU", "--num-gpus": "GPU", "--memory": "memory"}
_FLAGS = (*_COUNTS, "--resources", "--labels", "--object-store-memory")
_LONGEST_COMMAND = 20_000
_FROM_A_SHELL = "a value that only a shell can work out"


@dataclass
class RayStart:
    variables: Variables = field(default_factory=dict)
    resources: dict[str, float] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    store_bytes: int | None = None


def read_start_commands(reading: Reading, commands: Value) -> RayStart:
    start = RayStart()
    for command in commands:
        before, is_start, after = command.raw[:_LONGEST_COMMAND].partition("ray start")
        assigned = dict(_ASSIGNMENT.findall(command.raw))
        if is_start:
            reading.use(command)
            assigned |= _exported(reading, command, before)
        start.variables |= {name: Variable(text, command) for name, text in assigned.items()}
        for flag, text in _flags(after):
            row = look_up(START_PARAMETERS, flag.removeprefix("--"))
            if flag == "--system-config":
                start.variables |= system_config_variables(reading, command, text)
            elif flag in _FLAGS:
                try:
                    _apply(start, flag, text)
                except (ValueError, RecursionError):
                    cause = f"the value of {flag} cannot be read without running this"
                    reading.warn(command.problem(f"{cause}, and is left out."))
                    reading.report(command, _FROM_A_SHELL, flag)
            elif isinstance(row, Row) and row.kind == REPORTED and row is not READ:
                reading.report(command, row.reason, flag)
        if start.store_bytes is not None:
            start.store_bytes = checked_store_size(reading, command, start.store_bytes)
    return start


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # the command stands inside quotes of its own
        return text.split()


def _exported(reading: Reading, command: Value, before_start: str) -> dict[str, str]:
    """The variables that a command sets ahead of its `ray start`."""
    exported = {}
    for word in _words(before_start):
        name, is_assignment, text = word.removesuffix(";").partition("=")
        if is_assignment and name.isidentifier() and name.isascii():
            if re.search("[$`\0]", text):
                reading.report(command, _FROM_A_SHELL, name)
            else:
                exported[name] = text.partition(";")[0]
    return exported


def _flags(arguments: str) -> list[tuple[str, str]]:
    words = _words(arguments)
    pairs = zip(words, [*words[1:], ""], strict=False)
    given = (word.partition("=")[::2] if "=" in word else (word, after) for word, after in pairs)
    return [(flag, text) for flag, text in given if flag.startswith("--")]


def _apply(start: RayStart, flag: str, text: str) -> None:
    if flag == "--labels":
        pairs = (pair.split("=") for pair in text.split(","))
        labels = json.loads(text) if text.startswith("{") else dict(pairs)
        start.labels |= {key: str(value) for key, value in labels.items()}
        return
    if flag == "--object-store-memory":
        start.store_bytes = int(text)
        return
    amounts = {_COUNTS[flag]: float(text)} if flag in _COUNTS else json.loads(text)
    if not (
        isinstance(amounts, dict) and all(is_amount(x) and x < 2**63 for x in amounts.values())
    ):
        raise ValueError(text)
    start.resources |= amounts
