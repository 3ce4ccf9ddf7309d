"""Sessions and the keeper, with `sleep` in place of Ray."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from fakecluster.backends.real.processes import ProcessTree, kill, runs

OWNER = """
import subprocess, time
from fakecluster.backends.real.keeper import Keeper

keeper = Keeper()
orphan = subprocess.check_output(
    "sleep 100 >/dev/null & echo $!",
    shell=True, text=True, start_new_session=True, preexec_fn=keeper.enrol_this_process,
)
print(keeper.folder, orphan, flush=True)
time.sleep(100)
"""


@pytest.fixture
def start():
    with contextlib.ExitStack() as undo:

        def start(*command):
            process = undo.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
            )
            undo.callback(process.kill)
            return process

        yield start


def test_a_session_ends_with_its_orphans_and_spares_others(start):
    bystander = start("sleep", "100")
    leader = start("sh", "-c", "sleep 100 & echo $!")
    session = ProcessTree(leader.pid)
    orphan = psutil.Process(int(leader.stdout.readline()))
    leader.wait()

    kill([session])

    assert not runs(orphan)
    assert bystander.poll() is None


def test_a_child_that_starts_its_own_session_is_ended_too(start):
    program = (
        "import subprocess; child = subprocess.Popen(['sleep', '100'], start_new_session=True);"
        "print(child.pid, flush=True); child.wait()"
    )
    leader = start(sys.executable, "-c", program)
    child = psutil.Process(int(leader.stdout.readline()))
    kill([ProcessTree(leader.pid)])
    assert not runs(child)


def test_a_stranger_that_was_given_the_leaders_pid_is_spared(start):
    stranger = start("sleep", "100")
    session = ProcessTree(os.getpid())
    session.pid = stranger.pid
    assert session.members() == []


def test_the_keeper_cleans_up_after_sigkill(start, eventually):
    owner = start(sys.executable, "-c", OWNER)
    folder, pid = owner.stdout.readline().split()
    orphan = psutil.Process(int(pid))
    assert runs(orphan)
    assert Path(folder).is_dir()

    owner.kill()

    eventually(lambda: (runs(orphan), Path(folder).exists()), (False, False), timeout_s=10)


def test_an_xdist_worker_ends_with_its_controller(start, eventually, monkeypatch):
    monkeypatch.setenv("PYTEST_XDIST_WORKER", "gw0")
    controller = start(
        "sh", "-c", '"$@" & wait', "sh", sys.executable, "-c", f"import xdist{OWNER}"
    )
    folder, _ = controller.stdout.readline().split()
    (worker,) = psutil.Process(controller.pid).children()

    controller.kill()

    eventually(lambda: (runs(worker), Path(folder).exists()), (False, False), timeout_s=10)
