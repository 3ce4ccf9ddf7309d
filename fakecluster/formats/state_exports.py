"""What `ray list --detail` says of a task, an actor, a placement group and a node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fakecluster.errors import InputError
from fakecluster.formats.export_text import ExportText
from fakecluster.formats.values import printable
from fakecluster.spec.labels import Constraint
from fakecluster.spec.training import STRATEGIES
from fakecluster.spec.units import is_amount, number_or_nan

TASK, CREATION, CALL = "NORMAL_TASK", "ACTOR_CREATION_TASK", "ACTOR_TASK"
ZONE_STEP_S = 900  # every time zone differs from UTC by a multiple of this
_EPOCH = datetime(1970, 1, 1)
_LATEST_S = 1e11

Resources = Mapping[str, float]
Selectors = tuple[Mapping[str, str], ...]  # the first, then its fallbacks


@dataclass(frozen=True, slots=True)
class TaskRow:
    """One attempt. Times are seconds on the exporting machine's clock; None for what never came."""

    id: str
    attempt: int
    kind: str
    name: str
    state: str
    parent_id: str
    actor_id: str
    resources: Resources
    selectors: Selectors
    created_s: float | None
    ready_s: float | None  # when its arguments were, and it began to wait for a node
    start_s: float | None
    end_s: float | None
    zone_s: float | None  # how far that clock is ahead of UTC, if the row shows it

    @property
    def is_pending(self) -> bool:
        return not (self.start_s or self.end_s or self.state in ("FINISHED", "FAILED"))


@dataclass(frozen=True, slots=True)
class ActorRow:
    id: str
    name: str
    state: str
    resources: Resources
    selectors: Selectors


@dataclass(frozen=True, slots=True)
class BundleRow:
    resources: Resources
    selector: Mapping[str, str]
    node_id: str  # empty if it has none


@dataclass(frozen=True, slots=True)
class GroupRow:
    """A placement group. Unlike a task's, its times are always in UTC."""

    id: str
    name: str
    is_removed: bool
    bundles: tuple[BundleRow, ...]
    strategy: str  # empty unless the user has added it
    created_s: float
    wait_s: float | None  # None if it was never placed


class RowReader:
    """Reads the rows of one export as one kind."""

    def __init__(self, text: ExportText) -> None:
        self._text = text
        self._row: dict[str, Any] = {}
        self._shared: dict[object, Any] = {}  # most names and shapes repeat

    def tasks(self) -> list[TaskRow]:
        return [self._task() for _ in self._rows("required_resources")]

    def actors(self) -> list[ActorRow]:
        return [self._actor() for _ in self._rows("required_resources")]

    def groups(self) -> list[GroupRow]:
        return [self._group() for _ in self._rows("bundles")]

    def node_sizes(self) -> dict[str, Resources]:
        """By id. Memory is left out where the command line has rounded it to text."""
        return {
            self._word("node_id"): {
                name: amount
                for name, amount in self._mapping(row, "resources_total").items()
                if is_amount(amount)
            }
            for row in self._rows("resources_total")
        }

    def _rows(self, needed: str) -> Iterator[dict[str, Any]]:
        for row in self._text:
            if needed not in row:
                raise self._text.error(
                    "this export lacks --detail (in a URL, detail=1), and so resources and times"
                )
            self._row = row
            yield row

    def _task(self) -> TaskRow:
        row = self._row
        events = self._mappings(row, "events")
        states = {str(event.get("state")): event.get("created_ms") for event in events}
        created_s = self._time_s(row.get("creation_time_ms"))
        start_s = self._time_s(row.get("start_time_ms"))
        return TaskRow(
            id=self._word("task_id"),
            attempt=self._field(row, "attempt_number", int) or 0,
            kind=self._once(self._word("type")),
            name=self._once(self._word("name") or self._word("func_or_class_name")),
            state=self._once(self._word("state")),
            parent_id=self._once(self._word("parent_task_id")),
            actor_id=self._once(self._word("actor_id")),
            resources=self._resources(row, "required_resources"),
            selectors=self._selectors(),
            created_s=created_s,
            ready_s=self._time_s(states.get("PENDING_NODE_ASSIGNMENT")) or created_s,
            start_s=start_s,
            end_s=self._time_s(row.get("end_time_ms")),
            zone_s=start_s and self._zone_s(start_s),
        )

    def _zone_s(self, start_s: float) -> float | None:
        """The command line prints a task's times as local dates, but leaves its profile in UTC."""
        if not isinstance(self._row["start_time_ms"], str):
            return 0
        for event in self._mappings(self._mapping(self._row, "profiling_data"), "events"):
            utc_s = number_or_nan(event.get("start_time")) / 1000
            if str(event.get("event_name")).startswith("task::") and 0 < utc_s < _LATEST_S:
                return round((start_s - utc_s) / ZONE_STEP_S) * ZONE_STEP_S
        return None

    def _actor(self) -> ActorRow:
        return ActorRow(
            id=self._word("actor_id"),
            name=self._word("name") or self._word("class_name"),
            state=self._word("state"),
            resources=self._resources(self._row, "required_resources"),
            selectors=self._selectors(),
        )

    def _group(self) -> GroupRow:
        bundles = tuple(
            BundleRow(
                self._resources(bundle, "unit_resources"),
                self._selector(bundle),
                self._field(bundle, "node_id", str) or "",
            )
            for bundle in self._mappings(self._row, "bundles")
        )
        if not bundles:
            raise self._wrong("bundles", self._row["bundles"])
        stats, strategy = self._mapping(self._row, "stats"), self._word("strategy")
        created_s = number_or_nan(stats.get("creation_request_received_ns")) / 1e9
        wait_s = number_or_nan(stats.get("end_to_end_creation_latency_us", 0)) / 1e6
        if not (0 < created_s < _LATEST_S and 0 <= wait_s < _LATEST_S):
            raise self._wrong("stats", stats)
        if strategy and strategy not in STRATEGIES:
            raise self._wrong("strategy", strategy)
        was_placed = wait_s or any(bundle.node_id for bundle in bundles)
        return GroupRow(
            id=self._word("placement_group_id"),
            name=self._word("name"),
            is_removed=self._word("state") == "REMOVED",
            bundles=bundles,
            strategy=strategy,
            created_s=created_s,
            wait_s=wait_s if was_placed else None,
        )

    def _field(self, holder: dict[str, Any], key: str, kind: type) -> Any:
        value = holder.get(key)
        if value is not None and type(value) is not kind:
            raise self._wrong(key, value)
        return value

    def _mapping(self, holder: dict[str, Any], key: str) -> dict[str, Any]:
        return self._field(holder, key, dict) or {}

    def _mappings(self, holder: dict[str, Any], key: str) -> list[dict[str, Any]]:
        items: list[Any] = self._field(holder, key, list) or []
        if not all(isinstance(item, dict) for item in items):
            raise self._wrong(key, items)
        return items

    def _word(self, key: str) -> str:
        return str(self._field(self._row, key, str) or "")

    def _once(self, text: str) -> str:
        return str(self._shared.setdefault(text, text))

    def _resources(self, holder: dict[str, Any], key: str) -> Resources:
        amounts = self._mapping(holder, key)
        if not all(is_amount(amount) and amount < 2**63 for amount in amounts.values()):
            raise self._wrong(key, amounts)
        shared: Resources = self._shared.setdefault(tuple(amounts.items()), amounts)
        return shared

    def _selectors(self) -> Selectors:
        fallbacks = self._mappings(self._mapping(self._row, "fallback_strategy"), "options")
        selectors = tuple(map(self._selector, (self._row, *fallbacks)))
        key = tuple(tuple(selector.items()) for selector in selectors)
        shared: Selectors = self._shared.setdefault(key, selectors)
        return shared

    def _selector(self, holder: dict[str, Any]) -> dict[str, str]:
        """Ray prints a fallback's selector as constraints, and any other as it was written."""
        given = self._mapping(holder, "label_selector")
        if "label_constraints" not in given:
            return {key: str(expression) for key, expression in given.items()}
        constraints = (
            Constraint(
                self._field(each, "label_key", str) or "",
                tuple(sorted(map(str, self._field(each, "label_values", list) or ()))),
                negated=each.get("operator") == "LABEL_OPERATOR_NOT_IN",
            )
            for each in self._mappings(given, "label_constraints")
        )
        return {constraint.key: constraint.expression for constraint in constraints}

    def _time_s(self, value: object) -> float | None:
        """Seconds from a date, or from the milliseconds of the REST API and the Python API."""
        if not value:
            return None
        try:
            if isinstance(value, str):
                return (datetime.fromisoformat(value) - _EPOCH).total_seconds()
            if isinstance(value, int | float) and 0 < value < _LATEST_S * 1000:
                return value / 1000
        except (ValueError, TypeError):
            pass
        raise self._text.error(f"this row has the time {printable(repr(value))}")

    def _wrong(self, key: str, value: object) -> InputError:
        return self._text.error(f"this row's {key} is {printable(repr(value))}")
