"""What a process has replaced with `unittest.mock` or `monkeypatch` is undone while another runs.

A mock may be older than the simulation, as one from a decorator or an earlier fixture is. So a
library of mocks is watched for good once a simulation has met it.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import os
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.table import PatchTable

PATCHES = PatchTable()
frames.take_after_caller(__name__)
_ABSENT = object()
_Environ = type(os.environ)


class _Attribute(NamedTuple):
    owner: Any
    name: str

    def read(self) -> Any:
        if isinstance(self.owner, type | ModuleType):
            return vars(self.owner).get(self.name, _ABSENT)
        return getattr(self.owner, self.name, _ABSENT)

    def write(self, value: Any) -> None:
        if value is _ABSENT:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, value)


class _Item(NamedTuple):
    owner: Any
    name: Any

    def read(self) -> Any:
        return self.owner.get(self.name, _ABSENT)

    def write(self, value: Any) -> None:
        if value is _ABSENT:
            del self.owner[self.name]
        else:
            self.owner[self.name] = value


_Place = _Attribute | _Item
_Originals = Iterable[tuple[_Place, Any]]  # what a patcher has replaced, and what stood there


class _Change(NamedTuple):
    patcher: object
    place: _Place
    original: Any
    mock: Any


class OwnMocks:
    """The changes that one process's patchers have in force, oldest first."""

    running: OwnMocks

    def __init__(self) -> None:
        self._changes: dict[object, _Change] = {}
        self._lifted: list[_Change] = []

    def enter(self) -> None:
        OwnMocks.running = self
        while self._lifted:
            change = self._lifted.pop()
            change.place.write(change.mock)

    def leave(self) -> None:
        for change in reversed(self._changes.values()):
            with contextlib.suppress(Exception):  # the owner may be any object, with any rules
                if change.place.read() is change.mock:  # or it has been replaced since, as by us
                    change.place.write(change.original)
                    self._lifted.append(change)

    def note(self, patcher: object, originals: _Originals) -> None:
        """Record what `patcher` has in force, now that it has changed or undone something."""
        found = {
            (id(patcher), id(place.owner), place.name, id(original)): (place, original)
            for place, original in originals
            if _belongs_to_process(place.owner)
        }
        changes = self._changes.items()
        self._changes = {k: c for k, c in changes if c.patcher is not patcher or k in found}
        for key, (place, original) in found.items():
            if key not in self._changes:
                self._changes[key] = _Change(patcher, place, original, place.read())


DRIVERS = OwnMocks.running = OwnMocks()


def _belongs_to_process(owner: object) -> bool:
    """Whether it is the program's. The simulator and the test tools serve all processes alike."""
    if isinstance(owner, _Environ):  # environment.py keeps it apart, and children inherit it
        return False
    kind = owner if isinstance(owner, type) else type(owner)
    module = owner.__name__ if kind is ModuleType else kind.__module__  # type: ignore[attr-defined]
    return frames.is_simulated(str(module), "") is not False


@PATCHES.on_import("unittest.mock", "mock.mock", for_good=True, optional=True)
def _watch_mock(*, original: Any) -> None:
    """Note what `unittest.mock`, or its copy on PyPI, changes and undoes."""
    module = original

    def attributes(patcher: Any) -> _Originals:
        if hasattr(patcher, "temp_original"):
            original, is_on_class = patcher.temp_original, isinstance(patcher.target, type)
            is_new = original is module.DEFAULT or (is_on_class and not patcher.is_local)
            yield _Attribute(patcher.target, patcher.attribute), _ABSENT if is_new else original

    def items(patcher: Any) -> _Originals:
        if (before := getattr(patcher, "_original", None)) is not None:
            names = [*patcher.values, *(before if patcher.clear else ())]
            yield from ((_Item(patcher.in_dict, name), before.get(name, _ABSENT)) for name in names)

    _note_older({module._patch: attributes, module._patch_dict: items})
    # One that was entered before it was watched has left unnoticed.
    _note_after(module._patch, ("get_original",), lambda _: ())
    _note_after(module._patch, ("__enter__", "__exit__"), attributes)
    _note_after(module._patch_dict, ("_patch_dict",), items)
    _note_after(module._patch_dict, ("_unpatch_dict",), lambda _: ())


@PATCHES.on_import("_pytest.monkeypatch:MonkeyPatch", for_good=True)
def _watch_monkeypatch(*, original: Any) -> None:
    """Note what pytest's `monkeypatch` changes and undoes."""

    def originals(patcher: Any) -> Iterator[tuple[_Place, Any]]:
        for kind, records in ((_Attribute, patcher._setattr), (_Item, patcher._setitem)):
            for owner, name, before in records:
                yield kind(owner, name), _ABSENT if before is nothing else before

    with original.context() as probe:
        probe.setitem({}, "new", None)
        [(_, _, nothing)] = probe._setitem  # pytest's mark for a missing value, under any name
    _note_older({original: originals})
    _note_after(original, ("setattr", "delattr", "setitem", "delitem", "undo"), originals)


def _note_older(kinds: dict[type, Callable[[Any], _Originals]]) -> None:
    """Note the patchers that are in force already.

    Their order is unknown. Of several that have changed one place, the last one noted is lifted,
    so those that found a real thing there come last.
    """
    patchers = [each for each in gc.get_referrers(*kinds) if type(each) in kinds]
    found = [(each, list(kinds[type(each)](each))[::-1]) for each in patchers]
    found.sort(key=lambda pair: any(_looks_real(original) for _, original in pair[1]))
    for patcher, originals in found:
        OwnMocks.running.note(patcher, originals)


def _looks_real(value: object) -> bool:
    """Whether it is neither a mock nor a function of the user's."""
    if isinstance(value, FunctionType):
        is_users = frames.is_user_code(value.__module__ or "", value.__code__.co_filename)
        return not (is_users or hasattr(value, "mock"))
    return not any(kind.__name__ == "NonCallableMock" for kind in type(value).__mro__)


def _note_after(kind: type, methods: Iterable[str], originals: Callable[[Any], _Originals]) -> None:
    def noting(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call_and_note(patcher: Any, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            result = method(patcher, *args, **kwargs)
            OwnMocks.running.note(patcher, originals(patcher))
            return result

        return call_and_note

    for name in methods:
        setattr(kind, name, noting(getattr(kind, name)))
