"""One thing that `fakecluster review` has to say."""

from __future__ import annotations

from dataclasses import dataclass

from fakecluster.errors import Problem

EDIT = "edit"
NEW_FINDING, REFUSED_EDIT = FAILING = ("new-finding", "refused-edit")


@dataclass(frozen=True)
class Change:
    """`code` is for programs and stays the same. `pool` is None for the whole cluster."""

    code: str
    pool: str | None
    text: str
    key: str | None = None  # of an edit: the path of the leaf that differs
    judged: bool = True  # False if nothing here tells what it does
    place: Problem | None = None  # in the new file
