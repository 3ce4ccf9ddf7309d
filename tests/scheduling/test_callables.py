import time

import pytest

from fakecluster import FakeCluster, Pool
from fakecluster.scheduling.callables import Call, NotEnoughResources, run_calls

ONE_NODE = pytest.mark.fakecluster(
    pools=[Pool("node", cpus=4, memory="8GB", min_workers=1, max_workers=1)]
)


@ONE_NODE
def test_calls_start_in_the_order_of_the_priority_example(fake_cluster):
    def job(name, needs, cpus, gigabytes, seconds):
        return Call(
            name, lambda: time.sleep(seconds), needs=needs, cpus=cpus, memory=gigabytes * 10**9
        )

    results = run_calls(
        [
            job("X", ["a", "b", "c"], 1, 6, 5),
            job("Y", ["d", "e"], 1, 1, 5),
            job("a", [], 1, 1, 10),
            job("b", [], 1, 1, 10),
            job("c", [], 2, 2, 10),
            job("d", [], 2, 4, 30),
            job("e", ["a"], 2, 2, 10),
        ]
    )
    first_s = results.start_s["d"]
    starts = {name: round(start_s - first_s) for name, start_s in results.start_s.items()}
    assert starts == {"d": 0, "a": 0, "b": 0, "c": 10, "e": 20, "X": 30, "Y": 30}


@ONE_NODE
def test_results_flow_on_and_a_failure_blocks_only_its_dependents(fake_cluster):
    shared, broken = Call("shared", int, ["4"]), Call("broken", int, ["four"])
    total = Call("total", lambda parts: sum(parts["all"]), [{"all": [shared, shared, 1]}])
    results = run_calls([total, Call("after", str, [broken]), Call("old", print, done=True)])
    assert results.values == {"shared": 4, "total": 9}
    assert isinstance(results.failed["broken"], ValueError)
    assert results.blocked == ["after"]


@pytest.mark.fakecluster(pools=[Pool("cpu", cpus=1, boot_s=30)], autoscaler=["v1", "v2"])
def test_waiting_calls_scale_the_cluster_up_to_their_limit(fake_cluster):
    results = run_calls([Call(f"job-{n}", lambda: time.sleep(100)) for n in range(6)], cpus=3)
    assert len(fake_cluster.nodes("cpu")) == 3
    assert 30 + 2 * 100 < max(results.finish_s.values()) < 30 + 3 * 100


@ONE_NODE
def test_a_call_that_can_never_fit_gets_not_enough_resources(fake_cluster):
    with pytest.raises(NotEnoughResources, match="wide"):
        run_calls([Call("wide", print, cpus=3)], cpus=2)
    results = run_calls([Call("gpu", int, gpus=1), Call("ok", int)], strict=True, patience_s=60)
    assert isinstance(results.failed["gpu"], NotEnoughResources)
    assert results.values == {"ok": 0}


@pytest.mark.real_ray
def test_real_ray_scales_up_for_waiting_calls_and_runs_them_in_order():
    first, second = Call("first", int, ["1"]), Call("second", int, ["2"])
    calls = [Call("far", sum, [[first, second]]), Call("near", str, [Call("only", int, ["3"])])]
    with FakeCluster([Pool("cpu", max_workers=1)], update_interval_s=1, backend="real"):
        results = run_calls(calls, patience_s=120)
    assert list(results.start_s) == ["only", "near", "first", "second", "far"]
    assert (results.values["near"], results.values["far"]) == ("3", 3)
