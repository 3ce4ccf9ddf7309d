"""Loops that never wait."""

import random
import time

import pytest
import ray

from fakecluster.errors import Deadlock
from fakecluster.sim.patching import spins

pytestmark = pytest.mark.usefixtures("local_ray")


def test_a_wait_for_an_empty_loop_is_a_deadlock():
    @ray.remote
    def spin():
        while True:
            pass

    with pytest.raises(Deadlock, match="task spin waits for the end of its own loop"):
        ray.get(spin.remote())


def test_a_loop_that_reads_a_field_sees_another_thread_set_it(monkeypatch, caplog):
    monkeypatch.setattr(spins, "_WHILE_LOOP_GRACE_S", 0.1)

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
    heard = waiter.spin.remote()
    time.sleep(0.3)
    waiter.say.remote("go")
    assert ray.get(heard) == "go"
    assert caplog.text.count("without waiting") == 1


def test_tasks_that_are_made_to_give_way_keep_their_seeded_numbers(monkeypatch):
    monkeypatch.setattr(spins, "_WHILE_LOOP_GRACE_S", 0.1)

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
