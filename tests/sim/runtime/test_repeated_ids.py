"""A cluster's ids and pids do not depend on the clusters before it."""

import os
import subprocess
import sys

import pytest
import ray

pytestmark = pytest.mark.usefixtures("simulation")
SCRIPT = "import os, ray; ray.init('auto'); print(os.getpid())"


def ids_of_a_cluster():
    ray.init(num_cpus=2)
    try:
        actor = ray.remote(type("Empty", (), {})).remote()
        pid, context = ray.remote(lambda: os.getpid()).remote(), ray.get_runtime_context()
        ids = [ray.put(1), pid, actor._actor_id, ray.util.placement_group([{"CPU": 1}]).id]
        pids = [ray.get(pid), ray.get(actor.__ray_call__.remote(lambda _: os.getpid()))]
        pids += [int(subprocess.check_output([sys.executable, "-c", SCRIPT])) for _ in range(2)]
        assert len(set(pids)) == 4
        return [each.hex() for each in ids], pids, context.namespace, context.get_worker_id()
    finally:
        ray.shutdown()


def test_each_cluster_gives_out_the_same_ids():
    assert ids_of_a_cluster() == ids_of_a_cluster()


def test_a_ref_that_an_earlier_cluster_pickled_is_refused():
    ray.init(num_cpus=1)
    blob = ray.cloudpickle.dumps(ray.put("old"))
    ray.shutdown()
    ray.init(num_cpus=1)
    try:
        new, old = ray.put("new"), ray.cloudpickle.loads(blob)
        assert old.hex() == new.hex()
        with pytest.raises(ValueError, match="earlier cluster"):
            ray.get(old)
    finally:
        ray.shutdown()
