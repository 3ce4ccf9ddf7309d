"""Keeps Ray from logging what would only mislead the user."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

_LOG = logging.getLogger("ray._private.worker")


def is_connecting_quietly() -> bool:
    """Such a driver does not print the GCS's notices either: the cluster's events have them."""
    return _LOG.disabled


def connecting_quietly() -> contextlib.AbstractContextManager[None]:
    """Drop what `ray.init` logs: the address, and that it set no handler for SIGTERM."""
    return silenced(_LOG)


@contextlib.contextmanager
def silenced(log: logging.Logger) -> Iterator[None]:
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled
