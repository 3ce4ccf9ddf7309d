"""Kubernetes' way of writing an amount, such as 500m or 4Gi."""

from __future__ import annotations

import re
from decimal import Decimal

QUANTITY = re.compile(
    r"\+?((?:[0-9]{1,19}(?:\.[0-9]{0,19})?|\.[0-9]{1,19}))"
    r"(?:([eE][-+]?[0-9]{1,2})|([numkKMGTPE]|[KMGTPE]i))?"
)
_POWERS = {"n": -3, "u": -2, "m": -1, "k": 1, "K": 1, "M": 2, "G": 3, "T": 4, "P": 5, "E": 6}


def parse_quantity(quantity: object) -> float:
    """The amount of a quantity, which may also be a plain number. Raises ValueError."""
    if not (found := QUANTITY.fullmatch(str(quantity))):
        raise ValueError(f"{quantity!r} is not a Kubernetes quantity")
    digits, exponent, suffix = found.groups("")
    base = Decimal(1024 if suffix.endswith("i") else 1000)
    return float(Decimal(digits + exponent) * base ** _POWERS.get(suffix[:1], 0))
