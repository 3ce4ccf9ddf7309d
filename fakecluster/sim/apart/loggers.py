"""A process's own set-up of `logging`.

It starts with an empty root logger, and gets a copy of any other once it asks for it or changes it.
What an import sets up is for all processes, since they share the module.
"""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable
from typing import Any

from fakecluster.sim.apart import names
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches

_SETTINGS = {"level", "propagate", "disabled", "handlers", "filters"}
_MANAGER: Any = logging.Logger.manager
PATCHES = PatchTable()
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
            for file in (handler, *vars(handler).values()):  # it may write through another
                if isinstance(file, logging.FileHandler) and file in self.opened:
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


Own = Callable[[], OwnLoggers | None]  # the loggers of the calling process, or None for the driver


@PATCHES.function("logging:Logger.addHandler", "logging:Logger.removeHandler")
@PATCHES.function("logging:Logger.addFilter", "logging:Logger.removeFilter")
def _take_and_change(logger: Any, *args: Any, original: Any, own: Own, **kwargs: Any) -> Any:
    """A process changes its own copy of the logger."""
    if loggers := own():
        loggers.take(logger)
        loggers.added += args if original.__name__ == "addHandler" else ()
    return original(logger, *args, **kwargs)


@PATCHES.function("logging:Logger.__setattr__")
def _take_and_set(logger: logging.Logger, name: str, value: object, *, own: Own) -> None:
    """A process changes a setting on its own copy of the logger."""
    if name in _SETTINGS and (loggers := own()):
        loggers.take(logger)
    _set(logger, name, value)


@PATCHES.function("logging:Manager.getLogger")
def _get_and_take(manager: logging.Manager, name: str, *, original: Any, own: Own) -> Any:
    """Whoever asks for a logger may go on to change its lists in place."""
    logger = original(manager, name)
    if loggers := own():
        loggers.take(logger)
    return logger


@PATCHES.function("logging:FileHandler.__init__")
def _open_and_note(handler: Any, *args: Any, original: Any, own: Own, **kwargs: Any) -> None:
    """The file is to be closed when its process ends."""
    original(handler, *args, **kwargs)
    if (loggers := own()) and not any(map(frames.is_import, frames.stack(frames.caller()))):
        loggers.opened.add(handler)


def install(patches: Patches, kept: names.Names, own: Own) -> None:
    PATCHES.apply(patches, own=own)
    # dictConfig closes every handler that these two list.
    kept.keep_apart(logging, "_handlerList", lambda _: [])
    kept.keep_apart(logging, "_handlers", lambda _: weakref.WeakValueDictionary())
    kept.keep_apart(logging, "_logRecordFactory", names.same)
    drivers_root = logging.RootLogger.__new__(logging.RootLogger)
    _set(drivers_root, "__dict__", vars(logging.root))
    patches.attribute(logging.getLogger(frames.OUR_PACKAGE), "parent", drivers_root)
