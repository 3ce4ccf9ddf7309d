"""A task or a driver that blocks on something real lets the others run."""

import asyncio
import fcntl
import multiprocessing
import socket
import subprocess
import sys
import time

import pytest
import ray

from fakecluster import Deadlock
from fakecluster.sim.patching import callers

pytestmark = pytest.mark.usefixtures("local_ray")
run = ray.remote(lambda function, *args: function(*args))


def test_two_tasks_talk_over_a_socket():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()

    def answer():
        with socket.create_server(address) as server, server.accept()[0] as line:
            line.sendall(line.recv(16).upper())

    def ask():
        time.sleep(5)
        with socket.create_connection(address) as line:
            line.sendall(b"hello")
            return line.recv(16)

    assert ray.get([run.remote(answer), run.remote(ask)]) == [None, b"HELLO"]


def test_coroutines_talk_over_a_socket():
    @ray.remote
    class Echo:
        async def open(self):
            async def echo(reader, writer):
                writer.write((await reader.readline()).upper())
                writer.close()

            self.server = await asyncio.start_server(echo, "127.0.0.1")
            return self.server.sockets[0].getsockname()

    async def ask(address):
        reader, writer = await asyncio.open_connection(*address)
        writer.write(b"hello\n")
        line = await asyncio.wait_for(reader.readline(), 5)
        writer.close()
        return line

    actor = Echo.remote()
    assert asyncio.run(ask(ray.get(actor.open.remote()))) == b"HELLO\n"


def test_a_file_lock_passes_from_task_to_task(tmp_path):
    def append(letter):
        with open(tmp_path / "log", "a", buffering=1) as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            log.write(f"{letter} in\n")
            time.sleep(0.3)
            log.write(f"{letter} out\n")

    ray.get([run.remote(append, letter) for letter in "ab"])
    assert (tmp_path / "log").read_text().split("\n") == ["a in", "a out", "b in", "b out", ""]


def test_the_driver_waits_on_a_multiprocessing_queue_that_a_task_fills():
    with multiprocessing.get_context("spawn").Manager() as manager:
        mailbox = manager.Queue()
        sent = run.remote(mailbox.put, "news")
        assert mailbox.get(timeout=20) == "news"
        ray.get(sent)


def test_a_task_runs_while_another_waits_for_its_child(tmp_path, monkeypatch):
    monkeypatch.setattr(callers.active.real_waits, "patience_s", 0.5)
    flag = tmp_path / "flag"
    script = f"import os, time\nwhile not os.path.exists({str(flag)!r}): time.sleep(0.01)"
    waiting = run.remote(subprocess.call, [sys.executable, "-c", script])
    touching = run.remote(lambda: time.sleep(0.5) or flag.touch())
    assert ray.get([waiting, touching]) == [0, None]


@pytest.mark.parametrize("where", ["driver", "actor"])
def test_a_coroutine_waits_for_a_slow_child(where):
    class Parent:
        async def wait(self):
            child = await asyncio.create_subprocess_shell("sleep 1.5; echo late", stdout=-1)
            return await asyncio.wait_for(child.communicate(), 30)

    if where == "driver":
        assert asyncio.run(Parent().wait()) == (b"late\n", None)
    else:
        assert ray.get(ray.remote(Parent).remote().wait.remote()) == (b"late\n", None)


def test_an_idle_server_does_not_hide_a_deadlock():
    @ray.remote
    class Listener:
        async def open(self):
            self.server = await asyncio.start_server(lambda *_: None, "127.0.0.1")

    listener = Listener.remote()
    ray.get(listener.open.remote())
    with pytest.raises(Deadlock, match="driver waits"):
        ray.get(run.options(resources={"missing": 1}).remote(int))
