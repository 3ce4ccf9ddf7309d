import functools
import signal
import time

import pytest
import ray

pytestmark = pytest.mark.usefixtures("local_ray")
# Not a Python function, so the signal arrives in the frame of whoever calls it.
PRESS_CTRL_C = functools.partial(signal.raise_signal, signal.SIGINT)


@pytest.fixture(autouse=True)
def ctrl_c_raises(local_ray):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_waits_until_a_change_is_whole(simulation, monkeypatch):
    world, reached = simulation.current().world, []
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(world, "on_settled", [PRESS_CTRL_C, functools.partial(reached.append, "end")])
        ray.get(ray.remote(lambda: time.sleep(3600)).remote())
    assert reached == ["end"]
    assert ray.get(ray.remote(lambda: 1).remote()) == 1


def test_ctrl_c_is_not_lost_in_the_destructor_of_a_ref(simulation, monkeypatch):
    refs, store = [ray.put(1)], simulation.current().session.runtime.store
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        # `next` takes the argument of `release` for its default, and ignores it.
        patch.setattr(store, "release", functools.partial(next, iter(PRESS_CTRL_C, 0)))
        refs.clear()
        time.monotonic()  # the next call is a safe place


def test_a_handler_reads_back_as_it_was_set():
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert signal.signal(signal.SIGINT, print) is signal.default_int_handler
    assert signal.getsignal(signal.SIGINT) is print


def test_ctrl_c_is_not_lost_in_the_destructor_of_an_actor_handle(monkeypatch):
    handles = [ray.remote(type("Idle", (), {})).remote()]
    core_worker = ray._private.worker.global_worker.core_worker
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        pressing = functools.partial(next, iter(PRESS_CTRL_C, 0))
        patch.setattr(core_worker, "remove_actor_handle_reference", pressing)
        handles.clear()
        time.monotonic()
