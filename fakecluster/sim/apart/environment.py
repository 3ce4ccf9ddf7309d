"""A simulated process's own environment variables and working folder."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

# Encoded as os.environ stores them, so that two can be compared at the speed of C.
Variables = dict[Any, Any]
_environ = os.environ  # a test may put a plain dict in its place


def current() -> Variables:
    return dict(live())


def decoded(variables: Variables) -> dict[str, str]:
    return {_environ.decodekey(k): _environ.decodevalue(v) for k, v in variables.items()}


def extended(base: Variables, extra: Mapping[str, str]) -> Variables:
    encode_key, encode_value = _environ.encodekey, _environ.encodevalue
    return {**base, **{encode_key(name): encode_value(value) for name, value in extra.items()}}


def working_folder() -> str | None:
    """None if it has been removed."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


class Holder(Protocol):
    variables: Variables
    folder: str | None  # None for the driver's


class OwnEnvironment:
    """The variables and the working folder of `process`, kept in its own fields."""

    # What the process that ran last has left in force.
    _variables: ClassVar[Variables] = {}
    _folder: ClassVar[str | None] = None

    def __init__(self, process: Holder, driver: Holder) -> None:
        self._process, self._driver = process, driver

    def enter(self) -> None:
        own, present = self._process.variables, live()
        if own is not self._variables and own != present:
            for name in present.keys() - own.keys():
                os.unsetenv(name)
                del present[name]
            for name, value in own.items() - present.items():
                os.putenv(name, value)
                present[name] = value
        folder = self._process.folder or self._driver.folder
        if folder is not None and folder != self._folder:
            with contextlib.suppress(FileNotFoundError):  # a real process could stay in it
                os.chdir(folder)

    def leave(self) -> None:
        process, present = self._process, live()
        if present != process.variables:  # several processes may start with the same dict
            process.variables = dict(present)
        OwnEnvironment._variables = process.variables
        OwnEnvironment._folder = process.folder = working_folder()


def live() -> Variables:
    """The running process's variables themselves, and no copy."""
    variables: Variables = vars(_environ)["_data"]
    return variables
