"""Why a kind of node cannot hold what is asked for, however empty it is."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from fakecluster.analysis.explain.fitting import Room, how_many_fit, selects
from fakecluster.errors import nearest
from fakecluster.record.explanation import Cause, some_of
from fakecluster.record.snapshot import Ask
from fakecluster.spec.labels import Constraint, as_expressions

_SIZES = ("memory", "object_store_memory")
_BUILT_IN = ("CPU", "GPU", *_SIZES)


def amount_text(name: str, amount: float) -> str:
    if name in _SIZES:
        for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
            if amount >= size:
                return f"{amount / size:.4g} {unit}"
        return f"{amount:g} B"
    return f"{round(amount, 4):.10g}"


def ask_text(ask: Ask) -> str:
    amounts = ", ".join(f"{name}: {amount_text(name, n)}" for name, n in ask.resources.items())
    choices = [_pairs(as_expressions(selector)) or "any node" for selector in ask.selectors]
    return f"{{{amounts}}}" + (f" on {' or '.join(choices)}" if any(ask.selectors) else "")


def misfit(ask: Ask, room: Room) -> Cause | None:
    """What stands between an empty node of a pool and the ask."""
    subject = f'pool "{room.name}"'
    if missing := [name for name in ask.resources if not room.has(name)]:
        supposed = Room(room.name, {**room.free, "memory": math.inf}, room.labels)
        if missing == ["memory"] and not _gaps(ask, supposed) and selects(ask, room.labels):
            return Cause("memory_unknown", f"{subject} does not say how much memory it has")
        return Cause("missing_resource", f"{subject} has no {' and no '.join(missing)}")
    if gaps := _gaps(ask, room):
        return Cause("too_small", f"{subject} is too small: {gaps}")
    if not selects(ask, room.labels):
        failed = next(each for each in ask.selectors[0] if not each.matches(room.labels))
        has = room.labels.get(failed.key)
        found = f"no label {failed.key}" if has is None else f"{failed.key}={has}"
        return Cause("label_mismatch", f"{subject} has {found}")
    return None


def why_nothing_fits(ask: Ask, kinds: Sequence[Room]) -> Cause | None:
    """None if an empty node of one of these kinds could hold it."""
    if any(how_many_fit(ask, room) for room in kinds):
        return None
    known = {name for room in kinds for name, amount in room.free.items() if amount}
    for name in ask.resources:
        if not any(room.has(name) for room in kinds):
            choices = (n for n in (*known, *_BUILT_IN) if n != name and not n.startswith("node:"))
            guess = "" if name in _BUILT_IN else _guess(name, choices)
            return Cause("unknown_resource", f'no pool has the resource "{name}"{guess}')
    if not any(selects(ask, room.labels) for room in kinds):
        return _unknown_label(ask.selectors[0], kinds)
    for room in kinds:
        if (cause := misfit(ask, room)) and cause.code == "memory_unknown":
            return Cause(cause.code, f"{cause}, so the autoscaler launches nothing for it")
    selected = [room for room in kinds if selects(ask, room.labels)]
    if len(selected) < len(kinds) and any(not _gaps(ask, room) for room in kinds):
        lead = "no pool with these labels is large enough"
    else:
        lead = "no pool is large enough"
    best = min(selected, key=lambda room: (_shortfall(ask, room), room is kinds[0]))
    return Cause("too_small", f'{lead}; the nearest is "{best.name}": {_gaps(ask, best)}')


def _unknown_label(selector: Sequence[Constraint], kinds: Sequence[Room]) -> Cause:
    for wanted in selector:
        if any(wanted.matches(room.labels) for room in kinds):
            continue
        values = sorted({room.labels[wanted.key] for room in kinds if wanted.key in room.labels})
        if not values:
            guess = _guess(wanted.key, (key for room in kinds for key in room.labels))
            return Cause("unknown_label", f'no pool has the label "{wanted.key}"{guess}')
        guess = "" if wanted.negated else _guess(wanted.values[0], values)
        text = f"no pool has the label {wanted.key}={wanted.expression}, only {some_of(values)}"
        return Cause("unknown_label", text + guess)
    together = _pairs(as_expressions(tuple(selector)))
    return Cause("unknown_label", f"no pool has all of the labels {together} together")


def _gaps(ask: Ask, room: Room) -> str:
    return " and ".join(
        f"it has {amount_text(name, has)} {name}, {amount_text(name, amount - has)} short"
        for name, amount in ask.resources.items()
        if (has := room.has(name)) < amount
    )


def _shortfall(ask: Ask, room: Room) -> float:
    return sum(max(0, 1 - room.has(name) / n) for name, n in ask.resources.items())


def _guess(name: str, known: Iterable[str]) -> str:
    guess = nearest(name, known)
    return f'; did you mean "{guess}"?' if guess else ""


def _pairs(expressions: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in expressions.items())
