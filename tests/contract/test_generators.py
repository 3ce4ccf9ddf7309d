import asyncio
import os
import time

import pytest
import ray
from ray import exceptions as errors

from fakecluster.rayside.versions import release

from .support import error_of, eventually, free, get, pending, run

pytestmark = pytest.mark.usefixtures("one_node")


@ray.remote
def each(*steps):
    for step in steps:
        yield step()


def test_items_arrive_before_the_task_ends(gate):
    stream = each.remote(lambda: "first", gate.wait)
    assert ray.wait([stream], timeout=40) == ([stream], [])
    assert get(next(stream)) == "first"
    assert pending(stream) and not stream.is_finished()
    gate.open()
    assert get(list(stream)) == [ray.get_runtime_context().get_node_id()]
    assert get(stream.completed()) is None and stream.is_finished()


@pytest.mark.skipif(release() >= (2, 54), reason="newer releases answer it")
def test_a_yield_gives_none():
    @ray.remote
    def pages():
        yield repr((yield "one"))
        yield from ["two", "three"]

    assert get(list(pages.remote())) == ["one", "None", "two", "three"]


@pytest.mark.skipif(release() < (2, 54), reason="older releases do not answer it")
def test_a_yield_is_answered_so_a_list_cannot_be_yielded_from():
    @ray.remote(max_retries=0)
    def pages():
        yield type((yield "one")).__name__
        yield from ["two", "three"]

    *made, last = pages.remote()
    assert get(made) == ["one", "StreamingGeneratorStats", "two"]
    assert str(error_of(last).cause) == "'list_iterator' object has no attribute 'send'"


def test_an_exception_is_the_last_item():
    stream = each.remote(int, lambda: 1 / 0, int)
    first, last = stream
    assert get(first) == 0
    assert isinstance(error_of(last), ZeroDivisionError)
    assert get(stream.completed()) is None


def test_a_crash_is_retried_without_repeating_items(gate):
    stream = each.remote(lambda: "a", lambda: "b" if gate.arrive() > 1 else os._exit(1))
    assert get(list(stream)) == ["a", "b"]


def test_a_crash_without_retries_is_the_last_item(gate):
    stream = each.options(max_retries=0).remote(int, lambda: (gate.wait(), os._exit(1)))
    assert get(next(stream)) == 0
    gate.open()
    assert [type(error_of(ref)) for ref in stream] == [errors.WorkerCrashedError]


def test_a_failed_argument_is_the_only_item():
    [only] = each.remote(run.remote(lambda: 1 / 0))
    assert isinstance(error_of(only), ZeroDivisionError)


def test_a_cancelled_generator_ends_in_an_error(gate):
    stream = each.remote(int, gate.wait)
    assert get(next(stream)) == 0
    gate.expect(1)
    ray.cancel(stream)
    assert isinstance(error_of(next(stream)).cause, errors.TaskCancelledError)
    eventually(free, 2)


def test_backpressure_holds_the_generator_back(gate):
    stream = each.options(_generator_backpressure_num_objects=2).remote(*[gate.arrive] * 5)
    gate.expect(2)
    time.sleep(0.5)
    assert gate.arrivals() == 2
    next(stream)
    gate.expect(3)
    assert get(list(stream)) == [2, 3, 4, 5]


@pytest.mark.filterwarnings("ignore")
def test_dynamic_results_come_all_at_once_and_keep_what_preceded_an_error():
    dynamic = each.options(num_returns="dynamic")
    assert get(list(get(dynamic.remote(int, str)))) == [0, ""]
    first, last = get(dynamic.remote(int, lambda: 1 / 0))
    assert get(first) == 0
    assert isinstance(error_of(last), ZeroDivisionError)


def test_actors_stream_to_async_readers():
    @ray.remote
    class Source:
        async def count(self, stop):
            for number in range(stop):
                await asyncio.sleep(0.01)
                yield number

    async def read(stream):
        return [await ref async for ref in stream]

    source = Source.remote()
    assert asyncio.run(read(source.count.remote(3))) == [0, 1, 2]
    assert list(source.count.remote(0)) == []
