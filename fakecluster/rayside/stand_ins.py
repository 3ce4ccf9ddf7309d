"""The base of our stand-ins for Ray's compiled classes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from fakecluster.errors import NotSimulated
from fakecluster.sim.patching.table import PatchTable

USE_REAL_RAY = "Run this test with --fakecluster-backend=real."


def refusal(what: str, why: str = "is not simulated") -> NotSimulated:
    return NotSimulated(f"{what} {why}.\n  {USE_REAL_RAY}")


def refusing(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise refusal(what)

    return refuse


def do_nothing(*_: object, **__: object) -> None:
    """Stands in for a function whose effect is not wanted."""


class RayPatchTable(PatchTable):
    """A table that can also silence or refuse a function."""

    def silence(self, target: str, reason: str, **limits: Any) -> None:
        self.value(target, do_nothing, reason, **limits)

    def refuse(self, target: str, what: str, **limits: Any) -> None:
        self.value(target, refusing(what), f"{what} is not simulated.", **limits)


class StandIn:
    """Refuses by name whatever it does not implement."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise refusal(f"Ray's {type(self).__name__}.{name}")
