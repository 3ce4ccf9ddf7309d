"""What a killed worker must leave in order, since it shares one Python with the others."""

import asyncio
import gc
import logging
import sys
import threading
import time

import pytest
import ray

from fakecluster.sim.patching import callers

pytestmark = pytest.mark.filterwarnings("error")


def kill_during(function):
    actor = ray.remote(type("Holder", (), {"run": function})).remote()
    actor.run.remote()
    time.sleep(1)
    ray.kill(actor)
    time.sleep(1)


def in_with(_):
    with logging.shared_lock:
        time.sleep(60)


def in_finally(_):
    logging.shared_lock.acquire()
    try:
        time.sleep(60)
    finally:
        print("tidying")
        logging.shared_lock.release()


async def in_coroutine(_):
    with logging.shared_lock:
        async with asyncio.Lock():
            await asyncio.sleep(60)


def in_stubborn_loop(_):
    with logging.shared_lock:
        while True:
            try:  # noqa: SIM105
                time.sleep(60)
            except:  # noqa: E722
                pass


@pytest.fixture
def librarys_lock():
    logging.shared_lock = threading.Lock()
    yield logging.shared_lock
    del logging.shared_lock


@pytest.fixture(autouse=True)
def by_value():
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    ray.cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


@pytest.mark.parametrize("hold", [in_with, in_finally, in_coroutine, in_stubborn_loop])
def test_a_librarys_lock_is_released(local_ray, librarys_lock, hold, capsys):
    kill_during(hold)
    assert not librarys_lock.locked()
    assert "tidying" not in capsys.readouterr().out


def test_the_next_task_on_its_thread_is_not_traced(local_ray, librarys_lock):
    def hooks():
        return repr(type(sys.gettrace())), sys.getprofile(), sys.exc_info(), gc.isenabled()

    before, unraisable_hook = ray.get(ray.remote(hooks).remote()), sys.unraisablehook
    kill_during(in_finally)
    assert ray.get(ray.remote(hooks).remote()) == before
    assert sys.unraisablehook is unraisable_hook


def test_a_stopped_cluster_tidies_nothing(simulation, tmp_path):
    def hold():
        try:
            (tmp_path / "lock").touch()
            time.sleep(60)
        finally:
            (tmp_path / "lock").unlink()

    ray.init(num_cpus=1)
    held = ray.remote(hold).remote()
    assert ray.wait([held], timeout=1) == ([], [held])
    ray.shutdown()
    time.sleep(1)
    assert (tmp_path / "lock").exists()


def test_idle_workers_set_no_timer_in_quiet_time(local_ray):
    timers = callers.active.clock.live_timers
    ray.get([ray.remote(num_cpus=0)(lambda: time.sleep(1)).remote() for _ in range(6)])
    time.sleep(2)
    assert len(ray._private.state.workers()) == 2
    assert callers.active.clock.live_timers == timers
