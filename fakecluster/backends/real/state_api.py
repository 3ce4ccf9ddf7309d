"""Starts the server behind `ray.util.state` when it is first asked for.

It takes seconds to start and few tests need it. Until then the GCS names a stand-in, which
redirects to the real one, so tasks and `ray list` find it just as the driver does.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from ray._private import ray_constants

from fakecluster import loopback
from fakecluster.backends.real.wall_clock import Timeline

_KEY = ray_constants.DASHBOARD_ADDRESS.encode()
_NAMESPACE = ray_constants.KV_NAMESPACE_DASHBOARD


class StateApi:
    def __init__(self, gcs: Any, timeline: Timeline, start_server: Callable[[], None]) -> None:
        self._gcs = gcs
        self._timeline = timeline
        self._start_server = start_server
        self._started = False
        self._lock = threading.Lock()
        self._stand_in = loopback.Server(self._redirect).in_a_thread()
        gcs.internal_kv_put(_KEY, self._stand_in.address.encode(), True, _NAMESPACE)

    def close(self) -> None:
        self._stand_in.close()
        with self._lock:  # a start that is under way must be over before its processes are ended
            self._started = True

    def _redirect(self, path: str, _body: bytes) -> loopback.Reply:
        try:
            with self._lock:
                if not self._started:
                    self._start_server()
                    self._started = True
                self._timeline.wait_until(
                    lambda: self._address() != self._stand_in.address, "the state API to start"
                )
                return loopback.Reply(307, headers={"Location": f"http://{self._address()}{path}"})
        except Exception as error:
            return loopback.Reply(503, f"The state API did not start: {error}".encode())

    def _address(self) -> str:
        return str(self._gcs.internal_kv_get(_KEY, _NAMESPACE, timeout=10).decode())
