"""Failures that are Ray's own, as docs/ray-behaviour.md describes them.

Each is known only where it was raised or by its cause, and only on the releases that have it. So a
bug that comes back after its fix is news.
"""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from fakecluster.rayside.versions import release
from fakecluster.record.violations import RAY
from fakecluster.tools.fuzz.runner import FuzzFailure
from fakecluster.tools.fuzz.written_test import FuzzCase


class _Known(NamedTuple):
    title: str  # as the docs have it
    symptom: str  # a pattern for "autoscaler rule where"
    said: str = ""  # a pattern that the failure's message must contain
    done: str = ""  # one that the scenario must contain
    since: tuple[float, float] = (0, 0)
    fixed_in: tuple[float, float] = (math.inf, 0)


_KNOWN = ()


def known_as(autoscaler: str, case: FuzzCase, failure: FuzzFailure) -> str:
    """The title of the behaviour, or "" for a new one."""
    symptom = f"{autoscaler} {failure.rule} {failure.where}".rstrip()
    done = "\n".join([*case.settings, case.file_text, *(step.text for step in case.steps)])
    done += "".join(f"\nseveral hosts: {group}" for group in sorted(case.multi_host))
    for known in _KNOWN if failure.at_fault == RAY else ():
        if (
            known.since <= release() < known.fixed_in
            and re.fullmatch(known.symptom, symptom)
            and re.search(known.said, failure.message)
            and re.search(known.done, done)
        ):
            return known.title
    return ""
