"""Lists of ranks or steps, kept short."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

_MAX_RUNS_NAMED = 8


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Such as `rank 3` or `ranks 0-3, 8`, from sorted numbers."""
    runs: list[str] = []
    for _, pairs in itertools.groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        runs += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run)
    if len(runs) > _MAX_RUNS_NAMED:
        return f"{len(numbers):,} {noun}s from {numbers[0]} to {numbers[-1]}"
    return f"{noun}{'s' if len(numbers) > 1 else ''} {', '.join(runs)}"
