"""Spares each of Ray's many Python processes from compiling Ray again.

uv installs no bytecode, and many images set PYTHONDONTWRITEBYTECODE. Together they make every
agent, worker and `ray status` take four times as long to start.
"""

from __future__ import annotations

import atexit
import functools
import importlib.util
import os
from collections.abc import Mapping

from fakecluster.backends.real.keeper import Keeper


def environment() -> Mapping[str, str]:
    """What to add to a child's environment: nothing, if Python's own cache works."""
    ray = importlib.util.find_spec("ray")
    compiled = ray is not None and ray.cached is not None and os.path.exists(ray.cached)
    if compiled or not os.environ.get("PYTHONDONTWRITEBYTECODE"):
        return {}
    return {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": _cache_folder()}


@functools.cache
def _cache_folder() -> str:
    keeper = Keeper()
    atexit.register(keeper.close)
    return str(keeper.folder)
