"""What `ray list tasks` and `ray list actors` print with `--detail --format json`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fakecluster.errors import InputError
from fakecluster.formats.source import Source
from fakecluster.formats.values import printable
from fakecluster.spec.units import is_amount
from fakecluster.spec.workload import MAX_JOBS

MAX_BYTES = 2**30
TASK, CREATION, CALL = "NORMAL_TASK", "ACTOR_CREATION_TASK", "ACTOR_TASK"
_DEFAULT_LIMIT, _SERVER_LIMIT = 100, 10_000
# A shell's or kubectl's own lines may stand around the list.
_LIST = re.compile(r'^[ \t]*(\[\s*)?(?=\{\s*"\w+"\s*:)', re.MULTILINE)
_TELLING_KEY = re.compile(r'"(attempt_number|class_name)"\s*:')
_BETWEEN_ROWS = re.compile(r"[\s,\[\]]*")
_OTHER_FORMAT = re.compile(r"^(?:=+ List: |-\s+(?:task|actor)_id: )", re.MULTILINE)
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True, slots=True)
class TaskRow:
    """One attempt. Times are seconds on the exporting machine's clock; None for what never came."""

    id: str
    attempt: int
    kind: str
    name: str
    parent_id: str
    actor_id: str
    resources: Mapping[str, float]
    selector: Mapping[str, str]
    created_s: float | None
    ready_s: float | None  # when its arguments were, and it began to wait for a node
    start_s: float | None
    end_s: float | None


@dataclass(frozen=True, slots=True)
class ActorRow:
    id: str
    name: str
    is_alive: bool
    resources: Mapping[str, float]
    selector: Mapping[str, str]


def command(what: str) -> str:
    return f"ray list {what} --detail --format json --limit {_SERVER_LIMIT} > {what}.json"


def export_kind(text: str) -> str | None:
    """Which of "tasks" and "actors" it lists, by how the text begins."""
    start = _LIST.search(text, 0, 2**16)
    key = start and _TELLING_KEY.search(text, start.end(), 2**16)
    return key and {"attempt_number": "tasks", "class_name": "actors"}[key[1]]


def refuse_other_formats(source: Source) -> None:
    if found := _OTHER_FORMAT.search(source.text, 0, 2000):
        cause = "this list of Ray's is not in JSON."
        raise InputError(source.problem_at(found.start(), cause, f"Run: {command('tasks')}"))


def cut_off_note(what: str, count: int) -> str | None:
    if count not in (_DEFAULT_LIMIT, _SERVER_LIMIT):
        return None
    raise_first = (
        " Start the head with higher RAY_MAX_LIMIT_FROM_API_SERVER and "
        "RAY_MAX_LIMIT_FROM_DATA_SOURCE, and raise --limit to match, or append one export for "
        "each --filter job_id=ID."
    )
    return (
        f"The export has exactly {count:,} {what}, which is Ray's limit, so it looks cut off. "
        f"For a whole one, run: {command(what)}{raise_first * (count == _SERVER_LIMIT)}"
    )


def read_tasks(source: Source) -> list[TaskRow]:
    reader = _ExportReader(source, "tasks")
    return [reader.task() for _ in reader]


def read_actors(source: Source) -> list[ActorRow]:
    reader = _ExportReader(source, "actors")
    return [reader.actor() for _ in reader]


class _ExportReader:
    """Decodes a row at a time: most of a row is not needed, and a problem gets its place."""

    def __init__(self, source: Source, what: str) -> None:
        self._source, self._what = source, what
        self._row: dict[str, Any] = {}
        self._offset = 0
        self._shared: dict[object, Any] = {}  # most names and shapes repeat

    def __iter__(self) -> Iterator[None]:
        text, decode, count, end = self._source.text, json.JSONDecoder().raw_decode, 0, 0
        while start := _LIST.search(text, end):
            self._offset = start.end()
            while text.startswith("{", self._offset):
                try:
                    self._row, end = decode(text, self._offset)
                except json.JSONDecodeError as error:
                    self._offset = error.pos
                    raise self._error(f"this is not whole JSON: {error.msg.lower()}") from None
                except (RecursionError, ValueError):
                    raise self._error("this row is nested too deeply, or too large") from None
                if (count := count + 1) > MAX_JOBS:
                    raise self._error(f"the export passes the limit of {MAX_JOBS:,} rows")
                if "required_resources" not in self._row:
                    raise self._error("this export lacks --detail, and so resources and times")
                yield
                gap = _BETWEEN_ROWS.match(text, end)
                assert gap is not None
                self._offset = gap.end()
            if start[1] and "]" not in text[end : self._offset]:
                raise self._error("the list is cut short here")

    def task(self) -> TaskRow:
        events = self._field("events", list) or []
        states = {e.get("state"): e.get("created_ms") for e in events if isinstance(e, dict)}
        created_s = self._time_s(self._row.get("creation_time_ms"))
        return TaskRow(
            id=self._text("task_id"),
            attempt=self._field("attempt_number", int) or 0,
            kind=self._once(self._text("type")),
            name=self._once(self._text("name") or self._text("func_or_class_name")),
            parent_id=self._once(self._text("parent_task_id")),
            actor_id=self._once(self._text("actor_id")),
            resources=self._resources(),
            selector=self._selector(),
            created_s=created_s,
            ready_s=self._time_s(states.get("PENDING_NODE_ASSIGNMENT")) or created_s,
            start_s=self._time_s(self._row.get("start_time_ms")),
            end_s=self._time_s(self._row.get("end_time_ms")),
        )

    def actor(self) -> ActorRow:
        name = self._text("name") or self._text("class_name")
        is_alive = self._text("state") in ("ALIVE", "RESTARTING")
        return ActorRow(self._text("actor_id"), name, is_alive, self._resources(), self._selector())

    def _field(self, key: str, kind: type) -> Any:
        value = self._row.get(key)
        if value is not None and type(value) is not kind:
            raise self._error(f"this row's {key} is {printable(repr(value))}")
        return value

    def _text(self, key: str) -> str:
        return str(self._field(key, str) or "")

    def _once(self, text: str) -> str:
        return str(self._shared.setdefault(text, text))

    def _resources(self) -> Mapping[str, float]:
        amounts = self._field("required_resources", dict) or {}
        if not all(is_amount(amount) and amount < 2**63 for amount in amounts.values()):
            raise self._error(f"this row's required_resources are {printable(repr(amounts))}")
        shared: Mapping[str, float] = self._shared.setdefault(tuple(amounts.items()), amounts)
        return shared

    def _selector(self) -> Mapping[str, str]:
        pairs = tuple(
            (key, str(x)) for key, x in (self._field("label_selector", dict) or {}).items()
        )
        shared: Mapping[str, str] = self._shared.setdefault(pairs, dict(pairs))
        return shared

    def _time_s(self, value: object) -> float | None:
        """Seconds from a date, or from the milliseconds of older releases and the Python API."""
        if not value:
            return None
        try:
            if isinstance(value, str):
                return (datetime.fromisoformat(value) - _EPOCH).total_seconds()
            if isinstance(value, int | float) and 0 < value < 1e14:
                return value / 1000
        except (ValueError, TypeError):
            pass
        raise self._error(f"this row has the time {printable(repr(value))}")

    def _error(self, cause: str) -> InputError:
        remedy = f"Export again: {command(self._what)}"
        return InputError(self._source.problem_at(self._offset, f"{cause}.", remedy))
