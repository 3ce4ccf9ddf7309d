"""A simulated process's own environment variables and working folder."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

# Encoded as os.environ stores them, so that two can be compared at the speed of C.
Variables = dict[Any, Any]
_environ = os.environ  # a test may put a plain dict in its place


def current() -> Variables:
    return dict(_live())


def decoded(variables: Variables) -> dict[str, str]:
    return {_environ.decodekey(k): _environ.decodevalue(v) for k, v in variables.items()}


def extended(base: Variables, extra: Mapping[str, str]) -> Variables:
    encode_key, encode_value = _environ.encodekey, _environ.encodevalue
    return {**base, **{encode_key(name): encode_value(value) for name, value in extra.items()}}


def exchange(outgoing: Variables, incoming: Variables) -> Variables:
    """Put `incoming` in force. Returns what was in force: `outgoing`, unless it was edited."""
    live = _live()
    if live != outgoing:
        outgoing = dict(live)
    if live != incoming:
        for name in live.keys() - incoming.keys():
            os.unsetenv(name)
            del live[name]
        for name, value in incoming.items() - live.items():
            os.putenv(name, value)
            live[name] = value
    return outgoing


def working_folder() -> str | None:
    """None if it has been removed."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def _live() -> Variables:
    variables: Variables = vars(_environ)["_data"]
    return variables
