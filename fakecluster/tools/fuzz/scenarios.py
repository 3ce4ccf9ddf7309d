"""Draws whole scenarios. Each has its own few kinds of step, so that those meet each other."""

from __future__ import annotations

import random
from dataclasses import dataclass

from fakecluster.tools.fuzz.choices import Pick, Recipe
from fakecluster.tools.fuzz.clusters import DrawnCluster, Subject, draw_cluster
from fakecluster.tools.fuzz.steps import Step, StepWriter
from fakecluster.tools.fuzz.written_test import FuzzCase, Statement

_STEPS = range(4, 15)


@dataclass(frozen=True)
class Scenarios:
    """The scenarios of one autoscaler and one seed, by their numbers."""

    autoscaler: str
    seed: int
    subject: Subject

    def recipe(self, number: int) -> Recipe:
        dice = random.Random(f"{self.autoscaler} {self.seed} {number}")
        cluster = draw_cluster(pick := Pick(dice=dice), self.autoscaler, self.subject)
        writer = StepWriter(Pick(), self.autoscaler, cluster)
        kinds = [*writer.work(), *writer.troubles()]
        possible = [at for at, kind in enumerate(kinds) if kind().statement]
        first_trouble = len(writer.work())
        work = dice.sample(possible[:first_trouble], dice.randint(2, 5))
        troubles = dice.sample(possible[first_trouble:], dice.randint(1, 6))
        steps = []
        for position in range(dice.choice(_STEPS)):
            kind = dice.choice(dice.choice([work, troubles]) if position else work)
            _draw_step(step := Pick((kind,), dice), self.autoscaler, cluster)
            steps.append(step.numbers)
        return Recipe(pick.numbers, tuple(steps))

    def case(self, recipe: Recipe) -> FuzzCase:
        cluster = draw_cluster(Pick(recipe.cluster), self.autoscaler, self.subject)
        timed: list[tuple[float, Statement]] = []
        batches, tidying = list[str](), []
        for number, numbers in enumerate(recipe.steps, start=1):
            step, wait_s, later = _draw_step(Pick(numbers), self.autoscaler, cluster)
            text, undo = (each.replace("$", f"step{number}") for each in step[:2])
            timed.append((number, Statement(text, step.is_fault)))
            timed.append((number + 0.1, Statement(f"cluster.advance({wait_s})" * bool(wait_s))))
            if step.is_undone:
                timed.append((number + later + 0.5, Statement(undo, step.is_fault)))
            elif undo:
                tidying.append(undo)
            if step.ends_batches:
                batches.clear()
            batches += [f"step{number}"] * step.is_batch
        in_order = (statement for _, statement in sorted(timed, key=lambda entry: entry[0]))
        return FuzzCase(
            cluster.settings,
            tuple(statement for statement in in_order if statement.text),
            cluster.file_text,
            cluster.settle_s,
            tuple(tidying),
            tuple(batches),
            cluster.is_kuberay,
            frozenset(name for name, hosts in cluster.hosts.items() if hosts > 1),
        )


def _draw_step(pick: Pick, autoscaler: str, cluster: DrawnCluster) -> tuple[Step, int, int]:
    """A step, the wait after it, and how many steps later it is undone if it is."""
    writer = StepWriter(pick, autoscaler, cluster)
    kind = pick([*writer.work(), *writer.troubles()])
    wait_s, later = pick([0, 7, 20, 45, 130]), pick(range(4))
    return kind(), wait_s, later
