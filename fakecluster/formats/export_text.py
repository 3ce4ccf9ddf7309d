"""The rows in what `ray list --format json` prints, or the dashboard's REST API replies."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from fakecluster.errors import InputError
from fakecluster.formats.source import Source
from fakecluster.formats.values import printable
from fakecluster.spec.workload import MAX_JOBS

MAX_BYTES = 2**30
TASKS, ACTORS, GROUPS, NODES = KINDS = ("tasks", "actors", "placement-groups", "nodes")
_KIND_BY_KEY = {
    "attempt_number": TASKS,
    "class_name": ACTORS,
    "creator_job_id": GROUPS,
    "resources_total": NODES,
}
_SERVER_LIMIT = 10_000
_ROUND_COUNT = 50  # whoever sets a --limit chooses a multiple of this
# A shell's or kubectl's own lines may stand around the list.
_LIST = re.compile(r'^[ \t]*(\[\s*)?(?=\{\s*"\w+"\s*:)', re.MULTILINE)
_TELLING_KEY = re.compile(rf'"({"|".join(_KIND_BY_KEY)})"\s*:')
_BETWEEN_ROWS = re.compile(r"[\s,\[\]]*")
_OTHER_FORMAT = re.compile(r"^(?:=+ List: |-\s+(?:task|actor|placement_group)_id: )", re.MULTILINE)
_NO_ROWS = re.compile(r'\A\s*(?:No resource in the cluster|\[\s*\])\s*\Z|"num_filtered"\s*:\s*0\b')
_FAILED_REPLY = re.compile(r'"result"\s*:\s*false\b')
# StateApiClient._print_api_warning writes these to stderr, which a terminal mixes in.
_RAYS_WARNING = re.compile(r"(?:Limit last \d+ entries|The returned data may contain incomp).*")


def command(what: str) -> str:
    return f"ray list {what} --detail --format json --limit {_SERVER_LIMIT} > {what}.json"


def export_kind(text: str) -> str | None:
    """Which of KINDS it lists, by how the text begins. None for an empty list, too."""
    start = _LIST.search(text, 0, 2**16)
    key = start and _TELLING_KEY.search(text, start.end(), 2**16)
    return key and _KIND_BY_KEY[key[1]]


def is_empty(text: str) -> bool:
    """Whether it is an export without rows."""
    return not export_kind(text) and bool(_NO_ROWS.search(text, 0, 2000))


def refuse_unusable(source: Source, what: str = TASKS) -> None:
    """Raise if the text, which has no rows, is Ray's all the same."""
    for pattern, cause in (
        (_OTHER_FORMAT, "this list of Ray's is not in JSON."),
        (_FAILED_REPLY, "this reply of Ray's dashboard reports an error."),
        (_NO_ROWS, "this list is empty."),
    ):
        if found := pattern.search(source.text, 0, 2000):
            raise InputError(source.problem_at(found.start(), cause, f"Run: {command(what)}"))


def cut_off_note(what: str, sign: str) -> str:
    return f"The export of {what} looks cut off: {sign}. For a whole one, run: {command(what)}"


class ExportText:
    """Decodes a row at a time: most of a row is not needed, and a problem gets its place.

    `notes` gathers the signs that rows are missing.
    """

    def __init__(self, source: Source, what: str) -> None:
        self._source, self._what = source, what
        self._offset = self._count = 0
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[dict[str, Any]]:
        text, end = self._source.text, 0
        while start := _LIST.search(text, end):
            self._note_warning(end, start.start())
            self._offset, in_list = start.end(), 0
            while text.startswith("{", self._offset):
                found, end = self._decode()
                is_reply = "result" in found or "data" in found
                for row in self._rows_of_reply(found) if is_reply else [found]:
                    self._count += 1
                    if self._count > MAX_JOBS:
                        raise self.error(f"the export passes the limit of {MAX_JOBS:,} rows")
                    yield row
                in_list += not is_reply
                gap = _BETWEEN_ROWS.match(text, end)
                assert gap is not None
                self._offset = gap.end()
                if "]" in gap[0]:  # several exports may have been appended
                    self._note_round_count(in_list)
                    in_list = 0
            if start[1] and "]" not in text[end : self._offset]:
                raise self.error("the list is cut short here")
            self._note_round_count(in_list)
        self._note_warning(end, len(text))

    def error(self, cause: str) -> InputError:
        """An error at the row, or the reply, that was last decoded."""
        remedy = f"Export again: {command(self._what)}"
        return InputError(self._source.problem_at(self._offset, f"{cause}.", remedy))

    def _decode(self) -> tuple[dict[str, Any], int]:
        try:
            return json.JSONDecoder().raw_decode(self._source.text, self._offset)
        except json.JSONDecodeError as error:
            self._offset = error.pos
            raise self.error(f"this is not whole JSON: {error.msg.lower()}") from None
        except (RecursionError, ValueError):
            raise self.error("this row is nested too deeply, or too large") from None

    def _rows_of_reply(self, reply: dict[str, Any]) -> list[dict[str, Any]]:
        """The rows of GET /api/v0/..., which stand under data.result.result."""
        while isinstance(inner := reply.get("data", reply.get("result")), dict):
            reply = inner
        rows = reply.get("result")
        if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
            raise self.error(f"this reply of Ray's dashboard has no list of {self._what}")
        total, fetched, matching = (
            count if type(count := reply.get(key)) is int else 0
            for key in ("total", "num_after_truncation", "num_filtered")
        )
        if missing := max(total - fetched, 0) + max(matching - len(rows), 0):
            self._note(f"Ray left out {missing:,}", len(rows))
        for key in ("partial_failure_warning", "warnings"):
            if reply.get(key):
                self._note(f"Ray warned {printable(repr(reply[key]), 300)}")
        return rows

    def _note_round_count(self, count: int) -> None:
        if count and count % _ROUND_COUNT == 0:
            self._note(f"it has exactly {count:,}, as a limit would leave it", count)

    def _note_warning(self, start: int, end: int) -> None:
        if found := _RAYS_WARNING.search(self._source.text, start, end):
            self._note(f"Ray warned {printable(repr(found[0]), 300)}")

    def _note(self, sign: str, count: int = 0) -> None:
        self.notes.append(cut_off_note(self._what, sign))
        if count >= _SERVER_LIMIT:
            self.notes.append(
                f"For more than {_SERVER_LIMIT:,} {self._what}, start the head with higher "
                "RAY_MAX_LIMIT_FROM_API_SERVER and RAY_MAX_LIMIT_FROM_DATA_SOURCE, and raise "
                "--limit to match, or append one export for each --filter job_id=ID."
            )
