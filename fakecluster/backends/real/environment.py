"""The environment that keeps real Ray on this machine. It imports no Ray."""

from __future__ import annotations

import os
from collections.abc import Callable

from fakecluster.backends import metrics_port
from fakecluster.sim.patching.undo import Patches

_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: loopback, with no discovery
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",  # or Ray writes a token to the home folder
    "TPU_VISIBLE_CHIPS": "",  # on finding a chip, Ray asks a metadata address about it
    "DASHBOARD_METRIC_PORT": "0",
}
# A shell that is set up for some other cluster must not steer ours.
_REMOVED = (
    "RAY_ADDRESS",
    "RAY_API_SERVER_ADDRESS",
    "RAY_REDIS_ADDRESS",
    "RAY_GCS_SERVER_PORT",
    "RAY_OVERRIDE_RESOURCES",
    "RAY_OVERRIDE_LABELS",
    "RAY_OVERRIDE_NODE_ID_FOR_TESTING",
)


def prepare() -> Callable[[], None]:
    """Set what Ray reads when it is imported. The result puts it all back.

    Calls may nest. The backend calls it too, and patches what an earlier import has already read.
    """
    with Patches() as patches:
        for name, value in _SETTINGS.items():
            patches.item(os.environ, name, value)
        patches.item(os.environ, metrics_port.VARIABLE, str(metrics_port.metrics_port()))
        for name in _REMOVED:
            patches.item(os.environ, name, "")  # so that undoing restores it, or its absence
            del os.environ[name]
        return patches.pop_all().close
