"""Keeps Ray from announcing a connection that the user never sees as one."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator


@contextlib.contextmanager
def connecting_quietly() -> Iterator[None]:
    """Drop what `ray.init` logs: the address, and that it set no handler for SIGTERM."""
    log = logging.getLogger("ray._private.worker")
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled
