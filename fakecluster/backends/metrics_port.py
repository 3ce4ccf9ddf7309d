"""The port on which this process's autoscaler metrics are served.

Ray reads AUTOSCALER_METRIC_PORT once, when its autoscaler's constants are imported, and tests
import the value by name. So one free port is reserved first, and kept for the process's life.
"""

from __future__ import annotations

import atexit
import os
import socket
from collections.abc import Callable

VARIABLE = "AUTOSCALER_METRIC_PORT"
_port: int | None = None


def metrics_port() -> int:
    return _port or reserve_metrics_port(0)


def reserve_metrics_port(port: int) -> int:
    """Use this port from now on, or a free one for 0. Raises OSError if it cannot be had."""
    global _port
    # Bound but not listening: the port stays ours, and a server with SO_REUSEADDR can take it.
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    atexit.register(holder.close)
    holder.bind(("127.0.0.1", port))
    _port = int(holder.getsockname()[1])
    return _port


def announce_metrics_port() -> Callable[[], None]:
    """Set the variable, even if it is set: xdist workers inherit the controller's value.

    The result puts the old value back.
    """
    previous = os.environ.get(VARIABLE)
    os.environ[VARIABLE] = str(metrics_port())

    def undo() -> None:
        if previous is None:
            os.environ.pop(VARIABLE, None)
        else:
            os.environ[VARIABLE] = previous

    return undo
