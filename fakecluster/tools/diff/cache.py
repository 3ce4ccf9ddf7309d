"""Keeps what real Ray did, so that a later comparison only has to run the simulator."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from importlib.metadata import version
from pathlib import Path

from fakecluster.errors import InputError, Problem
from fakecluster.report.files import check_writable, write_atomically
from fakecluster.tools.diff import scenarios
from fakecluster.tools.diff.observations import NodeView, Observation
from fakecluster.tools.diff.runner import Transcript

_LARGEST_BYTES = 2**20


class Cache:
    """A file for each Ray release, seed and take. A damaged or outdated one counts as absent."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @classmethod
    def create(cls, folder: Path) -> Cache:
        """Make the folder, and refuse it now if it could not be written to later."""
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                Problem(str(folder), f"{error.strerror}.", "Name another folder for the cache.")
            ) from None
        cache = cls(folder)
        check_writable(cache.path(0, 1))
        return cache

    def save(self, seed: int, take: int, transcript: Transcript) -> None:
        seen = [dataclasses.asdict(each) for each in transcript.seen]
        content = {"fingerprint": _fingerprint(seed, transcript), "seen": seen}
        write_atomically(self.path(seed, take), json.dumps(content))

    def load(self, seed: int, take: int) -> Transcript | None:
        try:
            with self.path(seed, take).open("rb") as file:
                content = json.loads(file.read(_LARGEST_BYTES))
            transcript = Transcript()
            for fields in content["seen"]:
                nodes = [NodeView(**node) for node in fields["nodes"]]
                transcript.seen.append(Observation(**{**fields, "nodes": nodes}))
                # The steps follow from the seed and from what was seen.
                if step := scenarios.draw_step(seed, transcript.steps, transcript.seen[-1]):
                    transcript.steps.append(step)
            return transcript if content["fingerprint"] == _fingerprint(seed, transcript) else None
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None

    def path(self, seed: int, take: int) -> Path:
        return self._folder / f"ray-{version('ray')}-seed-{seed}-take-{take}.json"


def _fingerprint(seed: int, transcript: Transcript) -> str:
    story = [scenarios.describe(seed), *map(str, transcript.steps), repr(transcript.seen)]
    return hashlib.sha256("\n".join(story).encode()).hexdigest()
