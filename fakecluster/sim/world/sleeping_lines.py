"""Lines that found no room, kept so that a change wakes only those that might now fit.

Where each task states its own memory there are as many lines as tasks, and to try them all after
every change would take quadratic time.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator

from fakecluster.sim.world.lines import Line
from fakecluster.sim.world.nodes import by_rank
from fakecluster.sim.world.vacancies import Vacancies, Vacancy

# What lines need apart from memory: a vacancy for each of their selectors.
_Family = tuple[Vacancy, ...]


class SleepingLines:
    """A line's rank must not change while it is here."""

    def __init__(self, vacancies: Vacancies) -> None:
        self._vacancies = vacancies
        self._families: dict[_Family, list[Line]] = {}  # each by rank
        self._family_of: dict[Line, _Family] = {}
        self._memory_of: dict[Line, int] = {}

    def __bool__(self) -> bool:
        return bool(self._families)

    def add(self, line: Line) -> None:
        request = line.request
        rest = tuple(item for item in request.hold if item[0] != "memory")
        family = tuple(Vacancy(rest, rest, each, request.hard_labels) for each in request.selectors)
        self._family_of[line], self._memory_of[line] = family, dict(request.hold).get("memory", 0)
        bisect.insort(self._families.setdefault(family, []), line, key=by_rank)

    def discard(self, line: Line) -> None:
        if (family := self._family_of.pop(line, None)) is not None:
            del self._memory_of[line]
            lines = self._families[family]
            del lines[lines.index(line, bisect.bisect_left(lines, line.rank, key=by_rank))]
            if not lines:
                del self._families[family]

    def clear(self) -> None:
        self._families, self._family_of, self._memory_of = {}, {}, {}

    def with_room(self) -> list[Iterator[Line]]:
        """For each family, by rank, the lines that some node has room for when their turn comes."""
        return [self._fitting(family) for family in self._families]

    def _fitting(self, family: _Family) -> Iterator[Line]:
        most = self._most_free_memory(family)
        memory_of = self._memory_of
        for line in self._families.get(family, [])[:] if most >= 0 else ():
            if line in memory_of and memory_of[line] <= most:
                yield line
                if (most := self._most_free_memory(family)) < 0:
                    return

    def _most_free_memory(self, family: _Family) -> int:
        """On any one node that has room for the rest. -1 if none has."""
        nodes = (node for vacancy in family for node in self._vacancies.nodes_with(vacancy))
        return max((node.capacity.free.get("memory", 0) for node in nodes), default=-1)
