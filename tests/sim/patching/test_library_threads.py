"""Threads that a library starts may call Ray, and have the virtual clock."""

import time
from multiprocessing.pool import ThreadPool

import pytest
import ray

pytestmark = pytest.mark.usefixtures("local_ray")
double = ray.remote(lambda n: time.sleep(60) or 2 * n)


def doubled(n):
    return ray.get(double.remote(n))


def by_thread_pool(numbers):
    with ThreadPool(2) as pool:
        return pool.map(doubled, numbers)


def by_joblib(numbers):
    joblib = pytest.importorskip("joblib")
    return joblib.Parallel(2, prefer="threads")(map(joblib.delayed(doubled), numbers))


def by_anyio(numbers):
    anyio = pytest.importorskip("anyio")
    return anyio.run(anyio.to_thread.run_sync, ray.get, [double.remote(n) for n in numbers])


def by_tqdm(numbers):
    return pytest.importorskip("tqdm.contrib.concurrent").thread_map(doubled, numbers)


def by_dask(numbers):
    dask = pytest.importorskip("dask")
    calls = map(dask.delayed(doubled), numbers)
    return list(dask.compute(*calls, scheduler="threads", num_workers=2))


@pytest.mark.parametrize("mapped", [by_thread_pool, by_joblib, by_anyio, by_tqdm, by_dask] * 2)
def test_a_librarys_threads_wait_for_tasks_side_by_side(mapped):
    started_s = time.monotonic()
    assert mapped([1, 2]) == [2, 4]
    assert time.monotonic() - started_s == pytest.approx(60, abs=2)
