"""Gives the driver the head's variables, and each process the constants that follow from its own.

A worker gets its node's variables when it starts, in `sim/runtime/workers.py`.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.errors import InputError, Problem
from fakecluster.rayside.core import variable_readers
from fakecluster.rayside.core.variable_readers import Constants
from fakecluster.sim.apart.names import Fresh
from fakecluster.sim.patching.undo import Patches
from fakecluster.spec.pools import ClusterSpec

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host


class _Defaults(dict[str, Any]):
    """The defaults of a dataclass's fields, as a namespace that can be kept apart."""

    def __init__(self, cls: Any) -> None:
        self._init = cls.__init__
        names = inspect.getfullargspec(self._init).args
        self._names = names[len(names) - len(self._init.__defaults__) :]

    def __getitem__(self, name: str) -> Any:
        return self._init.__defaults__[self._names.index(name)]

    def __setitem__(self, name: str, value: Any) -> None:
        pairs = zip(self._names, self._init.__defaults__, strict=True)
        self._init.__defaults__ = tuple(value if each == name else old for each, old in pairs)


class NodeVariables:
    """Until a cluster's nodes have variables, this costs nothing."""

    def __init__(self, host: Host, patches: Patches) -> None:
        self._host = host
        self._variables: frozenset[str] = frozenset()
        self._added: list[str] = []  # to the driver's environment
        self._copies: dict[str, dict[str, Constants]] = {}  # by module and name
        self._kept_apart: set[tuple[str, str]] = set()
        self._scopes: dict[object, dict[str, Any]] = {}
        host.before_start.append(self._begin)
        host.on_stop.append(self._end)
        patches.imports.after_each(self._copies.__contains__, self._adopt)

    def _begin(self, spec: ClusterSpec) -> None:
        if not spec.variable_names:
            return
        self._variables = frozenset(filter(variable_readers.may_be_rays, spec.variable_names))
        for constants in variable_readers.constants_from(self._variables) or ():
            for module, name in sorted(constants.copies):
                self._copies.setdefault(module, {})[name] = constants
        with self._host.switch.acting_as(self._host.main):
            # What the driver has set itself comes first, as it would inside the pod.
            self._added = [name for name in spec.head_variables if name not in os.environ]
            os.environ.update({name: spec.head_variables[name] for name in self._added})
            self._adopt_imported()

    def _end(self) -> None:
        if not (self._added or self._copies):
            return
        with self._host.switch.acting_as(self._host.main):
            while self._added:
                os.environ.pop(self._added.pop(), None)
            self._adopt_imported()
        self._copies.clear()
        self._scopes.clear()

    def _adopt_imported(self) -> None:
        for name in self._copies.keys() & sys.modules.keys():
            self._adopt(sys.modules[name])

    def _adopt(self, module: ModuleType) -> None:
        """Set the module's constants for the running process, and have the others get their own."""
        for name, constants in self._copies.get(module.__name__, {}).items():
            if name not in vars(module):
                continue
            fresh = functools.partial(self._value, module.__name__, name)
            old, new = getattr(module, name), fresh(getattr(module, name))
            self._set(vars(module), module.__name__, name, new, fresh)
            for class_name, field, constant in constants.defaults:
                if (constants.module, constant) == (module.__name__, name):
                    cls = getattr(module, class_name)
                    self._set(_Defaults(cls), f"{module.__name__}.{class_name}", field, new, fresh)
                    # The driver may have made its context before the cluster started.
                    for made in (vars(x) for x in vars(module).values() if type(x) is cls):
                        made[field] = new if made[field] == old else made[field]

    def _set(self, scope: dict[str, Any], owner: str, name: str, value: Any, fresh: Fresh) -> None:
        scope[name] = value
        if (owner, name) not in self._kept_apart:
            self._kept_apart.add((owner, name))
            self._host.switch.names.keep_apart(scope, name, fresh)

    def _value(self, module: str, name: str, otherwise: Any) -> Any:
        """What the constant would be after an import in the running process."""
        constants = self._copies.get(module, {}).get(name)
        if constants is None:  # an earlier cluster kept it apart
            return otherwise
        key = (constants.module, *map(os.environ.get, sorted(self._variables)))
        if key not in self._scopes:
            scope = self._scopes[key] = dict(vars(sys.modules[constants.module]))
            try:
                exec(constants.code, scope)
            except Exception as error:  # this may be the middle of a switch between processes
                cause = f"Ray cannot import {constants.module} with them: {error}"
                self._host.on_error(InputError(Problem("A node's variables", cause)))
        return self._scopes[key].get(name, otherwise)
