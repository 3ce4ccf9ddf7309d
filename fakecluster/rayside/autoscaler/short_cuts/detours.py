"""Sends calls of Ray's functions through ours, for as long as short cuts are wanted."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from fakecluster.rayside.core.left_out import LeftOut
from fakecluster.sim.patching.undo import Patches, require


class Detours:
    def __init__(self, patches: Patches, is_wanted: Callable[[], bool]) -> None:
        self.patches, self.is_wanted = patches, is_wanted
        self.left_out = LeftOut()

    def add(self, owner: Any, name: str, quick: Callable[..., Any]) -> None:
        """`quick` is given Ray's own function, and then the arguments."""
        original, is_wanted = require(owner, name), self.is_wanted

        def call(*args: Any, **kwargs: Any) -> Any:
            return quick(original, *args, **kwargs) if is_wanted() else original(*args, **kwargs)

        is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
        self.patches.attribute(owner, name, staticmethod(call) if is_static else call)
