"""One undo stack for every patch."""

from __future__ import annotations

import contextlib
from collections.abc import MutableMapping
from typing import Any

_ABSENT = object()


class Patches(contextlib.ExitStack):
    """Closing it undoes all its patches, newest first, even if one of them fails."""

    def attribute(self, owner: Any, name: str, value: object) -> None:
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
