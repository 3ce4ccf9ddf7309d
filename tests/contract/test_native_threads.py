"""The rules of threads that compiled code starts."""

import asyncio
import ctypes
import hashlib
import os
import sys
import time

import pytest
import ray

from .support import Runner, error_of, get, run

pytestmark = [
    pytest.mark.usefixtures("one_node"),
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who started a thread"),
]
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])


class NativeThread:
    def __init__(self, function):
        def keep_result(_):
            self._result = function()

        self._id = ctypes.c_ulong()
        self._body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(keep_result)
        ctypes.CDLL(None).pthread_create(ctypes.byref(self._id), None, self._body, None)

    def join(self):
        ctypes.CDLL(None).pthread_join(self._id, None)
        return self._result


def natively(function):
    return NativeThread(function).join()


def worker_id():
    return ray.get_runtime_context().get_worker_id()


def colour():
    return os.environ.get("COLOUR")


def pid():
    return os.getpid()


def actor_of(colour):
    return Runner.options(num_cpus=0, runtime_env={"env_vars": {"COLOUR": colour}}).remote()


def test_it_belongs_to_the_task_or_driver_that_started_it():
    assert natively(worker_id) == worker_id()
    assert get(run.remote(lambda: natively(lambda: natively(worker_id)) == worker_id()))


@pytest.mark.parametrize("ask", [worker_id, colour, pid])
def test_it_belongs_to_its_actor_while_another_one_runs(ask):
    def start():
        reader, writer = os.pipe()
        return writer, NativeThread(lambda: os.read(reader, 1) and ask())

    @ray.remote(num_cpus=0, runtime_env={"env_vars": {"COLOUR": "red"}})
    class Engine:
        def __init__(self):
            self.writer, self.thread = start()

        def ask(self):
            return ask()

        def ask_its_thread(self):
            os.write(self.writer, b"x")
            return self.thread.join()

    engine, other = Engine.remote(), actor_of("blue")
    own, others = get([engine.ask.remote(), other.run.remote(natively, ask)])
    assert get(engine.ask_its_thread.remote()) == own != others


def test_many_new_ones_each_find_their_actor():
    def ask_on_many():
        threads = [NativeThread(colour) for _ in range(40)]
        return {thread.join() for thread in threads}

    assert get(actor_of("red").run.remote(ask_on_many)) == {"red"}


def test_its_actor_can_read_the_stream_that_it_asked_for():
    def read_stream():
        letters = ray.remote(lambda: (yield from (each for each in "abc")))
        return "".join(map(ray.get, natively(letters.remote)))

    assert get(actor_of("red").run.remote(read_stream)) == "abc"


def test_it_waits_for_a_slow_task_while_its_actor_waits_for_it():
    def wait_natively():
        return natively(lambda: get(run.remote(lambda: time.sleep(2) or "done")))

    assert get(actor_of("red").run.remote(wait_natively)) == "done"


def test_it_has_the_clock_of_its_actor():
    def lag_s():
        return natively(lambda: time.time()) - time.time()

    assert abs(get(actor_of("red").run.remote(lag_s))) < 10


def test_its_computation_does_not_outlast_a_generous_timeout():
    @ray.remote(num_cpus=0)
    class Engine:
        async def digest(self):
            loop = asyncio.get_running_loop()
            future = loop.create_future()

            def compute():
                digest = hashlib.pbkdf2_hmac("sha256", b"a", b"b", 300_000)
                loop.call_soon_threadsafe(future.set_result, digest)

            self.thread = NativeThread(compute)
            return await asyncio.wait_for(future, 30)

    assert len(get(Engine.remote().digest.remote())) == 32


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_its_exit_ends_its_actor_alone():
    error = error_of(actor_of("red").run.remote(natively, lambda: os._exit(1)))
    assert isinstance(error, ray.exceptions.ActorDiedError)
