"""The port on which this process's autoscaler metrics are served.

Ray reads AUTOSCALER_METRIC_PORT once, when its autoscaler's constants are imported, and tests
import the value by name. So one free port is reserved first, and kept for the process's life.
"""

from __future__ import annotations

import atexit
import functools
import os
import socket
from collections.abc import Callable

VARIABLE = "AUTOSCALER_METRIC_PORT"


@functools.cache
def metrics_port() -> int:
    # Bound but not listening: the port stays ours, and a server with SO_REUSEADDR can take it.
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    atexit.register(holder.close)
    return int(holder.getsockname()[1])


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
