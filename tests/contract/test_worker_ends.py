"""What a worker still does when it ends: nothing if it is killed, and all if it exits."""

import asyncio
import atexit
import contextlib
import fcntl
import gc
import importlib
import os
import signal
import sys
import tempfile
import threading
import time

import psutil
import pytest
import ray
from ray.util.placement_group import placement_group, remove_placement_group

from .support import Runner, eventually, get, inside, on, remove, run

AT_EXIT = {"atexit", "finalized", "flushed", "folder removed"}
IN_HANDLERS = {"except", "finally", "__exit__", "generator", "library's __exit__"}


class Traces:
    """Files that a worker leaves if it tidies up."""

    def __init__(self, folder):
        self.folder = folder

    def leave(self, name):
        (self.folder / name).touch()

    def __enter__(self):
        pass

    def __exit__(self, *_):
        self.leave("__exit__")

    @contextlib.contextmanager
    def in_generator(self):
        try:
            yield
        finally:
            self.leave("generator")

    def make_things(self):
        """What Python would finish at exit."""
        atexit.register(self.leave, "atexit")
        file = open(self.folder / "buffer", "w")  # noqa: SIM115
        file.write("x")
        return Finalized(self), file, tempfile.TemporaryDirectory(prefix="kept", dir=self.folder)

    @contextlib.contextmanager
    def handlers(self):
        try:
            with self, self.in_generator(), tempfile.NamedTemporaryFile(dir=self.folder):
                yield
        except BaseException:
            self.leave("except")
            raise
        finally:
            self.leave("finally")

    def announce(self):
        (self.folder / "pid").write_text(str(os.getpid()))

    def hold(self):
        things = self.make_things()
        with self.handlers():
            self.announce()
            while things:
                time.sleep(0.05)

    def pid(self):
        path = self.folder / "pid"
        eventually(lambda: path.exists() and path.read_text() != "")
        return int(path.read_text())

    def after_the_end(self):
        def is_gone():
            with contextlib.suppress(psutil.NoSuchProcess):
                return psutil.Process(self.pid()).status() == psutil.STATUS_ZOMBIE
            return True

        eventually(is_gone)
        time.sleep(0.2)
        gc.collect()
        names = {path.name for path in self.folder.iterdir()}
        found = names & (AT_EXIT | IN_HANDLERS)
        if (self.folder / "buffer").read_text():
            found.add("flushed")
        if not any(name.startswith("kept") for name in names):
            found.add("folder removed")
        if "finally" in found and not any(name.startswith("tmp") for name in names):
            found.add("library's __exit__")
        return found

    def has_temporary_file(self):
        return any(self.folder.glob("tmp*"))


class Finalized:
    def __init__(self, traces):
        self.leave = traces.leave

    def __del__(self):
        self.leave("finalized")


ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
once = run.options(max_retries=0)


@pytest.fixture(scope="module", autouse=True)
def worker_node(cluster):
    return cluster.add_node(num_cpus=4)


@pytest.fixture
def traces(tmp_path):
    return Traces(tmp_path)


def kill_actor(traces):
    actor = Runner.remote()
    actor.run.remote(traces.hold)
    traces.pid()
    ray.kill(actor)


def kill_threaded_actor(traces):
    actor = Runner.options(max_concurrency=2).remote()
    actor.run.remote(lambda: threading.Thread(target=traces.hold).start())
    traces.pid()
    ray.kill(actor)


def kill_async_actor(traces):
    class Holder:
        async def hold(self):
            self.things = traces.make_things()
            with traces.handlers():
                async with asyncio.Lock():
                    traces.announce()
                    await asyncio.Event().wait()

    actor = ray.remote(Holder).remote()
    actor.hold.remote()
    traces.pid()
    ray.kill(actor)


def cancel_by_force(traces):
    ref = once.remote(traces.hold)
    traces.pid()
    ray.cancel(ref, force=True)


def send_sigkill(traces):
    ref = once.remote(traces.hold)
    os.kill(traces.pid(), signal.SIGKILL)
    with pytest.raises(ray.exceptions.WorkerCrashedError):
        get(ref)


def call_os_exit(traces):
    def crash():
        things = traces.make_things()
        with traces.handlers():
            traces.announce()
            os._exit(len(things))

    with pytest.raises(ray.exceptions.WorkerCrashedError):
        get(once.remote(crash))


@pytest.mark.parametrize(
    "kill",
    [
        kill_actor,
        kill_threaded_actor,
        kill_async_actor,
        cancel_by_force,
        send_sigkill,
        call_os_exit,
    ],
)
def test_a_killed_worker_leaves_no_trace(traces, kill):
    kill(traces)
    assert traces.after_the_end() == set()
    assert traces.has_temporary_file()


def test_a_worker_on_a_lost_node_leaves_no_trace(traces, cluster):
    node = cluster.add_node(num_cpus=1)
    actor = Runner.options(**on(node)).remote()
    actor.run.remote(traces.hold)
    traces.pid()
    remove(cluster, node, graceful=False)
    assert traces.after_the_end() == set()


def test_a_killed_actor_that_was_idle_leaves_no_trace(traces):
    actor = Runner.remote(traces.make_things)
    get(actor.run.remote(traces.announce))
    ray.kill(actor)
    assert traces.after_the_end() == set()


GLOBALS = """
import pathlib

class Model:
    def __init__(self, folder):
        self.leave = (folder / "finalized").touch

    def __del__(self):
        self.leave()

def load(folder):
    global model, log
    model, log = Model(folder), open(folder / "buffer", "w")
    log.write("x")
"""


@pytest.mark.parametrize(("max_calls", "left"), [(0, set()), (1, {"finalized", "flushed"})])
def test_a_modules_globals_are_finished_only_by_an_exit(traces, max_calls, left):
    (traces.folder / "cached_model.py").write_text(GLOBALS)
    (traces.folder / "kept").mkdir()

    def load():
        importlib.import_module("cached_model").load(traces.folder)
        traces.announce()

    path = {"env_vars": {"PYTHONPATH": str(traces.folder)}}
    get(ray.remote(max_calls=max_calls, runtime_env=path)(load).remote())
    if not max_calls:
        os.kill(traces.pid(), signal.SIGKILL)
    assert traces.after_the_end() == left


def test_a_killed_actor_keeps_a_librarys_temporary_file(traces):
    actor = Runner.remote(lambda: tempfile.NamedTemporaryFile(dir=traces.folder))  # noqa: SIM115
    get(actor.run.remote(traces.announce))
    (traces.folder / "buffer").touch()
    ray.kill(actor)
    traces.after_the_end()
    assert traces.has_temporary_file()


def test_a_killed_actor_leaves_nothing_for_the_collector(traces):
    def make_cycle():
        things = [traces.make_things()]
        things.append(things)
        return things

    actor = Runner.remote(make_cycle)
    get(actor.run.remote(traces.announce))
    ray.kill(actor)
    assert traces.after_the_end() == set()


def test_a_killed_worker_lets_go_of_its_file_lock(traces):
    def lock():
        file = open(traces.folder / "buffer", "a")  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        cycle = [file]
        cycle.append(cycle)
        return cycle

    actor = Runner.remote(lock)
    get(actor.run.remote(traces.announce))
    ray.kill(actor)
    traces.after_the_end()
    lock()[0].close()


def test_an_actor_that_goes_out_of_scope_finishes_its_things(traces):
    actor = Runner.remote(traces.make_things)
    get(actor.run.remote(traces.announce))
    del actor
    assert traces.after_the_end() == AT_EXIT


def test_an_actor_that_calls_sys_exit_finishes_its_things(traces):
    actor = Runner.remote(traces.make_things)
    get(actor.run.remote(traces.announce))
    actor.run.remote(sys.exit, 1)
    assert traces.after_the_end() == AT_EXIT


def test_a_worker_that_reaches_max_calls_runs_its_exit_hooks(traces):
    get(ray.remote(max_calls=1)(lambda: traces.make_things() and traces.announce()).remote())
    assert traces.after_the_end() == AT_EXIT


def test_sigterm_is_a_system_exit(traces):
    ref = once.remote(traces.hold)
    os.kill(traces.pid(), signal.SIGTERM)
    with pytest.raises(ray.exceptions.WorkerCrashedError):
        get(ref)
    assert traces.after_the_end() == AT_EXIT | IN_HANDLERS


def test_a_worker_whose_group_is_removed_runs_its_handlers(traces):
    group = placement_group([{"CPU": 1}])
    actor = Runner.options(**inside(group)).remote()
    actor.run.remote(traces.hold)
    traces.pid()
    remove_placement_group(group)
    assert traces.after_the_end() >= IN_HANDLERS


def test_a_task_whose_owner_is_killed_has_five_seconds(traces):
    def tidy_slowly():
        try:
            traces.announce()
            time.sleep(600)
        except SystemExit:
            time.sleep(0.5)
            traces.leave("in time")
            time.sleep(60)
        finally:
            traces.leave("too late")

    owner = Runner.remote()
    get(owner.keep.remote(lambda: once.remote(tidy_slowly)))
    traces.pid()
    ray.kill(owner)
    eventually((traces.folder / "in time").exists)
    time.sleep(6)
    assert not psutil.pid_exists(traces.pid())
    assert not (traces.folder / "too late").exists()
