"""Runs one scenario against every oracle, and says all that it broke."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fakecluster.backends.active import on_simulated_start, using_backend
from fakecluster.errors import AutoscalerError, InvariantViolation
from fakecluster.record.events import Event, last_events
from fakecluster.record.violations import RAY, SIMULATOR
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.world.world import World
from fakecluster.tools.fuzz.written_test import FuzzCase, Statement, load

SKIPPING, HEALING, SETTLED = "skipping_is_exact", "healing_leaves_no_trace", "stays_settled"
ERROR = "autoscaler_error"
_STRICT = 'invariants="strict"'


@dataclass(frozen=True)
class FuzzFailure:
    """One thing that went wrong. `where` is the function that raised, or a cause of explain()."""

    rule: str
    at_fault: str
    where: str
    message: str
    summary: str = ""  # of an exception

    @property
    def key(self) -> tuple[str, ...]:
        """Failures with the same key count as one finding."""
        words = re.sub(r"\S*[\d'\"]\S*", "", self.summary)
        return self.rule, self.at_fault, self.where, words


@dataclass(frozen=True)
class _Run:
    events: Sequence[Event]
    failures: list[FuzzFailure]
    ending: object


def run_scenario(case: FuzzCase, with_exact: bool = True) -> list[FuzzFailure]:
    """`with_exact` also runs it without short cuts, which must change nothing."""
    run = _play(case)
    if any(failure.at_fault == SIMULATOR for failure in run.failures):
        return run.failures
    if with_exact and (exact := _play(case, exact=True)).events != run.events:
        pairs = zip([*run.events, "nothing"], [*exact.events, "nothing"], strict=False)
        without, with_all = next(pair for pair in pairs if pair[0] != pair[1])
        message = f"With quiet ticks skipped: {without}\nWith exact=True:          {with_all}"
        return [FuzzFailure(SKIPPING, SIMULATOR, "", message)]
    if run.ending is not None and any(step.is_fault for step in case.steps):
        calm = _play(case, with_faults=False)
        if calm.ending not in (None, run.ending):
            what = "The finished tasks of each batch, and the workers that are left"
            message = f"{what}:\nwith the faults {run.ending}\nwithout them    {calm.ending}"
            context = last_events(run.events)
            return [*run.failures, FuzzFailure(HEALING, RAY, "", f"{message}\n\n{context}")]
    return run.failures


def as_test(case: FuzzCase, failure: FuzzFailure, others: Sequence[FuzzFailure] = ()) -> str:
    """A pytest file that fails as the scenario did. It lets the errors among `others` pass."""
    allowed = {each.where for each in others if each.rule == ERROR} - {failure.where}
    expected = (Statement(f"cluster.expect_autoscaler_error('in {x}')") for x in sorted(allowed))
    case = dataclasses.replace(case, steps=(*expected, *case.steps))
    head, checks = f"test_{failure.rule}()", [*_checks(case)]
    if failure.rule == HEALING:
        play = case.function("play(with_faults)", checks, "invariants=False")
        return case.module(play, f"def {head}:\n    assert play(True) == play(False)")
    if failure.rule == SKIPPING:
        wait = f"cluster.advance({case.settle_s:g})"
        lines = [wait, *case.tidying, wait, "return cluster.events()"]
        play = case.function("play(exact)", lines, "exact=exact", "invariants=False")
        return case.module(play, f"def {head}:\n    assert play(False) == play(True)")
    # Only as much of the checks as it takes.
    for length in (1, 5):
        source = case.module(case.function(head, checks[:length], _STRICT))
        if any(each.key == failure.key for each in _run(source, head[:-2]).failures):
            return source
    return case.module(case.function(head, checks[:-1], _STRICT))


def _checks(case: FuzzCase) -> Iterator[str]:
    comes_to_rest = f"cluster.check_liveness(within_s={case.settle_s:g})"
    yield comes_to_rest
    yield f"cluster.advance({case.settle_s / 4:g})"
    yield "settled = changes(cluster)"
    yield f"cluster.advance({case.settle_s / 4:g})"
    yield f'assert changes(cluster) == settled, "{SETTLED}"'
    yield from case.tidying
    yield comes_to_rest
    yield f"cluster.advance({case.settle_s / 4:g})"
    yield f"return ending({', '.join(['cluster', *case.batches])})"


def _play(case: FuzzCase, exact: bool = False, with_faults: bool = True) -> _Run:
    head = f"play(with_faults={with_faults})"
    return _run(case.module(case.function(head, _checks(case), _STRICT, f"exact={exact}")), "play")


def _run(source: str, function: str) -> _Run:
    errors: list[Exception] = []
    ending = None
    with using_backend("simulated") as backend, started_worlds() as worlds:
        try:
            with Patches() as patches:
                # FakeCluster would raise only the first of what was swallowed, so it gets none.
                patches.attribute(type(backend), "take_errors", lambda _: [])
                ending = load(source)[function]()
        except Exception as error:
            errors += [error, *getattr(error, "others", ())]
        errors[:0] = backend.take_errors()
    events = worlds[0].events if worlds else []
    failures = [_failure_of(error, events) for error in errors]
    if any(failure.rule == ERROR for failure in failures):  # the rest of that is said by it
        failures = [failure for failure in failures if failure.where != ERROR]
    return _Run(events, list({each.key: each for each in failures}.values()), ending)


@contextlib.contextmanager
def started_worlds() -> Iterator[list[World]]:
    worlds: list[World] = []
    on_simulated_start.append(worlds.append)
    try:
        yield worlds
    finally:
        on_simulated_start.remove(worlds.append)


def _failure_of(error: Exception, events: Sequence[Event]) -> FuzzFailure:
    if isinstance(error, InvariantViolation):
        return FuzzFailure(error.rule, error.at_fault, error.cause, str(error))
    if isinstance(error, AutoscalerError):
        path, function = error.place
        at_fault = RAY if "/ray/" in path else SIMULATOR
        return FuzzFailure(ERROR, at_fault, function, str(error), error.summary)
    if error.args == (SETTLED,):
        message = f"A cluster at rest launched or ended a machine.\n\n{last_events(events)}"
        return FuzzFailure(SETTLED, RAY, "", message)
    function = traceback.extract_tb(error.__traceback__)[-1].name
    return FuzzFailure("exception", SIMULATOR, function, "".join(traceback.format_exception(error)))
