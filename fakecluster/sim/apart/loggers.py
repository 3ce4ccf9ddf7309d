"""A process's own set-up of `logging`.

It starts with an empty root logger, and gets a copy of any other once it asks for it or changes it.
What an import sets up is for all processes, since they share the module.
"""

from __future__ import annotations

import functools
import logging
import weakref
from collections.abc import Callable
from typing import Any

from fakecluster.sim.apart import names
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.undo import Patches

_SETTINGS = {"level", "propagate", "disabled", "handlers", "filters"}
_CHANGES = ("addHandler", "removeHandler", "addFilter", "removeFilter")
_MANAGER: Any = logging.Logger.manager
_set = object.__setattr__


class OwnLoggers:
    def __init__(self) -> None:
        empty = {"level": logging.WARNING, "handlers": [], "filters": [], "disabled": False}
        self._others = {logging.root: {**vars(logging.root), **empty, "_cache": {}}}
        self._disabled_below = 0
        self.added: list[Any] = []  # to its loggers
        self.opened: weakref.WeakSet[logging.Handler] = weakref.WeakSet()

    def enter(self) -> None:
        """Exchange its loggers with the shared ones. Leaving is the same exchange."""
        disabled_below, self._disabled_below = self._disabled_below, _MANAGER._disable
        differs = disabled_below != _MANAGER._disable
        _MANAGER._disable = disabled_below
        for logger, state in self._others.items():
            present = self._others[logger] = vars(logger)
            differs = differs or present["level"] != state["level"]
            _set(logger, "__dict__", state)
        if differs:
            _MANAGER._clear_cache()

    leave = enter

    def close_files(self) -> None:
        """As the system does when the process ends. One that a module may hold stays open."""
        for handler in self.added:
            file = getattr(handler, "target", handler)
            if file in self.opened:
                file.close()
        self.added.clear()

    def take(self, logger: logging.Logger) -> None:
        if (
            logger not in self._others
            and _MANAGER.loggerDict.get(vars(logger).get("name")) is logger
        ):
            caller = frames.caller(2)
            is_simulated = frames.verdict_on(caller, frames.is_simulated)
            if is_simulated and not any(map(frames.is_import, frames.stack(caller))):
                shared = self._others[logger] = vars(logger)
                lists = {name: list(shared[name]) for name in ("handlers", "filters")}
                _set(logger, "__dict__", {**shared, **lists, "_cache": {}})


def install(patches: Patches, kept: names.Names, own: Callable[[], OwnLoggers | None]) -> None:
    """`own` gives the loggers of the calling process, or None for the driver."""

    def taking_first(change: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(change)
        def take_and_change(logger: logging.Logger, *args: Any, **kwargs: Any) -> Any:
            if loggers := own():
                loggers.take(logger)
                loggers.added += args if change.__name__ == "addHandler" else ()
            return change(logger, *args, **kwargs)

        return take_and_change

    def set_attribute(logger: logging.Logger, name: str, value: object) -> None:
        if name in _SETTINGS and (loggers := own()):
            loggers.take(logger)
        _set(logger, name, value)

    def get_logger(manager: logging.Manager, name: str) -> logging.Logger:
        logger = real_get(manager, name)
        if loggers := own():
            loggers.take(logger)
        return logger

    def open_file(handler: logging.FileHandler, *args: Any, **kwargs: Any) -> None:
        real_open(handler, *args, **kwargs)
        if (loggers := own()) and not any(map(frames.is_import, frames.stack(frames.caller()))):
            loggers.opened.add(handler)

    real_open = logging.FileHandler.__init__
    patches.attribute(logging.FileHandler, "__init__", open_file)
    real_get = logging.Manager.getLogger
    patches.attribute(logging.Manager, "getLogger", get_logger)
    patches.attribute(logging.Logger, "__setattr__", set_attribute)
    for name in _CHANGES:
        patches.attribute(logging.Logger, name, taking_first(getattr(logging.Logger, name)))
    # dictConfig closes every handler that these two list.
    kept.keep_apart(logging, "_handlerList", lambda _: [])
    kept.keep_apart(logging, "_handlers", lambda _: weakref.WeakValueDictionary())
    kept.keep_apart(logging, "_logRecordFactory", names.same)
    drivers_root = logging.RootLogger.__new__(logging.RootLogger)
    _set(drivers_root, "__dict__", vars(logging.root))
    patches.attribute(logging.getLogger(frames.OUR_PACKAGE), "parent", drivers_root)
