import pytest
import ray

from fakecluster import Deadlock, Pool, WaitTimeout

CAUSE = 'no pool has the resource "GPU"'
FAILING = """
import pytest, ray
from fakecluster import Pool

@pytest.mark.fakecluster([Pool("cpu")])
def test_it(fake_cluster):
    ref = ray.remote(num_gpus=1)(lambda: 0).remote()
    {}
"""


@ray.remote
def work():
    pass


@pytest.mark.fakecluster([Pool("cpu")], autoscaler=["v1", "v2"])
def test_a_deadlock_and_a_timeout_say_why(fake_cluster):
    ref = work.options(num_gpus=1).remote()
    with pytest.raises(WaitTimeout, match=CAUSE):
        fake_cluster.wait_until(fake_cluster.nodes, timeout_s=10)
    with pytest.raises(Deadlock, match=CAUSE):
        ray.get(ref)


@pytest.mark.fakecluster([Pool("cpu")], autoscaler="v2")
def test_a_deadlock_says_that_the_autoscaler_swallowed_an_exception(fake_cluster, monkeypatch):
    from ray.autoscaler.v2.scheduler import ResourceDemandScheduler

    monkeypatch.setattr(ResourceDemandScheduler, "schedule", lambda *_: {}["boom"])
    fake_cluster.expect_autoscaler_error("boom")
    with pytest.raises(Deadlock, match=r"swallowed \d+ exceptions, the last at .*KeyError: 'boom'"):
        ray.get(work.remote())
    assert fake_cluster.explain().codes == {"autoscaler_error"}


def test_a_failure_report_gives_the_cause_once(pytester):
    endings = ["assert False", "ray.get(ref)", "fake_cluster.wait_until(fake_cluster.nodes, 10)"]
    pytester.makepyfile(**{f"test_{n}": FAILING.format(end) for n, end in enumerate(endings)})
    result = pytester.runpytest_subprocess("-rN")
    result.assert_outcomes(failed=3)
    reports = result.stdout.str().split("_ test_it _")[1:]
    assert [report.count(CAUSE) for report in reports] == [1, 1, 1]
