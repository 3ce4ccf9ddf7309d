"""Checks one cluster: its settings, and then its scaling under each autoscaler."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from fakecluster.errors import InputError, Problem
from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.values import printable, quoted
from fakecluster.record.explanation import some_of
from fakecluster.spec.machines import KARPENTER
from fakecluster.spec.pools import ClusterSpec, Pool
from fakecluster.tools.check.findings import FINDING, NOTE, Remark
from fakecluster.tools.check.limits import check_settings, spare_workers, why_fixed
from fakecluster.tools.check.scaling import PoolResult, try_scaling
from fakecluster.tools.check.service import check_entry_point, check_service

SCALES = "scales up and down"
_VERDICTS = {
    "below-minimum": "misses its minimum",
    "no-scale-up": "does not scale up",
    "no-scale-down": "does not scale down",
}


@dataclass
class Checked:
    """What `check` found in one cluster, or the `problems` of a file that it could not read."""

    file: str
    cluster: str | None = None  # its name, if the file has several
    autoscaler: str | None = None  # the file's own
    verdicts: dict[str, dict[str, str]] = field(default_factory=dict)  # by pool and autoscaler
    remarks: list[Remark] = field(default_factory=list)
    problems: Sequence[Problem] = ()

    def of_level(self, level: str) -> list[Remark]:
        return [remark for remark in self.remarks if remark.level == level]


def check_cluster(
    file: ClusterFile, versions: Sequence[str], ignored: Collection[str], seed: int
) -> Checked:
    """Check settings and scaling. A fault under an autoscaler that is not in use is a note."""
    spec = file.spec
    checked = Checked(file.name, autoscaler=spec.autoscaler)
    checked.verdicts = {pool.name: {} for pool in spec.pools}
    remarks = list(check_settings(file)) if spec.autoscaler else []
    remarks += (*check_service(file, seed), *check_entry_point(file, seed))
    remarks += (Remark(FINDING, *each) for each in file.fatal)
    if spec.autoscaler is None:
        checked.verdicts = {pool.name: {"off": why_fixed(file, pool) or ""} for pool in spec.pools}
    elif spare_workers(spec) >= 0:
        for version in versions:
            level = FINDING if version == spec.autoscaler else NOTE
            remarks += _try(file, version, level, seed, checked.verdicts)
    # The reader has warned of some of these already.
    told = {(each.problem.line, each.problem.column) for each in remarks if each.level == FINDING}
    warnings = [
        each for each in file.warnings if not each.line or (each.line, each.column) not in told
    ]
    notes = [*(Problem(file.name, note) for note in file.notes), *warnings]
    if spec.node_autoscaler == KARPENTER and file.evictable:
        cause = (
            f"by default Karpenter evicts busy pods of {printable(some_of(file.evictable), 300)} "
            "to save a machine, which is not simulated."
        )
        remedy = 'Annotate them with karpenter.sh/do-not-disrupt: "true", or consolidate WhenEmpty.'
        notes.append(Problem(file.name, cause, remedy))
    checked.remarks = [
        *(remark for remark in remarks if remark.code not in ignored),
        *(Remark(NOTE, "", note) for note in notes),
    ]
    return checked


def _try(
    file: ClusterFile, version: str, level: str, seed: int, verdicts: dict[str, dict[str, str]]
) -> Iterator[Remark]:
    file = file.with_autoscaler(version)
    spec = file.spec
    fixed = {pool.name: why_fixed(file, pool) for pool in spec.pools}
    try:
        result = try_scaling(spec, {name for name, why in fixed.items() if not why}, seed)
    except InputError as error:
        for each in error.problems:
            problem = Problem(file.name, f"on {version}, {each.source}: {each.cause}", each.remedy)
            yield Remark(level, "autoscaler-error", problem)
        return
    for text in result.errors:
        cause = f"on {version}, Ray's autoscaler met an exception: {printable(text, 500)}"
        yield Remark(level, "autoscaler-error", Problem(file.name, cause))
    for pool in spec.pools:
        verdicts[pool.name][version] = fixed[pool.name] or SCALES
        if trouble := _trouble(spec, pool, result.pools[pool.name], not fixed[pool.name]):
            code, cause, remedy = trouble
            verdicts[pool.name][version] = _VERDICTS[code]
            cause = f"on {version}, {quoted(pool.name)} {cause}"
            problem = file.problem(pool.name, cause, remedy if level == FINDING else "")
            yield Remark(level, code, problem, pool.name)


def _trouble(
    spec: ClusterSpec, pool: Pool, result: PoolResult, should_grow: bool
) -> tuple[str, str, str] | None:
    """The code, cause and remedy of what the pool did wrong in the trial, if anything."""
    # v2 counts the head towards the minimum of its own node type, and v1 does not.
    if result.at_start + (pool.name == spec.head.name) < result.minimum:
        remedy = "Watch it start with `fakecluster up`."
        return "below-minimum", "does not reach its minimum.", remedy
    if should_grow and not result.grew:
        why = f": {result.why_not}" if result.why_not else ""
        remedy = "Look closer with `fakecluster explain --task`."
        return "no-scale-up", f"does not grow for a task the size of its node{why}.", remedy
    if result.at_end > result.minimum:
        why = f": {result.held_by}" if result.held_by else ""
        remedy = "Watch it with `fakecluster up`."
        return "no-scale-down", f"does not return to its minimum{why}.", remedy
    return None
