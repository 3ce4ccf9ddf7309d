"""Whatever happens to a full object store, every wait ends and its books balance."""

import gc
import random
import subprocess
import time

import pytest
import ray

from fakecluster import FakeCluster, Pool, faults

np = pytest.importorskip("numpy")

STORE = {"object_store_memory": 1_000_000}
POOLS = [Pool("cpu", cpus=3, resources=STORE, min_workers=3, max_workers=3)]


@ray.remote(max_retries=-1)
def combine(size, seconds, *inputs):
    time.sleep(seconds)
    return np.full(size // 8, 1 + sum(int(each[0]) for each in inputs))


@pytest.mark.parametrize("seed", range(3))
def test_random_work_on_small_stores_gives_the_right_values_and_leaves_them_empty(seed):
    draws, config = random.Random(seed), {"automatic_object_spilling_enabled": seed != 2}
    with FakeCluster(POOLS, head_resources=STORE, seed=seed % 2, system_config=config) as cluster:
        expected, arrays = {ray.put(np.full(30_000, 1)): 1}, []
        for _ in range(60):
            refs = draws.sample(list(expected), min(len(expected), draws.randint(1, 3)))
            step = draws.random()
            if step < 0.6:
                size = draws.choice([8, 150_000, 300_000, 450_000, 1_200_000])
                made = combine.remote(size, draws.uniform(0, 2), *refs)
                expected[made] = 1 + sum(expected[ref] for ref in refs)
            elif step < 0.75:
                arrays = [*arrays[-1:], ray.get(refs[0])]
                assert arrays[-1][0] == expected[refs[0]]
            elif step < 0.85:
                ray.wait(refs, timeout=draws.choice([0, 1]))
            elif step < 0.95 and len(expected) > 1:
                del expected[refs[0]]
            elif workers := cluster.nodes():
                cluster.inject(faults.Crash(draws.choice(workers).name))
        assert [int(ray.get(ref)[0]) for ref in expected] == list(expected.values())

        stores = cluster._cluster.world.stores
        assert any(store.spills.count or store.fallback_bytes for store in stores.values())
        del expected, arrays, refs, made
        gc.collect(1)
        cluster.advance(60)
        books = [
            (s.used_bytes, s.fallback_bytes, s.object_count, len(s.spilled))
            for s in stores.values()
        ]
        assert set(books) == {(0, 0, 0, 0)}
        assert all(node.idle for node in cluster.nodes())


def test_explain_notes_a_store_that_has_overflowed():
    with FakeCluster(head_resources=STORE) as cluster:
        _array = ray.get(ray.put(np.zeros(2**21, "uint8")))
        assert cluster.now == pytest.approx(2, abs=0.1)
        [note] = cluster.explain().notes
        assert (
            note
            == "The object store of head is full: 2 MiB did not fit, and is mapped from its disk"
        )


def test_the_ray_memory_command_shows_what_has_spilled():
    pytest.importorskip("grpc")
    with FakeCluster(head_resources=STORE) as cluster:
        ref = ray.put(bytes(2**21))
        cluster.advance(2)
        text = subprocess.check_output("ray memory --units MB", shell=True, text=True)
    assert ref.hex() in text
    assert "Spilled 2 MiB, 1 objects" in text
