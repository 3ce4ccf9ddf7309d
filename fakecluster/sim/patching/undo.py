"""One undo stack for every patch."""

from __future__ import annotations

import contextlib
from collections.abc import MutableMapping
from types import ModuleType
from typing import Any

from fakecluster.errors import FakeClusterError

_ABSENT = object()


def require(owner: Any, name: str) -> Any:
    """What a patch is about to replace. Without it, the patch would quietly do nothing."""
    try:
        return getattr(owner, name)
    except AttributeError:
        raise missing_target(f"{_name_of(owner)}.{name}") from None


def missing_target(name: str) -> FakeClusterError:
    return FakeClusterError(
        f"fakecluster must replace {name} to simulate Ray, but there is no such name.\n"
        "  If it was renamed or removed, make the same change in fakecluster."
        + FakeClusterError.release_note
    )


def _name_of(owner: Any) -> str:
    if isinstance(owner, ModuleType):
        return owner.__name__
    kind = owner if isinstance(owner, type) else type(owner)
    return f"{kind.__module__}.{kind.__qualname__}"


class Patches(contextlib.ExitStack):
    """Closing it undoes all its patches, newest first, even if one of them fails."""

    def attribute(self, owner: Any, name: str, value: object) -> None:
        require(owner, name)
        previous = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if previous is _ABSENT:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, previous)

    def item(self, mapping: MutableMapping[Any, Any], key: object, value: object) -> None:
        previous = mapping.get(key, _ABSENT)
        mapping[key] = value
        if previous is _ABSENT:
            self.callback(mapping.pop, key, None)
        else:
            self.callback(mapping.__setitem__, key, previous)
