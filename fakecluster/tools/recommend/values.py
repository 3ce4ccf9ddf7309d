"""Which settings to vary, and over which values: as `--try` says, or else our own choice."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fakecluster.analysis.expectations import Expectation
from fakecluster.errors import InputError, Problem, unknown_name
from fakecluster.formats.clusters import ClusterFile, read_with_settings
from fakecluster.formats.clusters.overrides import find_path, is_common_setting
from fakecluster.formats.clusters.serve_config import deployment_configs
from fakecluster.formats.clusters.trees import is_given
from fakecluster.formats.documents import resolve_scalar
from fakecluster.formats.values import Value, printable, quoted
from fakecluster.spec.pools import MAX_NODES
from fakecluster.spec.settings import as_flag
from fakecluster.spec.traffic import reached_from
from fakecluster.spec.units import parse_amount, parse_count, parse_duration_s
from fakecluster.spec.workload import Workload
from fakecluster.tools.recommend.knobs import Knob, Role
from fakecluster.tools.replay.scenario import Scenario

MAX_VALUES = 1000  # of one setting
_MINUTES = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18, 20, 22, 25, 28, 30, 35, 40, 45)
_TIMES_S = (5, 10, 15, 30, 45, *(int(60 * minutes) for minutes in (*_MINUTES, 50, 60, 75, 90, 120)))
_LONGEST_HESITATION_S = 120
_TARGETS = (0.25, 0.5, 0.75, 1.25, 1.5, 1.75, 2.5, 3.5)  # beside the whole numbers
_STEP = 1.08  # between two large counts
_ROOM = 4  # a cap is raised to at most so many times what it is


def roomiest(knob: Knob, file: ClusterFile) -> int:
    """The highest value that a cap is given."""
    most = max(knob.today, min(max(_ROOM * knob.today, 8 * knob.unit), MAX_NODES))
    allowed = max(file.quota_caps.get(knob.pool or "", most), knob.today)
    return int(min(most, allowed) // knob.unit * knob.unit)


def worth_varying(
    knobs: Mapping[str, Knob], today: Scenario, expectations: Sequence[Expectation]
) -> list[Knob]:
    """Those that we vary by default. They have no values yet.

    A deployment of which nothing is expected stays as it is, or it would get nothing.
    """
    spec, work = today.spec, today.work
    traffic = {each.deployment: each for each in getattr(work, "traffic", ())}
    expected = [each.path[1] for each in expectations if each.path[0] == "serve"]
    served = {name for first in expected for name in reached_from(first, traffic)}
    chosen = []
    for knob in knobs.values():
        if knob.role in (Role.MACHINE, Role.OTHER) or knob.deployment not in (None, *served):
            continue
        is_scaled_by_code = knob.role is Role.FIXED and _scales(work, knob.deployment)
        is_unread = knob.pool and not spec.autoscaler and knob.role is not Role.FIXED
        is_off = knob.pool and not knobs[f"{knob.pool}.max_workers"].today
        if not (is_scaled_by_code or is_unread or is_off):
            chosen.append(knob)
    return chosen


def _scales(work: object, deployment: str | None) -> bool:
    deployments = work.service.deployments if isinstance(work, Workload) else ()
    return any(
        each.key == deployment and "autoscaling_config" in each.options for each in deployments
    )


def with_one_idle_timeout(knobs: Sequence[Knob]) -> list[Knob]:
    """Keep the cluster's idle timeout or the pools' own, whichever tells the pools apart."""
    pools = {knob.pool for knob in knobs if knob.pool}
    own = [knob for knob in knobs if knob.role is Role.LINGER and knob.pool in pools]
    shared = [knob for knob in knobs if knob.name == "idle_timeout"]
    is_shared_enough = shared and len(pools) == 1 and not any(is_given(k.place) for k in own)
    dropped = own if is_shared_enough else shared if len(own) == len(pools) else []
    return [knob for knob in knobs if knob not in dropped]


def with_usual_values(knob: Knob, peak: int, today: Scenario, named: Mapping[str, Knob]) -> Knob:
    """`peak` is the most nodes or replicas that it had to do with, when its caps were raised."""
    step, values = knob.unit, list[Any]()
    if knob.role is Role.LEAST:
        values = _counts(0, peak, step)
    elif knob.role is Role.MOST:
        highest = min(math.ceil(1.5 * peak) + step, roomiest(knob, today.file))
        values = _counts(knob.today if knob.name == "max_workers" else step, highest, step)
    elif knob.role is Role.FIXED:
        least, most = step, max(_ROOM * (knob.today or 1), 8 * step)
        if knob.pool:  # KubeRay keeps `replicas` within these
            least = named[f"{knob.pool}.min_workers"].today
            most = min(most, named[f"{knob.pool}.max_workers"].today)
        values = _counts(least, most, step)
    elif knob.role is Role.LINGER:
        values = [time_s for time_s in _TIMES_S if 100 * time_s % step == 0]
    elif knob.role is Role.HESITATE:
        values = [0, *(time_s for time_s in _TIMES_S if time_s <= _LONGEST_HESITATION_S)]
    else:
        room = _room_in_a_replica(today.work, knob.deployment)
        values = [*(each for each in _TARGETS if room / 50 < each < room), *_counts(1, room)]
    own = [] if knob.today is None else [knob.today]
    return dataclasses.replace(knob, values=tuple(sorted({*values, *own})))


def _room_in_a_replica(work: Any, name: str | None) -> int:
    """How many requests it can hold, up to twice as many as it works on at once."""
    deployment = next(each for each in work.service.deployments if each.key == name)
    traffic = next(each for each in work.traffic if each.deployment == name)
    places: int = deployment.count("max_ongoing_requests", default=5)
    at_once: int = traffic.concurrency or deployment.batch_size or places
    return min(places, 2 * at_once, MAX_VALUES)


def _counts(least: int, most: int, step: int = 1) -> list[int]:
    """Multiples of `step`: each while they are small, and then in proportion."""
    counts = [count := math.ceil(least / step)]
    while count < most // step:
        counts.append(count := min(max(count + 1, int(count * _STEP)), most // step))
    return [each * step for each in counts]


def asked_for(
    texts: Iterable[tuple[str, str]], knobs: Mapping[str, Knob], file: ClusterFile
) -> list[Knob]:
    """The knob for each KEY and VALUES of `--try`. Raises an InputError."""
    asked: dict[str, Knob] = {}
    for key, text in texts:
        option = f"--try {printable(key)}"
        try:
            knob, parse = _knob_for(key, text, knobs, file)
            values = _range(text, knob, parse) if ".." in text else [*map(parse, text.split(","))]
            if odd := [x for x in values if knob.pool and not knob.is_time and _is_split(x, knob)]:
                raise ValueError(f"{odd[0]} is no multiple of the group's numOfHosts, {knob.unit}")
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                Problem(option, printable(f"{error}".rstrip(".") + ".", 1000))
            ) from None
        earlier = asked.get(knob.place.path)
        values = list(dict.fromkeys((*(earlier.values if earlier else ()), *values)))
        if len(values) > MAX_VALUES:
            raise InputError(Problem(option, f"it passes the limit of {MAX_VALUES:,} values."))
        is_ordered = not any(isinstance(each, str) for each in values)
        values = sorted(values) if is_ordered else values
        asked[knob.place.path] = dataclasses.replace(knob, values=tuple(values))
    return list(asked.values())


def _is_split(value: Any, knob: Knob) -> bool:
    return isinstance(value, int) and value % knob.unit != 0


def _knob_for(
    key: str, text: str, knobs: Mapping[str, Knob], file: ClusterFile
) -> tuple[Knob, Callable[[str], Any]]:
    """The knob, and how to read one of its values. A key of `--set` has that option's unit."""
    if key == "idle_timeout_minutes" and "idle_timeout" in knobs:
        return knobs["idle_timeout"], lambda each: 60 * parse_amount(each)
    if knob := knobs.get(key.replace(".autoscaling_config.", ".")):
        return knob, _PARSERS.get(knob.role, parse_count)
    owner, _, last = key.rpartition(".")
    is_ours = last in ("idle_timeout", "instance_type") and "." not in owner
    if (is_ours or is_common_setting(key)) and (key, file.format) != (
        "upscaling_speed",
        "launcher",
    ):
        if owner and owner not in file.spec.pool_names:
            raise unknown_name("pool", owner, file.spec.pool_names)
        raise ValueError(f"this file has no place for it. It has: {', '.join(knobs)}")
    first = text.replace("..", ",").split(",")[0]
    overrides = {**file.settings.get("overrides", {}), key: first}
    read_with_settings(file.source, file.settings | {"overrides": overrides}, _as_try)
    place = _place_of(key, file)
    if twin := next((k for k in knobs.values() if k.place.path == place.path), None):
        parse = _PARSERS.get(twin.role, parse_count)
        return twin, lambda each: parse(each) * twin.unit
    return Knob(key, Role.OTHER, place, place.data if place.raw else None), _scalar


def _as_try(name: str, key: str = "", value: str = "") -> str:
    return f"--try {key}" if name == "overrides" else as_flag(name, key, value)


def _place_of(key: str, file: ClusterFile) -> Value:
    first, _, rest = key.partition(".")
    configs = deployment_configs(file.serve_config) if file.serve_config else {}
    config = next((each for (_, name), each in configs.items() if name == first and rest), None)
    return find_path(config or file.body, rest if config else key, _as_try("overrides", key))


def _scalar(text: str) -> Any:
    if (value := resolve_scalar(text.strip())) is None:
        raise ValueError("a value is missing")
    return value


def _target(text: str) -> float:
    if not (target := parse_amount(text)):
        raise ValueError("a target must be above 0")
    return target if target % 1 else int(target)


_PARSERS: dict[Role, Callable[[str], Any]] = {
    Role.LINGER: parse_duration_s,
    Role.HESITATE: parse_duration_s,
    Role.TARGET: _target,
    Role.MACHINE: lambda text: str(_scalar(text)),
}


def _range(text: str, knob: Knob, parse: Callable[[str], Any]) -> list[Any]:
    """Both ends of LOW..HIGH, and round values between them."""
    low, high = map(parse, text.split("..", 1))
    if isinstance(low, str | bool) or isinstance(high, str | bool) or low > high or low < 0:
        raise ValueError(f"{quoted(text)} is not LOW..HIGH, with two numbers of 0 or more")
    between: list[float]
    if knob.is_time:
        longer = (3600 * hours for hours in _counts(3, math.ceil(high / 3600)))
        between = [time_s for time_s in (*_TIMES_S, *longer) if 100 * time_s % knob.unit == 0]
    elif knob.role is Role.TARGET:
        between = [*_TARGETS, *_counts(1, int(high))]
    elif isinstance(low, int) and isinstance(high, int):
        between = [*_counts(low, high, knob.unit)]
    else:
        between = [round(low + (high - low) * tenths / 10, 6) for tenths in range(10)]
    return [low, *(each for each in between if low < each < high), high]
