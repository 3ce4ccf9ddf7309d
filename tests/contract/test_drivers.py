import asyncio
import concurrent.futures
import datetime
import os
import queue
import signal
import threading
import time

import psutil
import pytest
import ray
from ray._common import test_utils as common_utils
from ray._private import test_utils

from .support import Runner, eventually, free, get, run

pytestmark = pytest.mark.usefixtures("one_node")
run_as_driver = vars(common_utils).get("run_string_as_driver") or test_utils.run_string_as_driver


def test_threads_and_timers_call_ray_side_by_side(gate):
    results = queue.Queue()
    waiter = threading.Thread(target=lambda: results.put(get(run.remote(gate.wait))))
    waiter.start()
    gate.expect(1)
    assert waiter.is_alive()
    threading.Timer(0.1, lambda: get(run.remote(gate.open))).start()
    assert results.get(timeout=40) == ray.get_runtime_context().get_node_id()
    waiter.join()


def test_a_thread_pool_maps_over_ray_get():
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert list(pool.map(ray.get, [run.remote(abs, -n) for n in range(5)])) == [0, 1, 2, 3, 4]


def test_futures_complete_in_order_and_carry_errors(gate):
    slow, failed = run.remote(gate.wait).future(), run.remote(lambda: 1 / 0).future()
    finished = concurrent.futures.as_completed([slow, failed], timeout=40)
    assert next(finished) is failed and isinstance(failed.exception(), ZeroDivisionError)
    with pytest.raises(concurrent.futures.TimeoutError):
        slow.result(timeout=0.1)
    gate.open()
    assert next(finished) is slow


def test_asyncio_awaits_refs_with_timeouts(gate):
    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(run.remote(gate.wait), 0.1)
        in_thread = asyncio.get_running_loop().run_in_executor(None, ray.get, run.remote(abs, -2))
        return await asyncio.gather(run.remote(abs, -1), in_thread)

    assert asyncio.run(main()) == [1, 2]


def test_all_clocks_agree_in_drivers_and_tasks():
    before = datetime.datetime.now()
    there = get(run.remote(lambda: (time.sleep(0.3), datetime.datetime.now())))[1]
    assert before + datetime.timedelta(seconds=0.29) < there < datetime.datetime.now()
    assert datetime.datetime.now().timestamp() == pytest.approx(time.time(), abs=1)
    assert datetime.datetime.today().timestamp() == pytest.approx(time.time(), abs=1)
    assert abs(datetime.date.today() - datetime.date.fromtimestamp(time.time())).days <= 1


def test_a_second_driver_is_another_job_whose_detached_work_stays():
    script = """
import ray
ray.init("auto", namespace="contract")
@ray.remote(num_cpus=0.5)
class Holder:
    pass
for name, lifetime in (("kept", "detached"), ("dropped", None)):
    actor = Holder.options(name=name, lifetime=lifetime).remote()
    group = ray.util.placement_group([{"CPU": 0.25}], name=name, lifetime=lifetime)
    ray.get([actor.__ray_ready__.remote(), group.ready()])
print("job", ray.get_runtime_context().get_job_id())
"""
    output = run_as_driver(script)
    assert "job " in output and ray.get_runtime_context().get_job_id() not in output
    eventually(free, 1.25)
    assert ray.util.list_named_actors() == ["kept"]
    ray.kill(ray.get_actor("kept"))
    ray.util.remove_placement_group(ray.util.get_placement_group("kept"))
    eventually(free, 2)


def test_killing_a_second_driver_frees_what_it_held():
    script = """
import ray, time
ray.init("auto")
ray.get(ray.remote(num_cpus=2)(lambda: time.sleep(600)).remote())
"""
    driver = test_utils.run_string_as_driver_nonblocking(script)
    eventually(free, 0)
    assert driver.poll() is None
    driver.kill()
    assert driver.wait() == -9
    eventually(free, 2)


def test_a_worker_is_a_process_of_its_own():
    actor = Runner.remote(lambda: os.environ.update(ONLY_THERE="1"))
    assert get(actor.run.remote(lambda: os.environ["ONLY_THERE"])) == "1"
    assert get(actor.run.remote(lambda: os.getpid())) != os.getpid()
    assert "ONLY_THERE" not in os.environ
    assert get(actor.run.remote(lambda: psutil.Process(os.getpid()).memory_info().rss)) > 0


def test_an_actor_handles_its_own_signals(gate):
    def listen():
        signal.signal(signal.SIGUSR1, lambda *_: gate.arrive())

    actor = Runner.remote(listen)
    os.kill(get(actor.run.remote(lambda: os.getpid())), signal.SIGUSR1)
    get(actor.run.remote(time.sleep, 0.1))
    gate.expect(1)
