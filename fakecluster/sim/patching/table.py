"""Declares patches of other packages: each with its target, its releases and its reason.

A target is "module:name" or "module:Class.name". `since` and `before` limit a patch to some
releases of the target's package. With `optional`, the target may be absent. With `for_good`,
it is patched once in a process, and that is not undone. With `at_home=False` the target itself
stays, and the caller of `apply` rebinds the copies that it chooses.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import PathFinder
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

from fakecluster.sim.patching.undo import MissingTargets, Patches, release_of

_Function = TypeVar("_Function", bound=Callable[..., Any])
Context = Mapping[str, Any]
Pairs = list[tuple[object, object]]  # of an original and its replacement
_HIDDEN = "_fakecluster_"
_patched_for_good: set[tuple[ModuleType, str]] = set()


class Declaration(NamedTuple):
    target: str
    reason: str
    make: Callable[[str, Context], object]  # the replacement, from the target and the context
    replaces: bool = True
    since: tuple[int, ...] = ()
    before: tuple[int, ...] = ()
    optional: bool = False
    for_good: bool = False
    at_home: bool = True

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
        return self._decorator(targets, bound_copy, limits)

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
        self, targets: tuple[str, ...], make: Callable[..., object], limits: Context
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
    ) -> Pairs:
        """Patch each module now, or once it is imported, and return what has been replaced.

        By default, a missing target raises.
        """
        report = on_missing or patches.report_missing
        context["patches"] = patches
        pairs: Pairs = []
        for name, declarations in self.by_module.items():
            if name not in sys.modules:
                check = functools.partial(_check_file, name, declarations, report)
                patches.imports.when_imported(name.partition(".")[0], check)
            patch = functools.partial(_patch_module, declarations, context, report, pairs)
            patches.imports.when_imported(name, patch)
        return pairs


class BriefPatchTable(PatchTable):
    """Patches that hold only inside a `with` block. `CHECKS` looks for their targets beforehand."""

    CHECKS = PatchTable()

    def _add(self, declaration: Declaration) -> None:
        super()._add(declaration)
        self.CHECKS._add(declaration._replace(make=lambda *_: None, replaces=False))

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with Patches() as patches:
            self.apply(patches)
            yield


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
    context: dict[str, Any],
    report: Callable[..., object],
    pairs: Pairs,
    module: ModuleType,
) -> None:
    missing: list[str] = []
    for each in filter(Declaration.is_for_installed_release, declarations):
        if each.for_good and (module, each.target) in _patched_for_good:
            continue
        owner = original = module
        try:
            for name in filter(None, each.target.partition(":")[2].split(".")):
                owner, original = original, getattr(original, name)
        except AttributeError:
            missing += [] if each.optional else [each.target]
            continue
        new = each.make(each.target, {**context, "original": original})
        if each.for_good:
            _patched_for_good.add((module, each.target))
        if each.replaces:
            pairs.append((original, new))
        if each.replaces and each.at_home:
            if type(new) is FunctionType and type(vars(owner).get(name)) is staticmethod:
                new = staticmethod(new)
            (setattr if each.for_good else context["patches"].attribute)(owner, name, new)
    if missing:
        report(MissingTargets(*missing))


def _asked_for(code: CodeType, context: Context) -> tuple[str, ...]:
    """The keyword-only parameters that the context has a value for."""
    names = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    return tuple(filter(context.__contains__, names))


def _call(function: Any, _: str, context: Context) -> object:
    return function(**{name: context[name] for name in _asked_for(function.__code__, context)})


def bound_copy(function: Any, target: str, context: Context) -> Callable[..., Any]:
    """A copy whose defaults are the context. It takes the target's name, and is pickled by that."""
    names, original = _asked_for(function.__code__, context), context["original"]
    code = _with_hidden(function, names)
    copy = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    defaults = {_HIDDEN + name: context[name] for name in names}
    copy.__kwdefaults__ = {**(function.__kwdefaults__ or {}), **defaults}
    copy.__module__, _, copy.__qualname__ = target.partition(":")
    copy.__name__, copy.__doc__ = target.replace(":", ".").rpartition(".")[2], original.__doc__
    inherited = vars(original) if type(original) is FunctionType else {}
    vars(copy).update({**inherited, **vars(function)}, __wrapped__=original)
    return copy


@functools.cache
def _with_hidden(function: FunctionType, parameters: tuple[str, ...]) -> CodeType:
    """The code with these renamed, so that a caller's own `host=` still goes to `**kwargs`."""

    def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(_HIDDEN + name if name in parameters else name for name in names)

    code = function.__code__
    return code.replace(
        co_varnames=renamed(code.co_varnames), co_cellvars=renamed(code.co_cellvars)
    )
