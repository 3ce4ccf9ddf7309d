"""What was released keeps working: the names of docs/api.md, and a saved run."""

import inspect
import json
import pathlib
import pkgutil

import pytest

# `fakecluster run --save` of that commit, and what its `fakecluster status` printed for the file.
SAVED = pathlib.Path(__file__).with_name("saved_by_9527431")
STATUSES = json.loads((SAVED / "status.json").read_text())

NAMES = {
    "fakecluster": """FakeCluster Pool FakeClusterError Deadlock WaitTimeout NotSimulated
        AutoscalerError InvariantViolation UnknownName InputError NotOnRealRay""",
    "fakecluster:FakeCluster": """now advance wait_until nodes head status metric events explain
        inject check_liveness expect_autoscaler_error autoscaler address metrics_url""",
    "fakecluster.faults": """Fault Stockout Quota SlowLaunch LostLaunch NeverJoins FailedTermination
        Crash Preempt AutoscalerRestart ConfigChange StaleReports PreemptionRate BootJitter
        SetReplicas SlowNode SlowLink""",
    "fakecluster.scheduling.callables": "Call run_calls CallResults NotEnoughResources",
    "fakecluster.scheduling.workflows": """Arrival Centre Decision Job Placement Study System Vm
        Workload compare default_system heft read_wfformat""",
    "fakecluster.gym": "WorkflowSchedulingEnv",
    "fakecluster.pytest_plugin": "pytest_plugins",
}
ARGUMENTS = {
    "fakecluster:FakeCluster": """pools config autoscaler head_resources max_workers idle_timeout_s
        upscaling_speed update_interval_s system_config autoscaler_env seed backend exact
        invariants""",
    "fakecluster:Pool": """name cpus gpus memory resources labels min_workers max_workers boot_s
        idle_timeout_s priority usd_per_hour""",
}


@pytest.mark.parametrize("path", NAMES)
def test_every_name_is_still_there(path):
    owner = pkgutil.resolve_name(path)
    assert [name for name in NAMES[path].split() if not hasattr(owner, name)] == []


@pytest.mark.parametrize("path", ARGUMENTS)
def test_every_argument_is_still_taken(path):
    taken = inspect.signature(pkgutil.resolve_name(path)).parameters
    assert [name for name in ARGUMENTS[path].split() if name not in taken] == []


@pytest.mark.parametrize("options", STATUSES)
def test_a_saved_run_shows_the_same_status(cli, options):
    assert cli("status", SAVED / "run.json", *options.split()).stdout == STATUSES[options]
