"""A new process has Python's own warning filters, and prints its warnings where nobody records."""

from __future__ import annotations

import logging
import sys
import warnings
from typing import Any

from fakecluster.sim.apart.names import Names, constant

_IGNORED = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)
_internals: Any = warnings


def keep_apart(names: Names) -> None:
    defaults = [("ignore", None, category, None, 0) for category in _IGNORED]
    names.keep_apart(warnings, "filters", lambda _: list(defaults))
    names.keep_apart(warnings, "showwarning", constant(_internals._showwarning_orig))
    names.keep_apart(warnings, "_showwarnmsg_impl", constant(_print))
    names.keep_apart(logging, "_warnings_showwarning", constant(None))


def _print(warning: warnings.WarningMessage) -> None:
    print(_internals._formatwarnmsg(warning), end="", file=warning.file or sys.stderr)
