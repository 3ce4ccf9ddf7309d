"""What the operating system knows of this process: who works, and who is connected to whom."""

from __future__ import annotations

import contextlib
import os
import socket
from _thread import get_native_id
from collections.abc import Container

import psutil

from fakecluster.real_time import real

_THREADS = "/proc/self/task"
_HAS_PROC = os.path.isdir(_THREADS)
_SAMPLE_S = 0.001
_BUSY_CPU_SHARE = 0.1


def is_asleep(native_id: int) -> bool:
    """Whether a thread waits for something other than a core or a disk, as far as is known."""
    return not _is_working(f"{_THREADS}/{native_id}")


def is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.Error:
        return False


def do_threads_work(ignored: Container[int]) -> bool:
    """Whether another thread computes or uses a disk. `ignored` holds native ids.

    A thread that waits for a core counts too, so the answer is the same on a busy machine.
    """
    if not _HAS_PROC:
        before_s = real.process_time() - real.thread_time()
        real.sleep(_SAMPLE_S)
        used_s: float = real.process_time() - real.thread_time() - before_s
        return used_s > _BUSY_CPU_SHARE * _SAMPLE_S
    me = get_native_id()
    threads = (each for each in map(int, os.listdir(_THREADS)) if each != me)
    return not all(each in ignored or is_asleep(each) for each in threads)


def does_work(process: psutil.Process) -> bool:
    """Whether any thread of another process computes or uses a disk."""
    folder = f"/proc/{process.pid}/task"
    try:
        if not _HAS_PROC:
            return process.status() == psutil.STATUS_RUNNING
        return any(_is_working(f"{folder}/{thread}") for thread in os.listdir(folder))
    except (OSError, psutil.Error):
        return False


def slowdown() -> float:
    """How many times as long a computation takes, because other work shares the cores."""
    return max(1.0, os.getloadavg()[0] / (os.cpu_count() or 1))


def descendants() -> list[psutil.Process]:
    """The live processes below this one, without the helper that multiprocessing keeps for good."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            is_dead = child.status() == psutil.STATUS_ZOMBIE
            if not is_dead and "resource_tracker" not in " ".join(child.cmdline()):
                found.append(child)
    return found


def is_served_here(clients: list[psutil.Process]) -> bool:
    """Whether one of the processes has a connection that this process is to answer."""
    with contextlib.suppress(OSError, psutil.Error):
        own = psutil.Process().net_connections("all")
        paths = [each.laddr for each in own if each.family == socket.AF_UNIX and each.laddr]
        if len(paths) > len(set(paths)):  # a listener, and a connection that it has accepted
            return True
        ports = {each.laddr[1] for each in own if each.status == psutil.CONN_LISTEN}
        lines = (line for client in clients for line in client.net_connections("tcp"))
        return any(line.raddr and line.raddr[1] in ports for line in lines)
    return False


def _is_working(thread_folder: str) -> bool:
    try:
        with open(f"{thread_folder}/stat", "rb", buffering=0) as file:
            return file.read(512).rpartition(b") ")[2][:1] in (b"R", b"D")
    except OSError:
        return False
