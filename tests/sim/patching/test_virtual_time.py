import asyncio
import concurrent.futures
import dataclasses
import datetime
import queue
import threading
import time

import pytest
import ray

pytestmark = pytest.mark.usefixtures("local_ray")
DAY_S = 86400


def in_thread(wait):
    thread = threading.Thread(target=wait)
    thread.start()
    thread.join()


def in_timer(wait):
    timer = threading.Timer(0, wait)
    timer.start()
    timer.join()


def in_pool(wait):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(wait).result()


def in_task(wait):
    ray.get(ray.remote(lambda: wait()).remote())


def in_async_actor(wait):
    class Host:
        async def run(self):
            await asyncio.to_thread(wait)

    ray.get(ray.remote(Host).remote().run.remote())


def get_from_empty_queue():
    with pytest.raises(queue.Empty):
        queue.Queue().get(timeout=DAY_S)


WAITS = {
    "sleep": lambda: time.sleep(DAY_S),
    "event": lambda: threading.Event().wait(DAY_S),
    "semaphore": lambda: threading.Semaphore(0).acquire(timeout=DAY_S),
    "asyncio": lambda: asyncio.run(asyncio.sleep(DAY_S)),
    "queue": lambda: get_from_empty_queue(),
}


@pytest.mark.parametrize("place", [in_thread, in_timer, in_pool, in_task, in_async_actor])
def test_every_kind_of_wait_takes_virtual_time_everywhere(place):
    for wait in WAITS.values():
        started = time.monotonic()
        place(wait)
        assert time.monotonic() - started == pytest.approx(DAY_S, abs=0.1)


def test_dates_follow_the_virtual_clock():
    now, today = datetime.datetime.now(datetime.timezone.utc), datetime.date.today()
    time.sleep(3 * DAY_S)
    elapsed = datetime.datetime.now(datetime.timezone.utc) - now
    assert elapsed.total_seconds() == pytest.approx(3 * DAY_S)
    assert (datetime.date.today() - today).days == 3
    assert datetime.datetime.today().timestamp() == pytest.approx(time.time(), abs=0.01)
    assert time.strftime("%F") == datetime.date.today().isoformat()


def test_a_large_put_takes_time_so_that_a_loop_of_them_ends():
    deadline, puts = time.time() + 0.05, 0
    while time.time() < deadline:
        ray.put(bytes(2**22))
        puts += 1
    assert puts == 4


@dataclasses.dataclass
class Stamped:
    made_s: float = dataclasses.field(default_factory=time.time)

    def age_s(self, clock=time.time):
        return clock() - self.made_s


def test_a_clock_in_a_default_that_is_older_than_the_simulation_is_virtual():
    stamped = Stamped()
    time.sleep(DAY_S)
    assert stamped.age_s() == pytest.approx(DAY_S)
