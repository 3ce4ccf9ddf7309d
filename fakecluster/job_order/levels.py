"""Priority levels, kept up to date as jobs finish.

A target has level 1. A job of level L with n unfinished dependencies offers each of them
L / (10 n), and a job keeps its largest offer. Two things keep this quick on large graphs:

- A level is held as its distance, -log(level), so it is the shortest path from a target with
  steps of log(10 n). The logarithms are whole numbers, summed over prime factors: equal levels
  tie exactly, and a chain of any length neither underflows nor needs huge integers.
- A job with many dependencies is an anchor, and distances below it are measured from it. When one
  of its dependencies finishes, its offset changes and the rest need no update.
"""

from __future__ import annotations

import decimal
import functools
import math
from dataclasses import dataclass, field

from fakecluster.job_order.graph import JobGraph

ROOT = -1  # the anchor that stands above all targets
_ANCHOR_FAN_IN = 32
_LOG_DIGITS = 30


@dataclass
class Changes:
    """What a completion brought nearer to a target."""

    offers: set[tuple[int, int]] = field(default_factory=set)  # (job, anchor)
    anchors: set[int] = field(default_factory=set)


class Levels:
    """A job's distance is the least `offsets[anchor] + offers[job][anchor]`. Both only shrink."""

    def __init__(self, graph: JobGraph, anchor_fan_in: int = _ANCHOR_FAN_IN) -> None:
        self._graph = graph
        self._unfinished = [len(needs) for needs in graph.needs]
        self._finished = [False] * len(graph.jobs)
        self.offers: list[dict[int, int]] = [{} for _ in graph.jobs]
        self.offsets = {ROOT: 0}
        self._anchors_below: dict[int, list[int]] = {ROOT: []}
        for job in graph.dependents_first():
            offers = self.offers[job]
            if job in graph.targets:
                offers[ROOT] = 0
            for dependent in graph.dependents[job]:
                for anchor, distance in self._offered_by(dependent):
                    offers[anchor] = min(distance, offers.get(anchor, distance))
            if self._unfinished[job] >= anchor_fan_in:
                self.offsets[job] = self.distance(job) + self._step(job)
                self._anchors_below[job] = []
                for anchor in offers:
                    self._anchors_below[anchor].append(job)

    def distance(self, job: int) -> int:
        return min(self.offsets[anchor] + offer for anchor, offer in self.offers[job].items())

    def finish(self, finished_job: int) -> Changes:
        """Count one dependency fewer for each dependent, and pass the raised levels on."""
        self._finished[finished_job] = True
        raised = list(self._graph.dependents[finished_job])
        for job in raised:
            self._unfinished[job] -= 1
        changes = Changes()
        while raised:
            job = raised.pop()
            if self._unfinished[job]:
                pass_on = self._move_anchor if job in self.offsets else self._raise_offers
                raised += pass_on(job, changes)
        return changes

    def _move_anchor(self, anchor: int, changes: Changes) -> list[int]:
        offset = self.distance(anchor) + self._step(anchor)
        if offset == self.offsets[anchor]:
            return []
        self.offsets[anchor] = offset
        changes.anchors.add(anchor)
        return self._anchors_below[anchor]

    def _raise_offers(self, job: int, changes: Changes) -> list[int]:
        raised = []
        offered = self._offered_by(job)
        for need in self._graph.needs[job]:
            if not self._finished[need]:
                offers = self.offers[need]
                better = [pair for pair in offered if pair[1] < offers[pair[0]]]
                if better:
                    offers.update(better)
                    changes.offers.update((need, anchor) for anchor, _ in better)
                    raised.append(need)
        return raised

    def _offered_by(self, job: int) -> list[tuple[int, int]]:
        if job in self.offsets:
            return [(job, 0)]
        step = self._step(job)
        return [(anchor, distance + step) for anchor, distance in self.offers[job].items()]

    def _step(self, job: int) -> int:
        return _log(10) + _log(self._unfinished[job])


@functools.lru_cache(maxsize=2**16)
def _log(number: int) -> int:
    """A scaled logarithm for which `_log(a * b) == _log(a) + _log(b)` holds exactly."""
    for factor in range(2, math.isqrt(number) + 1):
        if number % factor == 0:
            return _log(factor) + _log(number // factor)
    context = decimal.Context(prec=_LOG_DIGITS + 5)
    return int(context.ln(number).scaleb(_LOG_DIGITS, context))
