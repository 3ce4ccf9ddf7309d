"""A scenario as the numbers that were drawn for it, so that it can be drawn again, simpler.

Wherever there is a choice, the plainest comes first. A seed gives the same numbers on any machine.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")
Numbers = tuple[int, ...]


class Pick:
    """Chooses as `given` says, and then at random; without `dice`, the plainest."""

    def __init__(self, given: Numbers = (), dice: random.Random | None = None) -> None:
        self._given, self._dice = iter(given), dice
        self.numbers: Numbers = ()

    def __call__(self, choices: Sequence[T]) -> T:
        number = next(self._given, None)
        if number is None:
            number = self._dice.randrange(len(choices)) if self._dice else 0
        self.numbers += (number % len(choices),)
        return choices[self.numbers[-1]]


class Recipe(NamedTuple):
    cluster: Numbers
    steps: tuple[Numbers, ...]


def shrunk(recipe: Recipe, still_fails: Callable[[Recipe], bool]) -> Recipe:
    """The simplest recipe that fails, of those that one change at a time leads to."""
    has_changed = True
    while has_changed:
        has_changed, position = False, 0
        while position < len(candidates := list(_simpler(recipe))):
            if still_fails(candidates[position]):
                recipe, has_changed = candidates[position], True
            else:
                position += 1
    return recipe


def _simpler(recipe: Recipe) -> Iterator[Recipe]:
    cluster, steps = recipe
    for at in reversed(range(len(steps))):
        yield Recipe(cluster, steps[:at] + steps[at + 1 :])
    yield from (Recipe(numbers, steps) for numbers in _lowered(cluster))
    for at, step in enumerate(steps):
        for numbers in _lowered(step):
            yield Recipe(cluster, (*steps[:at], numbers, *steps[at + 1 :]))


def _lowered(numbers: Numbers) -> Iterator[Numbers]:
    return ((*numbers[:at], 0, *numbers[at + 1 :]) for at, n in enumerate(numbers) if n)
