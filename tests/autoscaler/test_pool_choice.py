"""Which pool is launched for a demand, and why."""

import pytest

from fakecluster import Pool, faults

from .support import GIB, HOUR_S, by_version, launched, on_both, on_v1, on_v2, since, submit


@pytest.mark.any_clock
@on_both(Pool("large", cpus=8), Pool("small", cpus=2), Pool("medium", cpus=4), update_interval_s=1)
@pytest.mark.parametrize(("cpus", "pool"), [(1, "small"), (3, "medium"), (5, "large")])
def test_the_pool_that_one_task_fills_best_is_chosen(fake_cluster, eventually, cpus, pool):
    submit(CPU=cpus)
    eventually(lambda: launched(fake_cluster), {pool: 1})


@on_both(Pool("small", cpus=2), Pool("large", cpus=8))
@pytest.mark.parametrize(
    ("tasks", "pools"),
    [(5, {"small": 3}), (6, {"large": 1}), (8, {"large": 1}), (10, {"large": 1, "small": 1})],
)
def test_a_larger_pool_is_chosen_once_the_work_fills_enough_of_it(fake_cluster, tasks, pools):
    # v2 scores all of a node's resources, and a pool's configuration names only its CPUs.
    submit(tasks)
    fake_cluster.advance(20)
    assert launched(fake_cluster) == pools


@pytest.mark.any_clock
@on_both(Pool("small", memory="2GiB"), Pool("large", memory="4GiB"), update_interval_s=1)
def test_memory_chooses_the_pool(fake_cluster, eventually):
    submit(CPU=1, memory=3 * GIB)
    eventually(lambda: launched(fake_cluster), {"large": 1})


@on_both(Pool("cpu"), Pool("tpu", resources={"TPU": 4}))
def test_an_accelerator_is_a_plain_number(fake_cluster):
    submit(TPU=4)
    fake_cluster.advance(10)
    assert launched(fake_cluster) == {"tpu": 1}


GPU_OR_ROOMY = Pool("gpu", cpus=1, gpus=1), Pool("cpu", cpus=64, resources={"disk": 1})


@pytest.mark.any_clock
@on_both(*GPU_OR_ROOMY, update_interval_s=1)
def test_work_without_gpus_spares_a_gpu_pool_that_it_would_fill_better(fake_cluster, eventually):
    submit(CPU=1)
    eventually(lambda: launched(fake_cluster), {"cpu": 1})


@on_both(*GPU_OR_ROOMY, autoscaler_env={"AUTOSCALER_CONSERVE_GPU_NODES": 0})
def test_gpu_pools_are_not_spared_when_that_is_switched_off(fake_cluster):
    submit(CPU=1)
    fake_cluster.advance(10)
    assert launched(fake_cluster) == {"gpu": 1}


@on_both(Pool("gpu", cpus=1, gpus=1))
def test_work_without_gpus_gets_a_gpu_node_if_there_is_no_other(fake_cluster):
    submit(CPU=1)
    fake_cluster.advance(10)
    assert launched(fake_cluster) == {"gpu": 1}


@on_both(Pool("gpu", cpus=4, gpus=1), Pool("cpu", cpus=3))
def test_a_gpu_node_that_gpu_work_needs_also_takes_the_other_work(fake_cluster):
    submit(CPU=1, GPU=1)
    submit(3)
    fake_cluster.advance(10)
    assert launched(fake_cluster) == {"gpu": 1}


@on_both(Pool("none", resources={"GPU": 0}), Pool("roomy", cpus=4))
def test_a_pool_that_states_zero_gpus_is_no_gpu_pool(fake_cluster):
    submit(CPU=1)
    fake_cluster.advance(10)
    assert launched(fake_cluster) == {"none": 1}


@on_both(
    Pool("both", cpus=8, resources={"disk": 8}),
    Pool("cpu"),
    Pool("disk", cpus=0, resources={"disk": 1}),
)
def test_a_pool_that_serves_more_kinds_of_demand_beats_those_that_fit_better(fake_cluster):
    submit(CPU=1)
    submit(disk=1)
    fake_cluster.advance(10)
    assert launched(fake_cluster) == {"both": 1}


@on_both(
    Pool("lopsided", cpus=4, resources={"disk": 40}), Pool("even", cpus=6, resources={"disk": 6})
)
def test_the_least_used_resource_decides_between_pools(fake_cluster):
    submit(CPU=4, disk=4)
    fake_cluster.advance(10)
    assert launched(fake_cluster) == {"even": 1}


@on_both(
    Pool("roomy", cpus=4, resources={"disk": 1}),
    Pool("close", cpus=2, resources={"disk": 1}),
    Pool("cluttered", cpus=2, resources={"disk": 1, "tape": 1}),
)
def test_among_pools_with_an_unused_resource_the_average_use_decides(fake_cluster):
    submit(CPU=2)
    fake_cluster.advance(10)
    assert launched(fake_cluster) == {"close": 1}


@on_both(Pool("a"), Pool("c"), Pool("b"))
def test_equal_pools_are_told_apart_by_name_or_by_their_order(fake_cluster):
    submit(2)
    fake_cluster.advance(20)
    assert launched(fake_cluster) == by_version(fake_cluster, v1={"c": 2}, v2={"a": 1, "c": 1})


@on_both(Pool("best", max_workers=1), Pool("next", cpus=4), Pool("off", max_workers=0))
def test_the_next_best_pool_is_used_when_the_best_is_at_its_maximum(fake_cluster):
    submit(2)
    fake_cluster.advance(10)
    assert launched(fake_cluster) == {"best": 1, "next": 1}


@since(2, 56)
@on_v2(Pool("low"), Pool("high", priority=5, max_workers=2), Pool("roomy", cpus=9, priority=9))
def test_priority_decides_only_between_pools_that_fit_equally_well(fake_cluster):
    submit(3)
    fake_cluster.advance(20)
    assert launched(fake_cluster) == {"high": 2, "low": 1}


@since(2, 56)
@on_v2(Pool("spot", priority=1), Pool("steady"), update_interval_s=100, idle_timeout_s=10 * HOUR_S)
def test_a_pool_that_timed_out_loses_its_priority_for_ten_minutes(fake_cluster):
    with fake_cluster.inject(faults.NeverJoins("spot")):
        submit()
        fake_cluster.advance(HOUR_S + 400)
    submit()
    fake_cluster.advance(300)
    assert launched(fake_cluster) == {"spot": 1, "steady": 2}
    fake_cluster.advance(300)
    submit()
    fake_cluster.advance(100)
    assert launched(fake_cluster) == {"spot": 2, "steady": 2}


@on_v1(Pool("cpu", max_workers=5))
def test_a_pools_memory_is_learned_from_its_first_node(fake_cluster):
    submit(2, CPU=1, memory=GIB)
    fake_cluster.advance(20)
    assert launched(fake_cluster) == {}
    submit()
    fake_cluster.advance(20)
    assert launched(fake_cluster) == {"cpu": 3}
