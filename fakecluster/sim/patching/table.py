"""Declares patches of other packages: each with its target, its releases and its reason.

A target is "module:name" or "module:Class.name". `since` and `before` limit a patch to some
releases of the target's package. With `optional`, the target may be absent.
"""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import PathFinder
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

from fakecluster.sim.patching.undo import MissingTargets, Patches, release_of

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Context = Mapping[str, Any]


class Declaration(NamedTuple):
    target: str
    reason: str
    make: Callable[[str, _Context], object]  # the replacement, from the target and the context
    replaces: bool = True
    since: tuple[int, ...] = ()
    before: tuple[int, ...] = ()
    optional: bool = False

    def is_for_installed_release(self) -> bool:
        if not (self.since or self.before):
            return True
        release = release_of(self.target)
        return self.since <= release and (not self.before or release < self.before)


class PatchTable:
    """The patches that are applied together, usually those of one file.

    A declared function gets what it needs through keyword-only parameters: `original` is what the
    target held, `patches` is the undo stack, and any other name is one that `apply` was given.
    Its docstring is the reason for the patch.
    """

    def __init__(self) -> None:
        self.by_module: dict[str, list[Declaration]] = {}

    def function(self, *targets: str, **limits: Any) -> Callable[[_Function], _Function]:
        """Declare a function that is called in place of the target, with no frame in between."""
        return self._decorator(targets, _bound_copy, limits)

    def computed(self, *targets: str, **limits: Any) -> Callable[[_Function], _Function]:
        """Declare a function that returns the target's replacement, once in each simulation."""
        return self._decorator(targets, _call, limits)

    def on_import(self, *targets: str, **limits: Any) -> Callable[[_Function], _Function]:
        """Declare a function that replaces nothing, but needs the target, which may be a module."""
        return self._decorator(targets, _call, {**limits, "replaces": False})

    def value(self, target: str, value: object, reason: str, **limits: Any) -> None:
        """Declare a replacement that is the same in every simulation."""
        self._add(Declaration(target, reason, lambda *_: value, **limits))

    def _decorator(
        self, targets: tuple[str, ...], make: Callable[..., object], limits: _Context
    ) -> Callable[[_Function], _Function]:
        def declare(function: _Function) -> _Function:
            maker = functools.partial(make, function)
            for target in targets:
                self._add(Declaration(target, function.__doc__ or "", maker, **limits))
            return function

        return declare

    def _add(self, declaration: Declaration) -> None:
        self.by_module.setdefault(declaration.target.partition(":")[0], []).append(declaration)

    def apply(
        self,
        patches: Patches,
        on_missing: Callable[[MissingTargets], object] | None = None,
        /,
        **context: object,
    ) -> None:
        """Patch each module now, or once it is imported. By default, a missing target raises."""
        report = on_missing or patches.report_missing
        context["patches"] = patches
        for name, declarations in self.by_module.items():
            patch = functools.partial(_patch_module, declarations, context, report)
            if name not in sys.modules:
                check = functools.partial(_check_file, name, declarations, report)
                patches.imports.when_imported(name.partition(".")[0], check)
            patches.imports.when_imported(name, patch)


def _check_file(
    name: str, declarations: list[Declaration], report: Callable[..., object], package: ModuleType
) -> None:
    """Report the targets in a module that `package` no longer has, without importing it."""
    if name not in sys.modules and not _has_file(name, *getattr(package, "__path__", ())):
        needed = [d.target for d in declarations if not d.optional and d.is_for_installed_release()]
        if needed:
            report(MissingTargets(*needed))


@functools.cache
def _has_file(name: str, *folders: str) -> bool:
    for part in name.split(".")[1:]:
        if (spec := PathFinder.find_spec(part, folders)) is None:
            return False
        folders = tuple(spec.submodule_search_locations or ())
    return True


def _patch_module(
    declarations: list[Declaration],
    context: _Context,
    report: Callable[..., object],
    module: ModuleType,
) -> None:
    missing: list[str] = []
    for each in filter(Declaration.is_for_installed_release, declarations):
        path = each.target.partition(":")[2]
        try:
            original = operator.attrgetter(path)(module) if path else module
        except AttributeError:
            missing += [] if each.optional else [each.target]
            continue
        replacement = each.make(each.target, {**context, "original": original})
        if each.replaces:
            inner, _, name = path.rpartition(".")
            owner = operator.attrgetter(inner)(module) if inner else module
            is_static = inner and isinstance(vars(owner).get(name), staticmethod)
            if is_static and inspect.isfunction(replacement):
                replacement = staticmethod(replacement)
            context["patches"].attribute(owner, name, replacement)
    if missing:
        report(MissingTargets(*missing))


def _asked_for(function: Any, context: _Context) -> dict[str, Any]:
    """The part of the context that the function's keyword-only parameters name."""
    code = function.__code__
    names = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    return {name: context[name] for name in names if name in context}


def _call(function: Any, _: str, context: _Context) -> object:
    return function(**_asked_for(function, context))


def _bound_copy(function: Any, target: str, context: _Context) -> object:
    """A copy whose defaults are the context. It takes the target's name, and is pickled by that."""
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = {**(function.__kwdefaults__ or {}), **_asked_for(function, context)}
    original = context["original"]
    functools.update_wrapper(
        copy, original, updated=() if isinstance(original, type) else ["__dict__"]
    )
    copy.__module__, _, copy.__qualname__ = target.partition(":")
    return copy
