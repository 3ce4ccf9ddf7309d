"""Saved runs: a RunRecord as JSON, with the format's name and version."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import os
import types
import typing
from collections.abc import Mapping
from typing import Any

from fakecluster.errors import InputError, Problem
from fakecluster.formats.run_edits import Expander, edited_fields
from fakecluster.formats.source import Source, read_source
from fakecluster.record.run import VERSION, RunRecord, StatusHistory
from fakecluster.record.status import Demand

FORMAT = "fakecluster-run"
MAX_BYTES = 2**30
_MAX_REPEATED_CHARACTERS = 2**24
_REMEDY = "Save the run again with `fakecluster run --save`."


def run_file_text(record: RunRecord) -> str:
    document = {"format": FORMAT, "version": VERSION, **_fields_of(record)}
    document |= edited_fields(record)
    text = json.dumps(document, default=_fields_of, separators=(",", ":"), allow_nan=False) + "\n"
    if len(text) > MAX_BYTES:
        cause = f"the run takes {len(text) / 2**30:.1f} GiB, and no more than 1 GiB can be opened."
        raise InputError(Problem("--save", cause, "Replay a part of it, with --from and --until."))
    return text


def read_run(path: str | os.PathLike[str]) -> RunRecord:
    """The run in a file that this release, or an earlier one, has saved."""
    return parse_run(read_source(path, MAX_BYTES))


def parse_run(source: Source) -> RunRecord:
    try:
        document = json.loads(source.text)
    except json.JSONDecodeError as error:
        cause = f"this is not a whole saved run: {error.msg.removesuffix(' at')}."
        raise InputError(source.problem_at(error.pos, cause, _REMEDY)) from None
    except (RecursionError, ValueError):
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(Problem(source.name, "this is not a saved run.", _REMEDY))
    try:
        if (version := _decode(int, document.get("version"), "version")) > VERSION:
            cause = f"the file has version {version}, and this release reads up to {VERSION}."
            raise InputError(Problem(source.name, cause, "Upgrade fakecluster."))
        _expand(document, len(source.text))
        record: RunRecord = _decode(RunRecord, document, "run")
        _check_statuses(record.statuses)
    except _Damaged as place:
        cause = f"the saved run is damaged at {place}."
        raise InputError(Problem(source.name, cause, _REMEDY)) from None
    return record


class _Damaged(Exception):
    """A saved run's value is missing or of the wrong type. The argument is its path."""


def _check_statuses(statuses: StatusHistory) -> None:
    """A status is made of known paragraphs, and repeats too few of them to fill the memory."""
    sizes = dict(enumerate(map(len, statuses.paragraphs)))
    most = sum(sizes.values()) + _MAX_REPEATED_CHARACTERS
    for change in statuses.changes:
        for numbers in (change.text, change.verbose_text):
            if sum(sizes.get(number, math.inf) for number in numbers) > most:
                raise _Damaged("run.statuses")


def _expand(document: dict[str, Any], characters: int) -> None:
    expander = Expander(lambda data: _decode(Demand, data, "run.statuses"), characters)
    for key, expand in (("events", expander.events), ("statuses", expander.statuses)):
        try:
            if key in document:
                expand(document[key])
        except Expander.ERRORS:
            raise _Damaged(f"run.{key}") from None


def _fields_of(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


_field_types = functools.cache(typing.get_type_hints)


def _decode(kind: Any, data: Any, path: str) -> Any:
    """`data` as the annotated type. Keys that this release does not know are passed over."""
    if kind is float and type(data) in (int, float) and abs(data) < 1e300:
        return data
    if kind in (str, int, bool, Demand) and type(data) is kind:
        return data
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if data is None else _decode(arguments[0], data, path)
    if origin is Mapping and type(data) is dict:
        return {key: _decode(arguments[1], value, path) for key, value in data.items()}
    if origin is tuple and type(data) is list:
        if arguments[0] is Demand and set(map(type, data)) <= {Demand}:
            return tuple(data)  # millions may come out of the edits, decoded already
        kinds = arguments[:1] * len(data) if arguments[-1] is ... else arguments
        if len(kinds) == len(data):
            return tuple(_decode(kinds[i], item, f"{path}[{i}]") for i, item in enumerate(data))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and type(data) is dict:
        values = {
            name: _decode(field_type, data[name], f"{path}.{name}")
            for name, field_type in _field_types(kind).items()
            if name in data
        }
        try:
            return kind(**values)
        except TypeError:
            raise _Damaged(path) from None
    raise _Damaged(path)
