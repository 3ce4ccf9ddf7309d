"""Keeps Ray from announcing a connection that the user never sees as one."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

_LOG = logging.getLogger("ray._private.worker")


def is_connecting_quietly() -> bool:
    """Such a driver does not print the GCS's notices either: the cluster's events have them."""
    return _LOG.disabled


@contextlib.contextmanager
def connecting_quietly() -> Iterator[None]:
    """Drop what `ray.init` logs: the address, and that it set no handler for SIGTERM."""
    was_disabled, _LOG.disabled = _LOG.disabled, True
    try:
        yield
    finally:
        _LOG.disabled = was_disabled
