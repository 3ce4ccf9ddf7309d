"""`ray start`: Ray's own command, run in this process, so that its node is simulated."""

from __future__ import annotations

import io
import os
import traceback
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from ray.autoscaler._private.cli_logger import cli_logger

from fakecluster.errors import FakeClusterError
from fakecluster.rayside.stand_ins import do_nothing, refusal
from fakecluster.rayside.takeover.os_calls import exit_code_of
from fakecluster.sim.apart import environment
from fakecluster.sim.patching.table import BriefPatchTable
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime.processes import Process
from fakecluster.sim.world.cloud import HEAD_IP

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_AS_COMMAND = BriefPatchTable()
_AS_COMMAND.value("ray._private.ray_constants:ENABLE_RAY_CLUSTER", True, "Any system may join.")
_AS_COMMAND.value("ray._private.services:get_node_ip_address", lambda *_: HEAD_IP, "No socket.")
_AS_COMMAND.value("ray._common.usage.usage_lib:show_usage_stats_prompt", do_nothing, "No terminal.")


class Answer(NamedTuple):
    exit_code: int
    stdout: str = ""
    stderr: str = ""


def run(host: Host, arguments: list[str], variables: Mapping[str, str], folder: str) -> Answer:
    if "--block" in arguments:
        raise refusal("`ray start --block`")
    stdout, stderr = io.StringIO(), io.StringIO()
    command = Process(environment.extended({}, variables), streams=(stdout, stderr))
    with Patches() as patches:
        patches.enter_context(host.switch.acting_as(command))
        patches.callback(os.chdir, os.getcwd())
        os.chdir(folder)
        patches.callback(vars(cli_logger).update, dict(vars(cli_logger)))  # it gets configured
        patches.enter_context(_AS_COMMAND.applied())
        exit_code = _call(arguments)
    return Answer(exit_code, stdout.getvalue(), stderr.getvalue())


def _call(arguments: list[str]) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from ray.scripts import scripts
    try:
        scripts.start.main(arguments, "ray start")
    except SystemExit as end:
        return exit_code_of(end)
    except FakeClusterError:
        raise
    except Exception:  # as a real process would end
        traceback.print_exc()
    return 1
