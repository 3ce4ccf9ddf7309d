"""A pool of compiled threads serves every worker here, where each real one has its own."""

import ctypes
import gc
import os
import sys
import threading
import time

import pytest
import ray

from fakecluster import FakeCluster, NotSimulated
from fakecluster.sim.patching import callers, threads

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who started a thread"),
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture(autouse=True)
def cluster():
    with FakeCluster(head_resources={"CPU": 2}) as cluster:
        yield cluster


def worker_id():
    return ray.get_runtime_context().get_worker_id()


@ray.remote
class Engine:
    def start(self, function):
        """Returns the thread's id. Its body is never freed, as it may outlive the actor."""
        thread, body = ctypes.c_ulong(), ctypes.CFUNCTYPE(None, ctypes.c_void_p)(function)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(body))
        ctypes.CDLL(None).pthread_create(ctypes.byref(thread), None, body, None)
        return thread.value

    def give_work(self, writer, thread):
        os.write(writer, b"x")
        ctypes.CDLL(None).pthread_join(ctypes.c_ulong(thread), None)
        return worker_id()


@pytest.fixture
def orphan(cluster, tmp_path):
    """A thread whose actor has ended. Once it is given work, it writes down whom it serves."""
    reader, writer = os.pipe()
    answer = tmp_path / "answer"

    def serve(_):
        os.read(reader, 1)
        try:
            ray.put(0)
            answer.write_text(worker_id())
        except NotSimulated as error:
            answer.write_text(str(error))

    engine = Engine.remote()
    thread = ray.get(engine.start.remote(serve))
    ray.kill(engine)
    cluster.advance(1)
    yield writer, thread, answer
    os.close(reader), os.close(writer)


def test_a_pool_that_outlives_its_worker_serves_the_one_that_waits_for_it(orphan):
    writer, thread, answer = orphan
    assert ray.get(Engine.remote().give_work.remote(writer, thread)) == answer.read_text()


def test_the_death_of_its_worker_leaves_the_collector_on():
    engine = Engine.remote()
    reader, writer = os.pipe()
    thread = ray.get(engine.start.remote(lambda _: os.read(reader, 1) and os._exit(1)))
    hook = sys.unraisablehook
    with pytest.raises(ray.exceptions.ActorDiedError):
        ray.get(engine.give_work.remote(writer, thread))
    os.close(reader), os.close(writer)
    assert gc.isenabled() and sys.unraisablehook is hook


def test_a_thread_that_has_joined_a_worker_dies_quietly_with_it(cluster):
    kernel, reported, joined = callers.active, [], threading.Event()
    engine = Engine.remote()
    pid = ray.get(engine.__ray_call__.remote(lambda _: os.getpid()))
    worker = cluster._cluster.session.runtime.workers.by_pid[pid]

    def join_and_wait():
        kernel.join_in(worker)
        joined.set()
        kernel.sleep(1e6)

    thread = threading.Thread(target=join_and_wait, daemon=True)
    thread._invoke_excepthook = reported.append
    with kernel.visit():  # so that it starts as a real thread, as one that a library's pool starts
        threads._real_start(thread)
    while not joined.is_set():
        time.sleep(1)
    ray.kill(engine)
    time.sleep(1)
    thread.join()
    assert reported == []
