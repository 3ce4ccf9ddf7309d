import pathlib
import subprocess
import sys

SUITE = pathlib.Path(__file__).parent.parent / "autoscaler" / "test_scaling.py"
SABOTAGE = """
from ray.autoscaler._private.resource_demand_scheduler import ResourceDemandScheduler as V1
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler as V2

V1.get_nodes_to_launch = lambda *args, **kwargs: ({}, [])
V2._sched_resource_requests = staticmethod(lambda *args, **kwargs: [])
"""


def test_the_suite_fails_when_rays_schedulers_are_broken(tmp_path, monkeypatch):
    (tmp_path / "sabotage.py").write_text(SABOTAGE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    flags = ["-q", "-p", "sabotage", "-p", "no:cacheprovider", "-k", "slow_boot or idle_timeout"]

    result = subprocess.run(
        [sys.executable, "-m", "pytest", str(SUITE), *flags], capture_output=True, text=True
    )

    assert result.stdout.splitlines()[-1].startswith("4 failed,")
