"""What one version of a cluster does on the simulator, with any Ray."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fakecluster.formats.clusters import ClusterFile, read_with_settings
from fakecluster.formats.source import Source
from fakecluster.spec.settings import RunSettings
from fakecluster.tools.check.checking import check_cluster
from fakecluster.tools.check.findings import FINDING, Remark
from fakecluster.tools.replay.child import Child
from fakecluster.tools.replay.rays import INSTALLED, RayChoice
from fakecluster.tools.review.changes import NEW_FINDING, Change
from fakecluster.tools.review.moved_work import Landing, landings
from fakecluster.tools.work import Work


@dataclass(frozen=True)
class Tried:
    """What `check` found, and where each piece of work landed."""

    findings: Mapping[object, Remark]
    landings: Sequence[Landing]


def try_on(ray: RayChoice, file: ClusterFile, works: Sequence[Work]) -> Tried:
    if ray.name == INSTALLED:
        return _try(file, works)
    with contextlib.closing(Child(ray.python, ray.environment)) as child:
        return child.call(_read_and_try, file.source, file.settings, works)


def changed_findings(
    before: Mapping[object, Remark], after: Mapping[object, Remark]
) -> Iterator[Change]:
    for each in (after[key] for key in after if key not in before):
        text = " ".join(f"new finding [{each.code}] {each.problem}".split())
        yield Change(NEW_FINDING, each.pool, text, place=each.problem)
    for each in (before[key] for key in before if key not in after):
        yield Change("finding-gone", each.pool, f"no longer: [{each.code}] {each.problem.cause}")


def _read_and_try(source: Source, settings: RunSettings, works: Sequence[Work]) -> Tried:
    """Releases differ in what they make of a file, so each reads it for itself."""
    return _try(read_with_settings(source, settings), works)


def _try(file: ClusterFile, works: Sequence[Work]) -> Tried:
    seed = file.settings.get("seed", 0)
    checked = check_cluster(file, [file.spec.autoscaler] if file.spec.autoscaler else [], (), seed)
    findings = {_identity(each): each for each in checked.of_level(FINDING)}
    return Tried(findings, landings(file, works, seed))


def _identity(finding: Remark) -> object:
    """A finding stays the same one when only its numbers or its line change."""
    words = re.sub(r"\b\d[\d,.]*|defaults to|\bis\b", "", finding.problem.cause)
    return finding.code, finding.pool, words
