import os

import pytest
import ray
from ray.util import placement_group, remove_placement_group

from fakecluster.rayside.versions import release

from .support import Runner, eventually, free, get, inside, pending, run

pytestmark = pytest.mark.usefixtures("one_node")


@pytest.fixture
def seen():
    def seen():
        return sorted(map(int, ray.get_gpu_ids())), os.environ.get("CUDA_VISIBLE_DEVICES")

    eventually(lambda: free("GPU"), 2)
    return seen


def test_a_task_sees_only_its_own_gpus(seen):
    assert get(run.options(num_gpus=2).remote(seen)) == ([0, 1], "0,1")
    assert get(run.remote(seen))[0] == []


def test_a_runtime_env_may_keep_ray_from_confining_a_worker(seen):
    env_vars = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
    task = run.options(num_gpus=2, runtime_env={"env_vars": env_vars})
    assert get(task.remote(seen)) == ([0, 1], None)


def test_devices_have_the_names_that_the_worker_was_given(seen):
    task = run.options(num_gpus=1, runtime_env={"env_vars": {"CUDA_VISIBLE_DEVICES": "6,7"}})
    assert get(task.remote(seen)) == ([6], "6")


@pytest.mark.skipif(release() < (2, 61), reason="Ray 2.55 raises IndexError for an empty list")
def test_a_worker_may_be_given_no_device_at_all(seen):
    hidden = {"env_vars": {"CUDA_VISIBLE_DEVICES": ""}}
    assert get(run.options(num_gpus=2, runtime_env=hidden).remote(seen)) == ([], "")
    on_zero = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1"}}
    assert get(run.options(runtime_env=on_zero).remote(seen)) == ([], "")


def test_fractions_share_a_device_and_never_span_two(seen):
    actors, devices = [], []
    for share in (0.6, 0.6, 0.3):
        actors.append(Runner.options(num_cpus=0, num_gpus=share).remote())
        devices.append(get(actors[-1].run.remote(seen)))
    assert devices == [([0], "0"), ([1], "1"), ([0], "0")]
    eventually(lambda: free("GPU"), 0.5)
    split = run.options(num_gpus=0.5).remote(seen)
    assert pending(split)
    del actors[1]
    assert get(split) == ([1], "1")


def test_a_bundle_has_its_own_device_and_plain_resource_names(seen):
    group = placement_group([{"GPU": 1, "CPU": 1}] * 2)
    in_bundle = [run.options(num_gpus=1, **inside(group, index)) for index in (0, 1)]
    assert sorted(get([task.remote(seen) for task in in_bundle])) == [([0], "0"), ([1], "1")]

    def assigned():
        context = ray.get_runtime_context()
        return context.get_assigned_resources(), len(context.get_accelerator_ids()["GPU"])

    assert get(in_bundle[1].remote(assigned)) == ({"CPU": 1, "GPU": 1}, 1)
    remove_placement_group(group)


def test_more_than_one_gpu_must_be_whole():
    with pytest.raises(ValueError, match="whole numbers"):
        run.options(num_gpus=1.5).remote(print)
