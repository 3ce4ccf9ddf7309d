"""A scenario is the text of a test. What is run is what is printed, so a failure pastes as is."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from fakecluster.spec.faults import Fault
from fakecluster.spec.pools import Pool

MODULE_NAME = "fuzzed_scenario"
# Each is printed only if the test has the word.
_IMPORTS = {
    "time.": "import time",
    "Path(": "from pathlib import Path",
    "TemporaryDirectory(": "from tempfile import TemporaryDirectory",
    "ray.": "import ray",
    "request_resources(": "from ray.autoscaler.sdk import request_resources",
    "placement_group(": "from ray.util import placement_group, remove_placement_group",
    "InGroup(": (
        "from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy as InGroup"
    ),
    "Pool(": "from fakecluster import FakeCluster, Pool, faults",
    "config=": "from fakecluster import FakeCluster, faults",
}
_DEFINITIONS = {
    "work.": """@ray.remote(max_retries=-1)
def work(seconds, size=0):
    time.sleep(seconds)
    return bytes(size)""",
    "parent.": """@ray.remote(max_retries=-1)
def parent(seconds):
    ray.get(work.remote(seconds))""",
    "Server.": "@ray.remote\nclass Server:\n    pass",
    "changes(": """def changes(cluster):
    return cluster.events("launch_requested") + cluster.events("node_terminated")""",
    "ending(": """def ending(cluster, *batches):
    done = [len(ray.wait(refs, num_returns=len(refs), timeout=0)[0]) for refs in batches]
    return done, sorted(node.pool for node in cluster.nodes())""",
}
_WRITER = '''CLUSTER = """
{}"""


def written(folder):
    path = Path(folder, "cluster.yaml")
    path.write_text(CLUSTER)
    return path'''


class Statement(NamedTuple):
    text: str
    is_fault: bool = False


@dataclass(frozen=True)
class FuzzCase:
    """A scenario as source code: FakeCluster's arguments, and then statements."""

    settings: tuple[str, ...]
    steps: tuple[Statement, ...]
    file_text: str = ""  # of a cluster file that the test writes for itself
    settle_s: float = 1200  # within which it must come to rest
    tidying: tuple[str, ...] = ()  # ends the work and the edits that the steps leave
    batches: tuple[str, ...] = ()  # the variables of tasks that run to their end
    is_kuberay: bool = False
    multi_host: frozenset[str] = frozenset()  # the groups whose replicas have several hosts

    def function(self, head: str, lines: Iterable[str], *settings: str) -> str:
        """A function that runs the steps and then `lines`. A parameter `with_faults` is obeyed."""
        arguments = [*self.settings, *settings]
        folder = ""
        if self.file_text:
            folder = "TemporaryDirectory() as folder, "
            arguments.insert(0, "config=written(folder)")
        steps = (
            f"if with_faults:\n{textwrap.indent(text, ' ' * 4)}"
            if is_fault and "with_faults" in head
            else text
            for text, is_fault in self.steps
        )
        return "\n".join(
            [
                f"def {head}:",
                f"    with {folder}FakeCluster(",
                *(textwrap.indent(f"{argument},", " " * 8) for argument in arguments),
                "    ) as cluster:",
                *(textwrap.indent(line, " " * 8) for line in (*steps, *lines)),
            ]
        )

    def module(self, *functions: str) -> str:
        """A pytest file of these functions, and all that they need. No test takes a fixture."""
        text = "\n\n\n".join(functions)
        if self.file_text:
            text = f"{_WRITER.format(self.file_text)}\n\n\n{text}"
        for word, definition in reversed(_DEFINITIONS.items()):
            if word in text:
                text = f"{definition}\n\n\n{text}"
        imports = "\n".join(line for word, line in _IMPORTS.items() if word in text)
        return f"{imports}\n\n\n{text}\n"


def load(source: str, **names: object) -> dict[str, Any]:
    """The names that a written module defines."""
    namespace = {"__name__": MODULE_NAME, **names}
    exec(compile(source, f"{MODULE_NAME}.py", "exec"), namespace)
    return namespace


def call(function: str, *arguments: object, **keywords: object) -> str:
    parts = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in keywords.items())]
    return f"{function}({', '.join(parts)})"


def pool_source(pool: Pool) -> str:
    changes = _changes(pool)
    return call("Pool", changes.pop("name"), **changes)


def fault_source(fault: Fault) -> str:
    return call(f"faults.{type(fault).__name__}", **_changes(fault))


def _changes(value: Any) -> dict[str, Any]:
    """The fields that are not at their default."""
    fields = {field.name: field.default for field in dataclasses.fields(value)}
    given: Mapping[str, Any] = {name: getattr(value, name) for name in fields}
    return {name: each for name, each in given.items() if each not in (fields[name], {})}
