"""Small random workflows in three shapes that are common in science."""

from __future__ import annotations

import random
from collections.abc import Sequence

from fakecluster.spec.workload import Job, Workload

MIN_TASKS = 10


class _GraphBuilder:
    def __init__(self, draws: random.Random) -> None:
        self._draws = draws
        self.jobs: list[Job] = []

    def add(self, kind: str, work_s: float, needs: Sequence[str] = (), mb: float = 0) -> str:
        """A task with about this much work, which gets about `mb` from each task it needs."""
        name = f"{kind}-{len(self.jobs):05}"
        input_bytes = {need: round(self._about(mb * 1e6)) for need in needs}
        duration_s = round(self._about(work_s), 3)
        self.jobs.append(
            Job(name, duration_s=duration_s, needs=tuple(needs), task=kind, input_bytes=input_bytes)
        )
        return name

    def _about(self, value: float) -> float:
        return value * self._draws.uniform(0.5, 1.5)


def _mosaic(build: _GraphBuilder, tasks: int) -> None:
    """Neighbouring tiles are compared, and one model then corrects them all."""
    tiles = [build.add("project", 900) for _ in range((tasks - 1) // 3)]
    overlaps = [build.add("overlap", 300, tiles[i : i + 2], 800) for i in range(len(tiles) - 1)]
    model = build.add("model", 1200, overlaps, 10)
    corrected = [build.add("correct", 450, [tile, model], 800) for tile in tiles]
    build.add("assemble", 1500, corrected, 1500)


def _pipelines(build: _GraphBuilder, tasks: int) -> None:
    """One input is split into independent chains, whose results are merged."""
    split = build.add("split", 600)
    ends = []
    for _ in range((tasks - 3) // 3):
        filtered = build.add("filter", 300, [split], 2000)
        converted = build.add("convert", 300, [filtered], 2000)
        ends.append(build.add("align", 1500, [converted], 1000))
    build.add("index", 900, [build.add("merge", 600, ends, 500)], 4000)


def _hourglass(build: _GraphBuilder, tasks: int) -> None:
    """A wide layer feeds one task, which feeds another wide layer."""
    width = (tasks - 2) // 2
    merged = build.add("merge", 1800, [build.add("parse", 750) for _ in range(width)], 1000)
    selected = build.add("select", 300)
    for _ in range(width):
        build.add("analyse", 750, [merged, selected], 3000)


_SHAPES = {"mosaic": _mosaic, "pipelines": _pipelines, "hourglass": _hourglass}


def generate(draws: random.Random, max_tasks: int) -> Workload:
    """A workflow of any of the shapes, with about half of `max_tasks` up to all of them."""
    shape = draws.choice(list(_SHAPES))
    build = _GraphBuilder(draws)
    _SHAPES[shape](build, draws.randint(max(MIN_TASKS, max_tasks // 2), max_tasks))
    return Workload(shape, tuple(build.jobs))
