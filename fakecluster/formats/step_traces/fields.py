"""The values that every form of a trace shares. Each parser raises ValueError with the cause."""

from __future__ import annotations

import re

from fakecluster.formats.values import quoted
from fakecluster.record.step_trace import NO_STEP, POINT_TO_POINT
from fakecluster.spec.units import number_or_nan

RANK_ROW = "rank"
STAGE_ROW = "stage"

_MAX_AMOUNT = 1e21  # beyond any timestamp, and far from overflowing a sum
_MAX_INDEX = 2**53
_ROUNDING_NOISE = 1e-3  # profilers get some times by subtraction
_RANK_LIST = re.compile(r"[(\[]?\s*\d{1,15}(?:(?:\s*[,;]\s*|\s+)\d{1,15})*\s*(?:,\s*)?[)\]]?")


def amount(value: object) -> float:
    """Parse a time or a size."""
    number = number_or_nan(value)
    if not -_ROUNDING_NOISE < number < _MAX_AMOUNT:
        raise ValueError(f"{_shown(value)} is not a number from 0 to {_MAX_AMOUNT:g}")
    return max(0.0, number)


def rank(value: object) -> int:
    number = number_or_nan(value)
    if not _is_index(number):
        raise ValueError(f"{_shown(value)} is not a rank number such as 3")
    return int(number)


def step(value: object) -> int:
    """A number from `13` or `step13`; NO_STEP from `step` or nothing."""
    text = "" if value is None else str(value).strip().lower().removeprefix("step").strip()
    number = number_or_nan(text) if text else NO_STEP
    if number != NO_STEP and not _is_index(number):
        raise ValueError(f"{_shown(value)} is not a step such as 13 or step13")
    return int(number)


def row_type(value: object) -> str:
    kind = str(value).strip().lower()
    if kind not in (RANK_ROW, STAGE_ROW):
        raise ValueError(f'{_shown(value)} is neither "{RANK_ROW}" nor "{STAGE_ROW}"')
    return kind


def ranks(value: object) -> tuple[int, ...]:
    """The members of a stage or a group, sorted."""
    text = str(value).strip()
    if not _RANK_LIST.fullmatch(text) or (text[0] in "([") != (text[-1] in ")]"):
        raise ValueError(f"{_shown(value)} is not a list of ranks such as (0, 1)")
    return tuple(sorted({int(digits) for digits in re.findall(r"\d+", text)}))


def group(value: object) -> str:
    """A group's ranks in one spelling, so that `(0,1)` and `(0, 1)` are the same group."""
    return POINT_TO_POINT if str(value).strip().lower() == POINT_TO_POINT else str(ranks(value))


def is_summary(operation_name: str) -> bool:
    """Whether this entry only adds up the others, and would count their bytes twice."""
    return operation_name.strip().lower().startswith("total op info")


def _is_index(number: float) -> bool:
    return 0 <= number < _MAX_INDEX and number % 1 == 0


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else quoted(str(value))
