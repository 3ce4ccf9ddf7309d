"""A scenario is the text of a test. What is run is what is printed, so a failure pastes as is."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fakecluster.spec.faults import Fault
from fakecluster.spec.pools import Pool

# Each is printed only if the test has the word.
_IMPORTS = {
    "time.": "import time",
    "Path(": "from pathlib import Path",
    "TemporaryDirectory(": "from tempfile import TemporaryDirectory",
    "pytest.": "import pytest",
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
    "work.": "@ray.remote\ndef work(seconds, size=0):\n    time.sleep(seconds)\n"
    "    return bytes(size)",
    "parent.": "@ray.remote\ndef parent(seconds):\n    ray.get(work.remote(seconds))",
    "Server.": "@ray.remote\nclass Server:\n    pass",
}
_WRITER = '''CLUSTER = """
{}"""


def written(folder):
    path = Path(folder, "cluster.yaml")
    path.write_text(CLUSTER)
    return path'''


@dataclass(frozen=True)
class FuzzCase:
    """A scenario as source code: FakeCluster's arguments, and then statements."""

    settings: tuple[str, ...]
    steps: tuple[str, ...]
    file_text: str = ""  # of a cluster file that the test writes for itself
    is_multi_host: bool = False

    def source(self, name: str = "test_scenario", exact: bool = False) -> str:
        """A pytest file. Its test takes no fixture, so it can also just be called."""
        settings = [*self.settings, *["exact=True"] * exact]
        folder = ""
        if self.file_text:
            folder = "TemporaryDirectory() as folder, "
            settings.insert(0, "config=written(folder)")
        test = "\n".join(
            [
                f"def {name}():",
                f"    with {folder}FakeCluster(",
                *(textwrap.indent(f"{setting},", " " * 8) for setting in settings),
                "    ) as cluster:",
                *(textwrap.indent(step, " " * 8) for step in self.steps),
            ]
        )
        if self.file_text:
            test = f"{_WRITER.format(self.file_text)}\n\n\n{test}"
        for word, definition in reversed(_DEFINITIONS.items()):
            if word in test:
                test = f"{definition}\n\n\n{test}"
        imports = "\n".join(line for word, line in _IMPORTS.items() if word in test)
        return f"{imports}\n\n\n{test}\n"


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
