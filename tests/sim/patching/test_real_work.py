"""Where simulated code meets what runs in real time, or what is older than the simulation."""

import asyncio
import concurrent.futures
import contextlib
import ctypes
import gc
import http.server
import io
import logging
import multiprocessing
import os
import queue
import subprocess
import sys
import threading
import time
import types

import pytest
import ray
import ray.util.multiprocessing

from fakecluster.sim.kernel.real_waits import RealWaits

pytestmark = pytest.mark.usefixtures("local_ray")


class Registry:
    lock = threading.Lock()
    shared = threading.RLock()
    changed = threading.Condition(shared)


class Packet(ctypes.Structure):
    lock = threading.Lock()  # its metaclass has a __setattr__ of its own


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_process_pool_has_real_time_before_a_timeout():
    with concurrent.futures.ProcessPoolExecutor(1) as pool:
        assert pool.submit(pow, 2, 3).result(timeout=20) == 8


def test_a_child_has_real_time_before_it_is_found_running():
    with subprocess.Popen(["sleep", "0.2"]) as child:
        time.sleep(60)
        assert child.poll() == 0


def test_timeouts_beside_a_real_server_stay_virtual(monkeypatch):
    naps, nap = [], RealWaits._pass_a_moment
    monkeypatch.setattr(RealWaits, "_pass_a_moment", lambda *a: naps.append(1) or nap(*a))
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        assert not threading.Event().wait(3600)
        naps.clear()
        assert not any(threading.Event().wait(3600) for _ in range(100))
        assert naps == []
        server.shutdown()


def test_a_loop_that_only_polls_lets_others_run():
    future, mailbox = ray.remote(lambda: 1).remote().future(), queue.Queue()
    while not future.done():
        pass
    threading.Timer(1, mailbox.put, [future.result()]).start()
    while mailbox.empty():
        pass
    assert mailbox.get() == 1


def test_a_loop_that_works_between_its_polls_takes_little_time():
    commands, started_s = queue.Queue(), time.time()
    assert sum(commands.empty() for _ in range(20_000)) == 20_000
    assert time.time() - started_s < 0.1


def test_a_lock_stays_with_its_condition():
    with Registry.shared:
        Registry.changed.notify()
        assert not Registry.changed.wait(10)


def test_a_worker_forgets_a_stream_that_has_been_closed():
    def wrap_stdout():
        sys.stdout = types.SimpleNamespace(write=sys.stdout.write)

    with io.StringIO() as first, contextlib.redirect_stdout(first):
        ray.get(ray.remote(wrap_stdout).remote())
    with contextlib.redirect_stdout(io.StringIO()) as second:
        ray.get(ray.remote(lambda: print("hello")).remote())
    assert second.getvalue() == "hello\n"


def test_a_lock_of_a_class_that_is_older_than_the_simulation_waits_virtually():
    Registry.lock.acquire()
    started_s = time.time()
    threading.Timer(3600, Registry.lock.release).start()
    assert Registry.lock.acquire(timeout=3601)
    Registry.lock.release()
    assert time.time() - started_s == pytest.approx(3600)


def test_the_thread_pool_of_a_killed_actor_logs_nothing(caplog):
    @ray.remote
    class Host:
        async def run(self):
            await asyncio.to_thread(int)

    actor = Host.remote()
    ray.get(actor.run.remote())
    ray.kill(actor)
    time.sleep(1)
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []


def test_a_test_may_replace_os_environ(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict(os.environ))
        assert ray.get(ray.remote(lambda: 1).remote()) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_process_pool_calls_back_beside_rays_pool():
    answers, rays = queue.Queue(), ray.util.multiprocessing.Pool(2)
    with multiprocessing.Pool(2) as pythons:
        for pool in (rays, pythons, rays, pythons):
            pool.map_async(abs, range(-5, 0), chunksize=2, callback=answers.put)
            assert answers.get(timeout=1) == [5, 4, 3, 2, 1]
            pool.apply_async(int, ["x"], error_callback=answers.put)
            assert isinstance(answers.get(timeout=1), Exception)
    rays.terminate()


def test_asyncio_wait_keeps_the_order_of_its_argument():
    async def numbers():
        tasks = [asyncio.create_task(asyncio.sleep(n % 2, n)) for n in range(40)]
        even, odd = await asyncio.wait(tasks, timeout=0.5)
        odd, _ = await asyncio.wait(odd)
        return [task.result() for task in (*even, odd.pop(), *odd)]

    assert asyncio.run(numbers()) == [*range(0, 40, 2), *range(1, 40, 2)]


def test_a_finalizer_that_the_collector_runs_does_not_move_the_clock():
    class Garbage:
        def __del__(self):
            readings.append(time.monotonic_ns())

    readings = []
    for _ in range(2):
        garbage = Garbage()
        garbage.cycle = garbage
    del garbage
    gc.collect()
    assert len(readings) == 2 and readings[0] == readings[1]


def test_a_dead_actors_failed_coroutine_is_not_reported_later(caplog):
    @ray.remote
    class Careless:
        async def start(self):
            async def fail():
                raise KeyError

            self.cycle, self.task = self, asyncio.create_task(fail())
            await asyncio.sleep(1)

    actor = Careless.remote()
    ray.get(actor.start.remote())
    ray.kill(actor)
    time.sleep(1)
    ray.shutdown()
    gc.collect()
    assert "never retrieved" not in caplog.text
