"""What libraries register once in a process, and a module that is imported anew registers again."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from fakecluster.sim.apart import ownership
from fakecluster.sim.apart.names import Names, constant


def _prometheus(names: Names, module: Any) -> None:
    """A new process has only the collectors that the library registers itself."""
    registry = module.REGISTRY
    built_in = (module.PROCESS_COLLECTOR, module.PLATFORM_COLLECTOR, module.GC_COLLECTOR)
    names.keep_apart(
        registry, "_collector_to_names", lambda had: {c: had[c] for c in had if c in built_in}
    )
    names.keep_apart(
        registry, "_names_to_collectors", lambda had: {n: had[n] for n in had if had[n] in built_in}
    )


def _omegaconf(names: Names, module: Any) -> None:
    names.keep_apart(
        module.basecontainer.BaseContainer,
        "_resolvers",
        lambda had: {name: had[name] for name in had if name.startswith("oc.")},
    )


def _pandas(names: Names, module: Any) -> None:
    """Its options are a tree of dicts. Several modules hold the root, so each branch is swapped."""
    config = module._config.config

    def defaults(branch: Any, key: str) -> Any:
        if (option := config._registered_options.get(key)) is not None:
            return option.defval
        return {name: defaults(twig, f"{key}.{name}") for name, twig in branch.items()}

    root = module.options.d
    for key in root:
        names.keep_apart(root, key, functools.partial(defaults, key=key))


def _start_method(names: Names, module: Any) -> None:
    names.keep_apart(module._default_context, "_actual_context", constant(None))


def _anyio(names: Names, module: Any) -> None:
    """A job that took another process's idle thread would run there. Older pools are by loop."""
    if hasattr(module, "_threadpool"):
        names.keep_apart(module, "_threadpool", lambda had: type(had)())


BY_NAME: dict[str, Callable[[Names, Any], None]] = {
    "prometheus_client": _prometheus,
    "anyio._backends._asyncio": _anyio,
    "omegaconf": _omegaconf,
    "pandas": _pandas,
    "multiprocessing.context": _start_method,
}


class OwnArrowTypes:
    """The extension types of the user's that one process has registered with Arrow.

    Arrow's registry is in C++, so they are taken out of it while another process runs.
    """

    def __init__(self, pyarrow: Any) -> None:
        self._pyarrow = pyarrow
        self._registered: list[Any] = pyarrow.lib._python_extension_types_registry
        self._own: list[Any] = []
        self._libraries_count = 0

    def enter(self) -> None:
        self._libraries_count = len(self._registered)
        while self._own:
            with contextlib.suppress(KeyError):  # a library has taken its name since
                self._pyarrow.register_extension_type(self._own.pop())

    def leave(self) -> None:
        for index in reversed(range(self._libraries_count, len(self._registered))):
            if _is_users(type(self._registered[index])):
                kind = self._registered.pop(index)
                with contextlib.suppress(KeyError):  # the process has unregistered it
                    self._pyarrow.unregister_extension_type(kind.extension_name)
                    self._own.append(kind)


def _is_users(kind: type) -> bool:
    """Whether a class is the user's, or came by value: another process has another class then."""
    module = sys.modules.get(kind.__module__)
    is_script = kind.__module__ == "__main__"
    return module is None or is_script or kind.__module__ in ownership.users_modules()
