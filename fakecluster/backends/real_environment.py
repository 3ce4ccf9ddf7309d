"""The environment that keeps real Ray on this machine. It imports no Ray."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping

from fakecluster.backends import metrics_port

_SETTINGS: Mapping[str, str | None] = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: loopback, with no discovery
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",  # or Ray writes a token to the home folder
    "TPU_VISIBLE_CHIPS": "",  # on finding a chip, Ray asks a metadata address about it
    "DASHBOARD_METRIC_PORT": "0",
    # A shell that is set up for some other cluster must not steer ours.
    "RAY_ADDRESS": None,
    "RAY_API_SERVER_ADDRESS": None,
    "RAY_REDIS_ADDRESS": None,
    "RAY_GCS_SERVER_PORT": None,
    "RAY_OVERRIDE_RESOURCES": None,
    "RAY_OVERRIDE_LABELS": None,
    "RAY_OVERRIDE_NODE_ID_FOR_TESTING": None,
}


def prepare() -> Callable[[], None]:
    """Set what Ray reads when it is imported. The result puts it all back.

    Calls may nest. The backend calls it too, and patches what an earlier import has already read.
    """
    return set_variables({**_SETTINGS, metrics_port.VARIABLE: str(metrics_port.metrics_port())})


def set_variables(values: Mapping[str, str | None]) -> Callable[[], None]:
    """Set environment variables, or with None remove them. The result puts them back."""
    before = {name: os.environ.get(name) for name in values}
    _assign(values)
    return lambda: _assign(before)


def _assign(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
