"""The base of our stand-ins for Ray's compiled classes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from fakecluster.errors import NotSimulated

USE_REAL_RAY = "Run this test with --fakecluster-backend=real."


def refusal(what: str, why: str = "is not simulated") -> NotSimulated:
    return NotSimulated(f"{what} {why}.\n  {USE_REAL_RAY}")


def refusing(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise refusal(what)

    return refuse


def do_nothing(*_: object, **__: object) -> None:
    """Stands in for a function whose effect is not wanted."""


class StandIn:
    """Refuses by name whatever it does not implement."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise refusal(f"Ray's {type(self).__name__}.{name}")
