"""Which worker a task gets, how long an idle one lives, and the variables that it finds."""

import atexit
import os
import time

import psutil
import pytest
import ray

from .support import Runner, eventually, get, run

STARTED_AHEAD = "ffffffff"  # its RAY_JOB_ID, since it belonged to no job yet


@pytest.fixture
def fresh_node(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    ray.init(num_cpus=2, num_gpus=2, include_dashboard=False)
    yield
    ray.shutdown()


def pid():
    return os.getpid()


def variable(name):
    return os.environ.get(name)


def alive(pids):
    return [each for each in pids if psutil.pid_exists(each)]


def pids_of_several_at_once(gate, count, function=pid):
    refs = [
        run.options(num_cpus=0).remote(lambda: gate.wait() and function()) for _ in range(count)
    ]
    gate.expect(count)
    gate.open()
    return get(refs)


def test_an_actor_takes_a_worker_that_was_started_ahead(fresh_node):
    assert get(Runner.remote().run.remote(variable, "RAY_JOB_ID")) == STARTED_AHEAD
    with_own_env = run.options(runtime_env={"env_vars": {"A": "1"}})
    job_id = ray.get_runtime_context().get_job_id()
    assert get(with_own_env.remote(variable, "RAY_JOB_ID")) == job_id


def test_only_tasks_that_are_alike_share_a_worker(fresh_node):
    plain = {get(run.remote(pid)) for _ in range(5)}
    assert len(plain) == 1
    on_gpus = ray.remote(max_calls=0)(lambda: (pid(), variable("CUDA_VISIBLE_DEVICES")))
    (one, first), (two, both) = (get(on_gpus.options(num_gpus=n).remote()) for n in (1, 2))
    assert (one, first, both) == (two, "0", "0,1")
    assert len({*plain, one, get(Runner.remote().run.remote(pid))}) == 3


def test_idle_workers_beyond_the_free_cpus_exit(fresh_node, gate, tmp_path):
    def note_exit():
        atexit.register((tmp_path / f"exit{pid()}").touch)
        return pid()

    pids = pids_of_several_at_once(gate, 5, note_exit)
    eventually(lambda: len(alive(pids)), 2)
    time.sleep(2)
    assert (len(alive(pids)), len(list(tmp_path.glob("exit*")))) == (2, 3)
    busy = Runner.options(num_cpus=2).remote()
    get(busy.run.remote(int))
    eventually(lambda: alive(pids), [])


def test_an_idle_worker_stays_while_it_owns_an_object(fresh_node):
    owner, held = get(run.remote(lambda: (pid(), ray.put("kept"))))
    busy = Runner.options(num_cpus=2).remote()
    get(busy.run.remote(int))
    time.sleep(2.5)
    assert (alive([owner]), get(held)) == ([owner], "kept")
    del held
    eventually(lambda: alive([owner]), [])


def test_omp_num_threads_is_the_number_of_cpus(fresh_node):
    def threads(**options):
        return get(run.options(**options).remote(variable, "OMP_NUM_THREADS"))

    assert [threads(num_cpus=cpus) for cpus in (2, 1.5, 0)] == ["2", "1", "1"]
    get(run.remote(lambda: os.environ.update(OMP_NUM_THREADS="9")))
    assert threads() == "1"
    assert threads(runtime_env={"env_vars": {"OMP_NUM_THREADS": "7"}}) == "7"
    assert get(Runner.options(num_cpus=2).remote().run.remote(variable, "OMP_NUM_THREADS")) == "2"
    assert variable("OMP_NUM_THREADS") is None
