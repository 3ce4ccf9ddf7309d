"""Loops that never wait."""

import os
import random
import time

import pytest
import ray

from fakecluster.errors import Deadlock
from fakecluster.sim.patching import spins
from fakecluster.sim.patching.loop_shapes import Shape

pytestmark = pytest.mark.usefixtures("local_ray")


def test_a_wait_for_an_empty_loop_is_a_deadlock():
    @ray.remote
    def spin():
        while True:
            pass

    with pytest.raises(Deadlock, match="task spin waits for the end of its own loop"):
        ray.get(spin.remote())


def test_a_loop_that_reads_a_field_sees_another_thread_set_it(monkeypatch, caplog):
    monkeypatch.setitem(spins._GRACE_S, Shape.WAITING, 0.1)

    @ray.remote(max_concurrency=2)
    class Waiter:
        word = None

        def spin(self):
            while self.word is None:
                pass
            return self.word

        def say(self, word):
            self.word = word

    waiter = Waiter.remote()
    started_s, heard = time.time(), waiter.spin.remote()
    time.sleep(0.3)
    waiter.say.remote("go")
    assert ray.get(heard) == "go"
    assert time.time() - started_s == pytest.approx(0.3, abs=0.003)
    assert caplog.text.count("without waiting") == 1


def test_tasks_that_are_made_to_give_way_keep_their_seeded_numbers(monkeypatch):
    monkeypatch.setitem(spins._GRACE_S, Shape.TIMED, 0.1)

    @ray.remote(num_cpus=0)
    def draw(seed):
        random.seed(seed)
        count, began_s = 0, time.time()
        while count % 1_000_000 or time.time() - began_s < 0.2:
            count, last = count + 1, random.random()
        return count, last

    for seed, (count, last) in enumerate(ray.get([draw.remote(0), draw.remote(1)])):
        own = random.Random(seed)
        assert last == [own.random() for _ in range(count)][-1]


def test_a_short_computation_takes_no_virtual_time():
    @ray.remote
    def count():
        started_s, turns = time.process_time(), 0
        while time.process_time() < started_s + 0.4:
            turns += 1

    started_s = time.time()
    ray.get(count.remote())
    assert time.time() - started_s < 0.01


def test_a_loop_that_counts_gets_longer_than_one_that_waits(monkeypatch):
    monkeypatch.setitem(spins._GRACE_S, Shape.WAITING, 0)
    monkeypatch.setitem(spins._GRACE_S, Shape.UNCLEAR, 0)

    @ray.remote
    def count(steps):
        done = 0
        while done < steps:
            done += 1
        return done

    assert ray.get(count.remote(30_000_000), timeout=0.01) == 30_000_000


def test_two_loops_and_the_driver_wait_for_one_file(monkeypatch, tmp_path):
    monkeypatch.setitem(spins._GRACE_S, Shape.WAITING, 0.1)
    flag = str(tmp_path / "flag")

    def wait_for_flag():
        while not os.path.exists(flag):
            pass
        return time.time()

    started_s, run = time.time(), ray.remote(num_cpus=0)(lambda function: function())
    seen = [run.remote(wait_for_flag) for _ in range(2)]
    run.remote(lambda: time.sleep(0.2) or os.mkdir(flag))
    time.sleep(0.1)
    times = [wait_for_flag(), *ray.get(seen)]
    assert times == pytest.approx([started_s + 0.2] * 3, abs=0.003, rel=0)
