"""A fault from a mapping such as `{kind: stockout, pool: gpu, at: 5m, for: 10m}`.

The keys are the fields of the fault's class. A time may drop its `_s` and have a unit, and
`node_id` may be `node`.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from fakecluster.errors import nearest
from fakecluster.formats.times import parse_moment_s, parse_run_time_s
from fakecluster.formats.values import Checker, Value, quoted
from fakecluster.spec import faults
from fakecluster.spec.workload import TimedFault

FAULT_KINDS: Mapping[str, type[faults.Fault]] = {
    re.sub(r"(?<!^)(?=[A-Z])", "_", kind.__name__).lower(): kind
    for kind in faults.Fault.__subclasses__()
    if kind.__module__ == faults.__name__
}
_BY_BARE_NAME = {kind.__name__.lower(): kind for kind in FAULT_KINDS.values()}
_POOL_SETTINGS = {"min_workers": "int", "max_workers": "int", "idle_timeout_s": "float"}


def read_fault(value: Value, check: Checker) -> TimedFault | None:
    """The fault with its timing, or None if `check` has any problem to raise."""
    if not isinstance(value.data, dict):
        check.reject(value, "a mapping such as {kind: stockout, pool: gpu, at: 5m}")
        return None
    kind = _kind(value, check)
    if kind is None:
        return None
    fields = dataclasses.fields(kind)
    types = {field.name: str(field.type) for field in fields} | {"at_s": "float", "for_s": "float"}
    settings = _settings(value, types, check, also_known=("kind",))
    for field in fields:
        has_default = field.default is not field.default_factory  # else both are MISSING
        if field.name == "pool" and "None" in str(field.type):
            settings.setdefault("pool", None)
        elif not has_default and field.name not in settings:
            check.required(value[_short(field.name)])
    if check.problems:
        return None
    at_s, for_s = settings.pop("at_s", 0), settings.pop("for_s", None)
    try:
        return TimedFault(kind(**settings), at_s, for_s)
    except ValueError as error:
        check.add(value.problem(str(error).partition(": ")[2]))
        return None


def read_duration_s(value: Value, check: Checker) -> float | None:
    """Seconds from a number or from text with units; None if absent or wrong."""
    wanted = "a duration such as 90s, 8m or 1h30m, of under 100 years"
    return check.parsed(value, parse_run_time_s, wanted, None)


def read_moment_s(value: Value, check: Checker) -> float | None:
    """A time since the start of the run, or a date; None if absent or wrong."""
    wanted = "a duration such as 90s, 8m or 1h30m, of under 100 years, or a date"
    return check.parsed(value, parse_moment_s, wanted, None)


def _kind(value: Value, check: Checker) -> type[faults.Fault] | None:
    choices = f"The kinds are {', '.join(FAULT_KINDS)}."
    name = check.text(check.required(value["kind"], choices), None)
    if name is None:
        return None
    kind = _BY_BARE_NAME.get(re.sub(r"[-_ ]", "", name).lower())
    if kind is None:
        guess = nearest(name[:100], FAULT_KINDS)
        remedy = f'Did you mean "{guess}"?' if guess else choices
        check.add(value["kind"].problem(f"there is no fault {quoted(name)}.", remedy))
    return kind


def _short(name: str) -> str:
    return name.removesuffix("_s").removesuffix("_id")


def _settings(
    value: Value, types: Mapping[str, str], check: Checker, also_known: tuple[str, ...] = ()
) -> dict[str, Any]:
    names = {key: name for name in types for key in (_short(name), name)}
    settings: dict[str, Any] = {}
    for key, entry in check.mapping(value, known=[*also_known, *names]).items():
        if key in names and not entry.absent:
            if names[key] in settings:
                check.add(entry.key_problem(f"{key} is given twice.", "Keep one spelling."))
            settings[names[key]] = _setting(entry, names[key], types[names[key]], check)
    return settings


def _setting(value: Value, name: str, type_name: str, check: Checker) -> Any:
    if name == "pools":
        return {
            pool: None if change.absent else _settings(change, _POOL_SETTINGS, check)
            for pool, change in check.mapping(value).items()
        }
    if name == "at_s":
        return read_moment_s(value, check)
    if name.endswith("_s"):
        return read_duration_s(value, check)
    if type_name.startswith("int"):
        return check.count(value, None)
    if type_name.startswith("float"):
        return check.number(value, None)
    return check.flag(value, None) if type_name == "bool" else check.text(value, None)
