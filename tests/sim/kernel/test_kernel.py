import pytest

from fakecluster import Deadlock
from fakecluster.sim.kernel.clock import Clock
from fakecluster.sim.kernel.kernel import Kernel


@pytest.fixture
def kernel():
    kernel = Kernel()
    yield kernel
    kernel.close()


def test_timers_fire_by_time_then_priority_then_age():
    clock, fired = Clock(), []
    clock.after(2, lambda: fired.append("late"))
    clock.after(1, lambda: fired.append("old"))
    clock.after(1, lambda: fired.append("cancelled")).cancel()
    clock.after(1, lambda: fired.append("young"))
    clock.at_ns(10**9, lambda: fired.append("first"), first=True)
    while callback := clock.pop():
        callback()
    assert (fired, clock.now) == (["first", "old", "young", "late"], 2)


def test_strands_interleave_by_virtual_time(kernel):
    log = []

    def tick(name, period_s):
        for _ in range(2):
            kernel.sleep(period_s)
            log.append((kernel.clock.now, name))

    kernel.spawn(lambda: tick("slow", 30), "slow", None)
    kernel.spawn(lambda: tick("fast", 20), "fast", None)
    kernel.sleep(86400)
    assert log == [(20, "fast"), (30, "slow"), (40, "fast"), (60, "slow")]


def test_a_deadlock_names_who_waits_for_what(kernel):
    kernel.spawn(lambda: kernel.wait(lambda: False, "a key"), "the butler", None)
    with pytest.raises(Deadlock, match="driver waits for dinner\n  the butler waits for a key"):
        kernel.wait(lambda: False, "dinner")


def test_an_error_in_a_callback_reaches_the_driver(kernel):
    kernel.clock.after(1, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        kernel.sleep(5)


def test_killing_an_owner_unwinds_only_its_strands(kernel):
    ended = []

    def live(name):
        try:
            kernel.sleep(100)
        finally:
            ended.append((name, kernel.clock.now))

    for name in ("doomed", "spared"):
        kernel.spawn(lambda name=name: live(name), name, name)
    kernel.sleep(1)
    kernel.kill_strands("doomed")
    kernel.sleep(200)
    assert ended == [("doomed", 1), ("spared", 100)]


def test_a_strand_that_ignores_its_death_is_frozen(kernel):
    def stubborn():
        while True:
            try:
                kernel.sleep(1)
            except BaseException:
                continue

    strand = kernel.spawn(stubborn, "stubborn", "owner")
    kernel.sleep(1)
    kernel.kill_strands("owner")
    kernel.sleep(1)
    assert strand.done


def test_closing_ends_a_strand_whose_turn_was_lost_to_an_interrupt(monkeypatch):
    def interrupt(strand):
        raise KeyboardInterrupt

    kernel = Kernel()
    strand = kernel.spawn(lambda: kernel.sleep(100), "sleeper", None)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(kernel, "_hand_over", interrupt)
        patch.setattr(kernel, "_recall_baton", lambda patience_s: None)
        kernel.sleep(1)
    kernel.close()
    assert strand.done
