"""Turns off token authentication, which demands a token or writes one to the home folder."""

from __future__ import annotations

import os

from ray._private.authentication_test_utils import reset_auth_token_state

from fakecluster.rayside.stand_ins import RayPatchTable
from fakecluster.sim.patching.undo import Patches

PATCHES = RayPatchTable()
_WHY = "It would create or demand a token."
PATCHES.silence("ray._private.worker:ensure_token_if_auth_enabled", _WHY)
PATCHES.silence("ray.cluster_utils:ensure_token_if_auth_enabled", _WHY, since=(2, 61))
PATCHES.silence("ray.cluster_utils:_TestClusterAuthMode.apply", _WHY, since=(2, 61))


def switch_off(patches: Patches, is_real: bool) -> None:
    # Ray's compiled settings read the variable only when told to. After real Ray they stay as
    # they are: a thread that is still draining would abort the process for want of a token.
    if not is_real:
        patches.callback(reset_auth_token_state)
    patches.item(os.environ, "RAY_AUTH_MODE", "disabled")
    reset_auth_token_state()
    PATCHES.apply(patches)
