"""Turns off token authentication, which demands a token or writes one to the home folder."""

from __future__ import annotations

import os

from ray._private.authentication_test_utils import reset_auth_token_state

from fakecluster.rayside import versions
from fakecluster.rayside.stand_ins import do_nothing
from fakecluster.sim.patching.undo import Patches


def switch_off(patches: Patches, is_real: bool) -> None:
    # Ray's compiled settings read the variable only when told to. After real Ray they stay as
    # they are: a thread that is still draining would abort the process for want of a token.
    if not is_real:
        patches.callback(reset_auth_token_state)
    patches.item(os.environ, "RAY_AUTH_MODE", "disabled")
    reset_auth_token_state()
    for owner, name in versions.auth_hooks():
        patches.attribute(owner, name, do_nothing)
