"""The Ray that a file pins, beside the one that is installed."""

from __future__ import annotations

import importlib.metadata
import re
from collections.abc import Mapping

from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.values import Value
from fakecluster.rayside import versions

Release = tuple[int, int]


def pinned_ray(image: str, ray_version: str) -> Release | None:
    """The Ray in the head's image decides; only the tag of a Ray image tells which it is."""
    match = re.search(r"(?:^|/)ray(?:-ml|-llm)?:([12])\.(\d{1,3})\.", image[-200:]) or re.match(
        r"([12])\.(\d{1,3})\b", ray_version
    )
    return (int(match[1]), int(match[2])) if match else None


def note_other_ray(reading: Reading, pinned: Release | None) -> None:
    installed = importlib.metadata.version("ray")
    if pinned and not installed.startswith("{}.{}.".format(*pinned)):
        note = "the file has Ray {}.{}, but the autoscaler that runs here is that of Ray {}."
        reading.notes.append(note.format(*pinned, installed))


def warn_of_newer_fields(
    reading: Reading, pinned: Release | None, first_read_by: Mapping[Value, Release]
) -> None:
    for value, first in first_read_by.items():
        if pinned and pinned < first and value.data not in (None, {}):
            cause = "the autoscaler of the file's Ray {}.{} does not read {}.".format(
                *pinned, value.key
            )
            remedy = "It does from Ray {}.{} on. Upgrade Ray, or remove it.".format(*first)
            reading.warn(value.key_problem(cause, remedy))


def warn_unless_v2_reads(
    reading: Reading, value: Value, first: Release, is_v2: bool, pinned: Release | None
) -> None:
    """Warn of a setting that only v2 reads, from some release on, if it has no effect."""
    warn_of_newer_fields(reading, pinned, {value: first})
    if not is_v2:
        reading.warn(value.key_problem(f"only autoscaler v2 reads {value.key}."))
    elif versions.release() < first:
        cause = f"the installed Ray {versions.installed()} does not read {value.key}."
        reading.warn(value.key_problem(cause, "It does from Ray {}.{} on.".format(*first)))
