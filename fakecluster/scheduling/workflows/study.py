"""The settings of a study, and the arrivals that a seed draws from them."""

from __future__ import annotations

import math
import os
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fakecluster.errors import InputError, Problem
from fakecluster.formats.wfformat import read_wfformat
from fakecluster.scheduling.workflows import generator, recipes
from fakecluster.scheduling.workflows.arrival_plan import (
    ALPHAS,
    BETAS,
    RHOS,
    TASK_ORDERS,
    Alphas,
    ArrivalPlan,
    Estimate,
    Method,
)
from fakecluster.scheduling.workflows.centres import HOUR_S, System
from fakecluster.scheduling.workflows.defaults import default_system
from fakecluster.scheduling.workflows.graph import Graph
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.spec.units import is_amount
from fakecluster.spec.workload import MAX_JOBS, MAX_TIME_S, Workload

MAX_TASKS_PER_WORKFLOW = 10_000  # of those that we make
_DEFAULT_MAX_TASKS = 30
_MAX_RHO = 1e6


@dataclass(frozen=True)
class Arrival:
    """A workflow that arrives at a known time. Without `rho`, the study gives it one."""

    workflow: Workload
    at_s: float = 0
    rho: float | None = None


@dataclass(frozen=True)
class Draw:
    """What one seed drew. Nothing changes it, so every policy can meet the same one."""

    system: System
    slot_s: float
    method: Method
    plans: tuple[ArrivalPlan, ...]  # in the order of arrival


@dataclass(frozen=True, kw_only=True)
class Study:
    """A system and the workflows that come to it. What is left as None is drawn from the seed."""

    system: System = field(default_factory=default_system)
    workflows: Sequence[Workload | str | os.PathLike[str]] = ()
    recipes: Sequence[str] = ()
    max_tasks: int | None = None
    arrivals: Sequence[Arrival] | None = None
    arrivals_per_hour: float = 3
    duration_s: float = 24 * HOUR_S
    slot_s: float = 600
    rho: float | None = None
    alphas: Alphas | None = None
    beta: float | None = None
    task_order: str | None = None
    _given: list[Estimate] = field(default_factory=list, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("workflows", "recipes", "arrivals", "alphas"):
            if isinstance(value := getattr(self, name), str | os.PathLike | Workload | Arrival):
                object.__setattr__(self, name, (value,))
            elif value is not None:  # a glob or a generator can be read only once
                object.__setattr__(self, name, tuple(value))
        problems = list(self._problems())
        for given in self.workflows:
            try:
                workflow = given if isinstance(given, Workload) else read_wfformat(given)
                self._given.append(self._estimate(workflow))
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(*problems)
        sizes = [len(estimate.graph.names) for estimate in self._given]
        largest = max(sizes + ([self._max_tasks] if self.recipes or not sizes else []))
        tasks = largest * self.arrivals_per_hour * self.duration_s / HOUR_S
        if self.arrivals is None and tasks > MAX_JOBS:
            cause = f"an episode would have up to {tasks:,.0f} tasks; the limit is {MAX_JOBS:,}."
            remedy = "Lower the rate, the duration or the size of the workflows."
            raise InputError(Problem("arrivals_per_hour", cause, remedy))

    def draw(self, seed: int) -> Draw:
        """The same scenario for the same seed. Fixing one setting changes no other draw."""
        draws, rhos = stream(seed, "workflows/method"), stream(seed, "workflows/rho")
        alphas, beta, order = draws.choice(ALPHAS), draws.choice(BETAS), draws.choice(TASK_ORDERS)
        method = Method(self.alphas or alphas, self.beta or beta, self.task_order or order)
        plans = []
        for estimate, at_s, own_rho in self._arrivals(seed):
            rho = next(rho for rho in (own_rho, self.rho, rhos.choice(RHOS)) if rho is not None)
            plans.append(ArrivalPlan(estimate, at_s, rho, method))
        return Draw(self.system, self.slot_s, method, tuple(plans))

    def _arrivals(self, seed: int) -> Iterator[tuple[Estimate, float, float | None]]:
        if self.arrivals is not None:
            for arrival in sorted(self.arrivals, key=lambda arrival: arrival.at_s):
                yield self._estimate(arrival.workflow), arrival.at_s, arrival.rho
        elif per_s := self.arrivals_per_hour / HOUR_S:
            gaps, shapes = stream(seed, "workflows/arrivals"), stream(seed, "workflows/shapes")
            at_s = 0.0
            while (at_s := at_s + gaps.expovariate(per_s)) < self.duration_s:
                yield self._draw_workflow(shapes), at_s, None

    def _draw_workflow(self, draws: random.Random) -> Estimate:
        if not self._given and not self.recipes:
            return self._estimate(generator.generate(draws, self._max_tasks))
        source = draws.choice([*self._given, *self.recipes])
        if isinstance(source, Estimate):
            return source
        variant = draws.randrange(recipes.VARIANTS)
        return self._estimate(recipes.from_recipe(str(source), self._max_tasks, variant))

    def _estimate(self, workflow: Workload) -> Estimate:
        return Estimate(Graph(workflow), self.system)

    @property
    def _max_tasks(self) -> int:
        return int(self.max_tasks or (recipes.MIN_TASKS if self.recipes else _DEFAULT_MAX_TASKS))

    def _problems(self) -> Iterator[Problem]:
        ranges: list[tuple[str, object, float, float]] = [
            ("arrivals_per_hour", self.arrivals_per_hour, 0, MAX_JOBS),
            ("duration_s", self.duration_s, 0, MAX_TIME_S),
            ("slot_s", self.slot_s, 0, MAX_TIME_S),
        ]
        fewest_tasks = recipes.MIN_TASKS if self.recipes else generator.MIN_TASKS
        optional: list[tuple[str, object, float, float]] = [
            ("max_tasks", self.max_tasks, fewest_tasks, MAX_TASKS_PER_WORKFLOW),
            ("rho", self.rho, 0, _MAX_RHO),
            ("beta", self.beta, 1, 1000),
        ]
        for number, arrival in enumerate(self.arrivals or ()):
            ranges.append((f"arrivals[{number}].at_s", arrival.at_s, 0, MAX_TIME_S))
            optional.append((f"arrivals[{number}].rho", arrival.rho, 0, _MAX_RHO))
        for name, value, low, high in ranges + [row for row in optional if row[1] is not None]:
            if not (isinstance(value, int | float) and low <= value <= high):
                yield Problem(name, f"{value!r} is out of range.", f"Give {low:,} to {high:,.0f}.")
        if self.alphas is not None and not _are_weights(self.alphas):
            remedy = "Give three numbers of 0 or more that add up to 1."
            yield Problem("alphas", f"{self.alphas!r} will not do.", remedy)
        choices = [("recipes", recipe, tuple(recipes.RECIPES)) for recipe in self.recipes]
        if self.task_order is not None:
            choices.append(("task_order", self.task_order, TASK_ORDERS))
        for name, choice, known in choices:
            if choice not in known:
                yield Problem(name, f"there is no {choice!r}.", f"Choose from {', '.join(known)}.")
        if self.arrivals is not None and (self.workflows or self.recipes):
            cause = "these bring their own workflows."
            yield Problem("arrivals", cause, "Leave out workflows and recipes.")
        if self.max_tasks is not None and self.workflows and not self.recipes:
            yield Problem("max_tasks", "a workflow that is given keeps its size.", "Leave it out.")


def _are_weights(alphas: Sequence[float]) -> bool:
    return len(alphas) == 3 and all(map(is_amount, alphas)) and math.isclose(sum(alphas), 1)
