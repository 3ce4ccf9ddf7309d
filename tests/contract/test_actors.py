import asyncio
import atexit
import os
import signal
import sys
import threading
import time

import pytest
import ray
from ray import exceptions as errors

from fakecluster.rayside.versions import release

from .support import Runner, error_of, eventually, free, get, here, pending, run

pytestmark = pytest.mark.usefixtures("one_node")


def test_a_failed_constructor_is_not_restarted(gate):
    actor = Runner.options(max_restarts=3).remote(lambda: gate.arrive() / 0)
    error = error_of(actor.run.remote(int))
    assert type(error) is errors.ActorDiedError and error.actor_init_failed
    assert "ZeroDivisionError" in str(error)
    assert gate.arrivals() == 1


def test_restarts_run_the_constructor_again_until_they_are_spent(gate):
    actor = Runner.options(max_restarts=1, max_task_retries=-1).remote(gate.arrive)
    os.kill(get(actor.run.remote(lambda: os.getpid())), signal.SIGKILL)
    context = ray.get_runtime_context
    assert get(actor.run.remote(lambda: context().was_current_actor_reconstructed))
    assert type(error_of(actor.run.remote(lambda: os._exit(1)))) is errors.ActorDiedError
    assert gate.arrivals() == 2


def test_without_task_retries_a_restarting_actor_is_unavailable(gate):
    actor = Runner.options(max_restarts=1).remote(lambda: gate.arrive() > 1 and gate.wait())
    assert type(error_of(actor.run.remote(lambda: os._exit(1)))) is errors.ActorUnavailableError
    gate.expect(3)
    patient = actor.run.options(max_task_retries=-1).remote(int)
    assert type(error_of(actor.run.remote(int))) is errors.ActorUnavailableError
    assert pending(patient)
    gate.open()
    assert get(patient) == 0


def test_a_call_waits_through_a_crash_of_the_first_constructor(gate):
    actor = Runner.options(max_restarts=1).remote(lambda: gate.arrive() > 1 or os._exit(1))
    assert get(actor.run.remote(gate.arrivals)) == 2


def test_a_method_retries_its_exceptions_when_asked(gate):
    method = Runner.remote()
    flaky = method.run.options(retry_exceptions=True, max_task_retries=2)
    assert isinstance(error_of(flaky.remote(lambda: gate.arrive() / 0)), ZeroDivisionError)
    assert gate.arrivals() == 3


@pytest.mark.parametrize(
    "leave", [lambda: ray.actor.exit_actor(), lambda: sys.exit(0)], ids=["exit_actor", "sys.exit"]
)
def test_an_exit_on_purpose_is_final(gate, leave):
    actor = Runner.options(max_restarts=-1).remote(gate.arrive)
    calls = [actor.run.remote(leave), actor.run.remote(int)]
    assert [type(error_of(call)) for call in calls] == [errors.ActorDiedError] * 2
    assert gate.arrivals() == 1


def test_an_exit_with_an_error_code_is_a_crash(gate):
    actor = Runner.options(max_restarts=1, max_task_retries=1).remote()
    assert get(actor.run.remote(lambda: gate.arrive() > 1 or sys.exit(3)))


@pytest.mark.parametrize(("end", "hooks"), [("terminate", 2), ("del", 2), ("kill", 0)])
def test_only_a_graceful_end_runs_the_exit_hooks(gate, end, hooks):
    @ray.remote(num_cpus=2)
    class Tidy:
        def __init__(self):
            atexit.register(gate.arrive)

        def __ray_shutdown__(self):
            gate.arrive()

    actor = Tidy.remote()
    get(actor.__ray_ready__.remote())
    eventually(free, 0)
    if end == "terminate":
        assert type(error_of(actor.__ray_terminate__.remote())) is errors.ActorDiedError
    elif end == "kill":
        ray.kill(actor)
    else:
        del actor
    eventually(free, 2)
    gate.expect(hooks)


@pytest.mark.parametrize("no_restart", [True, False])
def test_killing_an_actor_that_waits_for_room_fails_its_calls(no_restart):
    actor = Runner.options(num_cpus=9).remote()
    call = actor.run.remote(int)
    assert pending(call)
    ray.kill(actor, no_restart=no_restart)
    assert type(error_of(call)) is errors.ActorDiedError


def test_an_actor_dies_with_its_owner_unless_it_is_detached():
    parent = Runner.remote()
    [owned] = get(parent.keep.remote(lambda: Runner.options(max_restarts=-1).remote()))
    detached = get(parent.run.remote(lambda: Runner.options(lifetime="detached").remote()))
    get([owned.run.remote(int), detached.run.remote(int)])
    ray.kill(parent)
    time.sleep(0.5)
    assert "owner" in str(error_of(owned.run.remote(time.sleep, 30)))
    assert get(detached.run.remote(int)) == 0
    ray.kill(detached)


def test_a_name_is_free_again_once_its_actor_is_killed():
    first = Runner.options(name="till").remote()
    name = get(run.remote(lambda: ray.get(ray.get_actor("till").run.remote(lambda: "found"))))
    assert (name, ray.util.list_named_actors()) == ("found", ["till"])
    ray.kill(first)
    with pytest.raises(ValueError, match="Failed to look up"):
        ray.get_actor("till")
    assert Runner.options(name="till").remote() != first


def test_class_state_belongs_to_one_actor():
    @ray.remote
    class Counter:
        seen = []  # noqa: RUF012

        def add(self):
            type(self).seen.append(1)
            return len(self.seen)

    first, second = Counter.remote(), Counter.remote()
    assert get([first.add.remote(), first.add.remote(), second.add.remote()]) == [1, 2, 1]


def test_max_pending_calls_refuses_more(gate):
    actor = Runner.options(max_pending_calls=2).remote()
    calls = [actor.run.remote(gate.wait) for _ in range(2)]
    with pytest.raises(errors.PendingCallsLimitExceeded):
        actor.run.remote(int)
    gate.open()
    get(calls)
    assert get(actor.run.remote(int)) == 0


def test_concurrency_groups_have_their_own_limits(gate):
    @ray.remote(concurrency_groups={"io": 2})
    class Server:
        @ray.method(concurrency_group="io")
        def fetch(self):
            gate.wait()

        def ping(self):
            return threading.get_ident()

    server = Server.remote()
    fetches = [server.fetch.remote() for _ in range(3)]
    gate.expect(2)
    get(server.ping.remote())
    behind = server.ping.options(concurrency_group="io").remote()
    assert pending(behind) and gate.arrivals() == 2
    gate.open()
    get([*fetches, behind])


@pytest.mark.skipif(release() >= (2, 54), reason="newer releases report it as cancelled")
def test_a_running_call_of_a_plain_actor_ignores_a_cancel(gate):
    actor = Runner.remote()
    running = actor.run.remote(gate.wait)
    gate.expect(1)
    ray.cancel(running)
    assert pending(running)
    gate.open()
    assert get(running) == here()


@pytest.mark.skipif(release() < (2, 54), reason="is_canceled came with Ray 2.54")
def test_a_running_call_of_a_plain_actor_is_only_told_of_a_cancel(gate):
    def until_cancelled():
        gate.arrive()
        while not ray.get_runtime_context().is_canceled():
            time.sleep(0.05)
        gate.arrive()

    actor = Runner.remote()
    # Real Ray may still run the queued call, but reports it as cancelled.
    running, queued = actor.run.remote(until_cancelled), actor.run.remote(int)
    gate.expect(1)
    with pytest.raises(ValueError, match="force"):
        ray.cancel(running, force=True)
    ray.cancel(queued)
    assert pending(running)
    ray.cancel(running)
    assert isinstance(error_of(queued), errors.TaskCancelledError)
    assert isinstance(error_of(running), errors.TaskCancelledError)
    assert get(actor.run.remote(gate.arrivals)) == 2


def test_async_actors_are_cancelled_at_an_await_and_may_exit(gate):
    @ray.remote
    class Sleeper:
        async def sleep(self):
            try:
                gate.arrive()
                await asyncio.sleep(600)
            finally:
                gate.arrive()

        async def relay(self):
            return await asyncio.gather(run.remote(abs, -1), asyncio.to_thread(abs, -2))

        async def leave(self):
            ray.actor.exit_actor()

    sleeper = Sleeper.remote()
    call = sleeper.sleep.remote()
    gate.expect(1)
    assert get(sleeper.relay.remote()) == [1, 2]
    ray.cancel(call)
    assert isinstance(error_of(call).cause, errors.TaskCancelledError)
    gate.expect(2)
    assert type(error_of(sleeper.leave.remote())) is errors.ActorDiedError


def test_an_actor_knows_itself_and_can_run_threads(gate):
    def describe():
        context = ray.get_runtime_context()
        threading.Thread(target=lambda: ray.get(run.remote(gate.arrive)), daemon=True).start()
        return context.current_actor, context.get_actor_name(), context.get_assigned_resources()

    actor = Runner.options(name="self", resources={"disk": 1}).remote()
    assert get(actor.run.remote(describe)) == (actor, "self", {"CPU": 1, "disk": 1})
    assert get(actor.__ray_call__.remote(lambda self: self.kept)) is None
    gate.expect(1)


def test_an_exit_waits_for_calls_under_way(gate):
    actor = Runner.options(max_concurrency=2).remote()
    running = actor.run.remote(gate.wait)
    gate.expect(1)
    assert type(error_of(actor.__ray_terminate__.remote())) is errors.ActorUnavailableError
    gate.open()
    assert get(running) == here()
    eventually(lambda: type(error_of(actor.run.remote(int))), errors.ActorDiedError)


def test_an_exit_from_the_constructor_runs_the_exit_hooks(gate):
    def leave():
        atexit.register(gate.arrive)
        ray.actor.exit_actor()

    actor = Runner.remote(leave)
    assert isinstance(error_of(actor.run.remote(int)), errors.RayActorError)
    gate.expect(1)


def test_the_system_concurrency_group_leaves_the_main_thread_free(gate):
    actor = Runner.remote()
    aside = actor.run.options(concurrency_group="_ray_system").remote(gate.wait)
    assert get(actor.run.remote(abs, -2)) == 2
    gate.open()
    assert get(aside) == here()


def test_a_threaded_actor_finishes_its_calls_after_sigterm(gate):
    actor = Runner.options(num_cpus=0, max_concurrency=2).remote()
    call = actor.run.remote(gate.wait)
    gate.expect(1)
    get(actor.run.remote(lambda: os.kill(os.getpid(), signal.SIGTERM)))
    gate.open()
    assert get(call) == ray.get_runtime_context().get_node_id()
    assert isinstance(error_of(actor.run.remote(int)), errors.RayActorError)


def test_a_coroutine_that_swallows_its_cancellation_fails_once_it_has_ended(gate):
    @ray.remote
    class Stubborn:
        async def work(self):
            gate.arrive()
            try:
                await asyncio.sleep(600)
            except asyncio.CancelledError:
                await asyncio.to_thread(gate.wait)

    actor = Stubborn.remote()
    call = actor.work.remote()
    gate.expect(1)
    ray.cancel(call)
    gate.expect(2)
    assert pending(call)
    gate.open()
    error = error_of(call)
    assert isinstance(error, errors.RayTaskError) and isinstance(error, errors.TaskCancelledError)
