"""Users' text, made safe to show."""

from __future__ import annotations

import json


def escaped(text: str) -> str:
    """What a terminal would obey or hide is written as an escape."""
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
