import fcntl
import os
import subprocess
import sys
import tempfile

import pytest

from fakecluster.scratch import scratch_folder, socket_folder, sweep

KILLED = """
import os
from fakecluster.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "data").write_text("half")
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = tmp_path / ("long" * 20)
    root.mkdir()
    monkeypatch.setenv("TMPDIR", str(root))
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    return root


@pytest.fixture
def abandoned(root):
    subprocess.run([sys.executable, "-c", KILLED], check=False)
    (folder,) = root.iterdir()
    return folder


def test_the_next_use_removes_what_sigkill_left(root, abandoned):
    with scratch_folder() as folder:
        assert list(root.iterdir()) == [folder] != [abandoned]
    assert list(root.iterdir()) == []


def test_a_folder_in_use_is_spared(root):
    with scratch_folder() as folder:
        assert sweep(str(root)) == [folder]
        assert folder.is_dir()


def test_a_folder_that_is_not_locked_yet_is_spared(root, monkeypatch):
    flock = fcntl.flock

    def lock_after_a_sweep(descriptor, how):
        if how == fcntl.LOCK_EX:
            sweep(str(root))
        flock(descriptor, how)

    monkeypatch.setattr(fcntl, "flock", lock_after_a_sweep)
    with scratch_folder() as folder:
        assert folder.is_dir()


def test_look_alikes_and_links_are_spared(root, abandoned):
    kept = abandoned.rename(root / "kept")
    (root / "fakecluster-link").symlink_to(kept)
    (root / "fakecluster-checkout").mkdir()
    (root / "fakecluster-0.1.tar.gz").touch()
    assert sweep(str(root)) == []
    assert len(os.listdir(root)) == 4
    assert (kept / "data").exists()


def test_another_users_folder_is_spared(root, abandoned, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: abandoned.stat().st_uid + 1)
    sweep(str(root))
    assert abandoned.is_dir()


def test_sockets_get_a_short_path_under_a_long_tmpdir(root):
    with socket_folder() as folder:
        assert len(str(folder)) < 90


def test_a_cluster_removes_the_folder_of_one_that_was_killed():
    program = "import os, fakecluster\nwith fakecluster.FakeCluster():\n    "
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        left = []
        for body in ("os.kill(os.getpid(), 9)", "pass"):
            command = [sys.executable, "-c", program + body]
            subprocess.run(command, env={**os.environ, "TMPDIR": root}, check=False)
            left.append(len(os.listdir(root)))
    assert left == [1, 0]
