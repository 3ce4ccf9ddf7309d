"""Seeded randomness, with one independent stream for each purpose."""

from __future__ import annotations

import random


def stream(seed: int, purpose: str) -> random.Random:
    """A generator that draws the same values in every process, whatever other streams draw."""
    return random.Random(f"{seed}/{purpose}")
