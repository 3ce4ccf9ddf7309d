"""Reading both versions of a cluster, of which one may be a template, or broken."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fakecluster.errors import InputError, Problem
from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.source import Source
from fakecluster.report.github import in_one_line
from fakecluster.spec.settings import RunSettings
from fakecluster.tools.check.search import why_not_whole
from fakecluster.tools.review.versions import Pair, Version

Reader = Callable[[Sequence[tuple[Source, RunSettings]]], list[ClusterFile]]


@dataclass(frozen=True)
class Readings:
    """`old` and `new` are None for a version that is missing, or that the rest explains."""

    pair: Pair
    old: ClusterFile | None
    new: ClusterFile | None
    problems: Sequence[Problem]
    note: str | None


def read_pair(pair: Pair, settings: RunSettings, read: Reader, is_found: bool) -> Readings:
    """Read what can be read, and collect the problems of the rest.

    In files that were found and not named, a template or a patch is no problem. Nor is a broken
    old version, which its author can no longer correct.
    """

    def wanted(version: Version) -> tuple[Source, RunSettings]:
        choice = RunSettings(cluster=version.choice) if version.choice else RunSettings()
        return version.source, settings | choice

    sides = {"old": pair.old, "new": pair.new}
    given = {side: wanted(version) for side, version in sides.items() if version}
    files: dict[str, ClusterFile] = {}
    problems: dict[str, Sequence[Problem]] = {}
    try:
        files = dict(zip(given, read(list(given.values())), strict=True))
    except InputError:
        for side, one in given.items():
            try:
                [files[side]] = read([one])
            except InputError as error:
                problems[side] = error.problems
    note = None  # that of the new version, if both have one
    for side, (source, _) in given.items() if is_found else ():
        own = problems.get(side, ())
        if why := why_not_whole(source, own) or (own[0] if own and side == "old" else None):
            note = f"Not simulated: {in_one_line(why)}"
            files.pop(side, None)
            problems.pop(side, None)
    bad = [problem for own in problems.values() for problem in own]
    return Readings(pair, files.get("old"), files.get("new"), bad, note)
