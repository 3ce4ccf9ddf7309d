"""What ordinary Python finds inside a worker: its threads, loops, streams and its end."""

import asyncio
import contextlib
import contextvars
import io
import signal
import sys
import threading
import time

import pytest
import ray

from .support import Runner, error_of, eventually, get, pending, run

pytestmark = pytest.mark.usefixtures("one_node")


def test_a_worker_has_an_event_loop_on_demand_and_keeps_it():
    def use_the_loop():
        loop = asyncio.get_event_loop()
        return loop.run_until_complete(asyncio.sleep(0, id(loop)))

    actor = Runner.remote()
    assert get(actor.run.remote(use_the_loop)) == get(actor.run.remote(use_the_loop))


def test_only_a_loop_on_the_main_thread_takes_signal_handlers():
    async def handle_a_signal():
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGUSR2, print)
        return loop.remove_signal_handler(signal.SIGUSR2)

    @ray.remote
    class Host:
        async def run(self):
            return await handle_a_signal()

    assert asyncio.run(handle_a_signal()) is True
    assert get(Runner.remote().run.remote(lambda: asyncio.run(handle_a_signal()))) is True
    assert isinstance(error_of(Host.remote().run.remote()), RuntimeError)


@pytest.mark.parametrize("threads", [1, 2])
def test_only_a_plain_actor_takes_calls_on_its_constructors_thread(threads):
    @ray.remote(max_concurrency=threads)
    class Host:
        def __init__(self):
            self.thread = threading.get_ident()

        def is_on_that_thread(self):
            return self.thread == threading.get_ident()

    assert get(Host.remote().is_on_that_thread.remote()) is (threads == 1)


def test_an_async_call_does_not_inherit_the_context_of_the_one_before():
    @ray.remote(max_concurrency=1)
    class Host:
        def __init__(self):
            self.request = contextvars.ContextVar("request", default=0)

        async def swap(self, value):
            seen = self.request.get()
            self.request.set(value)
            await asyncio.sleep(0.05)
            return seen

    actor = Host.remote()
    assert get([actor.swap.remote(value) for value in (1, 2, 3)]) == [0, 0, 0]


def test_an_exit_in_a_background_coroutine_silences_the_actor_and_spares_the_driver(gate):
    @ray.remote
    class Host:
        async def doom(self):
            async def leave():
                await asyncio.sleep(0.2)
                gate.arrive()
                sys.exit(1)

            self.background = asyncio.create_task(leave())

    actor = Host.remote()
    get(actor.doom.remote())
    gate.expect(1)
    assert pending(actor.doom.remote())
    ray.kill(actor)


def test_a_redirected_stream_stays_in_its_worker(gate):
    def write_between_waits(text):
        with contextlib.redirect_stdout(io.StringIO()) as stream:
            gate.wait()
            print(text, end="")
        return stream.getvalue()

    before, refs = sys.stdout, [run.remote(write_between_waits, text) for text in "ab"]
    gate.expect(2)
    assert sys.stdout is before
    gate.open()
    assert get(refs) == ["a", "b"]


def test_a_cancel_does_not_cut_a_sleep_short(gate):
    ref = run.remote(lambda: gate.arrive() and time.sleep(3))
    gate.expect(1)
    time.sleep(0.2)
    ray.cancel(ref)
    assert pending(ref)
    assert isinstance(error_of(ref), ray.exceptions.TaskCancelledError)


def test_only_an_exception_of_the_body_is_retried(gate):
    patient = run.options(retry_exceptions=True, max_retries=-1)
    assert isinstance(error_of(patient.remote(abs, run.remote(lambda: 1 / 0))), ZeroDivisionError)
    assert isinstance(
        error_of(patient.remote(lambda: (gate.arrive(), (n for n in "ab")))), TypeError
    )
    assert gate.arrivals() == 1


def test_del_runs_at_a_graceful_end_and_not_after_a_kill(tmp_path):
    @ray.remote
    class Journal:
        name = flush_s = None  # Ray's own ActorClass object inherits __del__

        def __init__(self, name, flush_s):
            self.name, self.flush_s = name, flush_s

        def __del__(self):
            if self.flush_s:
                time.sleep(self.flush_s)
            if self.name:
                (tmp_path / self.name).touch()

    killed, released = Journal.remote("killed", 0), Journal.remote("released", 0.5)
    get([actor.__ray_ready__.remote() for actor in (killed, released)])
    ray.kill(killed)
    del released
    eventually(lambda: [path.name for path in tmp_path.iterdir()], ["released"])


@pytest.mark.parametrize("ending", [lambda: sys.exit(3), lambda: time.sleep(20)])
def test_del_cannot_keep_an_actors_resources_or_reach_the_driver(ending):
    @ray.remote(resources={"disk": 4})
    class Holder:
        is_made = False

        def __init__(self):
            self.is_made = True

        def __del__(self):
            if self.is_made:
                ending()

    get(Holder.remote().__ray_ready__.remote())
    assert ray.get(run.options(resources={"disk": 4}).remote(int), timeout=15) == 0


def test_each_thread_of_an_actor_has_its_own_event_loop(gate):
    def use_a_loop():
        try:
            loop = asyncio.get_event_loop()
        except RuntimeError:
            asyncio.set_event_loop(loop := asyncio.new_event_loop())
        loop.run_until_complete(asyncio.to_thread(gate.wait))
        return id(loop)

    actor = Runner.options(max_concurrency=2).remote()
    refs = [actor.run.remote(use_a_loop) for _ in range(2)]
    gate.expect(2)
    gate.open()
    assert len(set(get(refs))) == 2
