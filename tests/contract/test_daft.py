"""The rules of Daft, whose scheduler and engine run on threads of compiled code."""

import asyncio
import os

import pytest
import ray

pytestmark = pytest.mark.daft


@pytest.fixture(scope="module")
def daft(cluster):
    """Its runner is chosen once in a process, and so serves the whole file."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DO_NOT_TRACK", "1")
        patch.setenv("DAFT_PROGRESS_BAR", "0")
        import daft

        for _ in range(2):
            cluster.add_node(num_cpus=1)
        daft.set_runner_ray(noop_if_initialized=True)
        yield daft


def test_a_shuffle_spans_two_nodes(daft):
    rows = daft.range(100, partitions=4).with_column("odd", daft.col("id") % 2)
    sums = rows.groupby("odd").sum("id").sort("odd")
    assert sums.to_pydict() == {"odd": [0, 1], "id": [2450, 2500]}


def test_a_function_runs_in_a_worker(daft):
    @daft.func
    def place(_: int) -> str:
        return (
            f"{os.environ.get('DAFT_FLOTILLA_WORKER')} {ray.get_runtime_context().get_actor_id()}"
        )

    [found] = daft.range(1).select(place(daft.col("id"))).to_pydict()["id"]
    assert found.startswith("1 ") and not found.endswith("None")


def test_a_coroutine_runs_under_a_limit(daft):
    @daft.func
    async def double(number: int) -> int:
        await asyncio.sleep(0.5)
        return 2 * number

    doubled = daft.range(10).limit(3).select(double(daft.col("id")))
    assert sorted(doubled.to_pydict()["id"]) == [0, 2, 4]
