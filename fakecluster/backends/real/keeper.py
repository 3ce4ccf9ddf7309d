"""A process that outlives ours just long enough to clean up, however ours ends.

It reads lines from a pipe: `+PID` names a session to end, and `-PID` one that has been ended.
"""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import signal
import site
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from fakecluster.backends.real.processes import ProcessTree, kill, runs

_POLL_S = 0.2


class Keeper:
    """Ends the enrolled sessions and removes `folder`, on `close` or when this process dies.

    Only we can enter the folder, though Ray opens those that it makes inside to everyone.
    """

    def __init__(self) -> None:
        # Not under TMPDIR: Ray's socket names take all but about 20 of the 107 bytes allowed.
        self.folder = folder = Path(tempfile.mkdtemp(prefix="fc-", dir="/tmp"))
        owners = [os.getpid()]
        if "PYTEST_XDIST_WORKER" in os.environ and "xdist" in sys.modules:
            owners.append(os.getppid())  # a worker finishes its test after the controller is killed
        read_end, self._pipe = os.pipe()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(folder), *map(str, owners)],
                stdin=read_end,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=folder,
                env={**os.environ, "PYTHONPATH": python_path()},
                start_new_session=True,  # out of reach of a signal to our process group
            )
        except BaseException:
            os.close(self._pipe)
            folder.rmdir()
            raise
        finally:
            os.close(read_end)

    def enrol_this_process(self) -> None:
        """Call between fork and exec, which leaves no moment at which the child is unknown."""
        os.write(self._pipe, b"+%d\n" % os.getpid())

    def forget(self, session: ProcessTree) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._pipe, b"-%d\n" % session.pid)

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._pipe, b"end\n")  # a forked child of ours may hold the pipe open
        os.close(self._pipe)
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)  # in case the keeper itself was killed


def python_path() -> str:
    """A PYTHONPATH with which a child can import this package, but nothing more of the driver's."""
    home = str(Path(__file__).parents[3])
    ours = [home] if home not in site.getsitepackages() else []
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return os.pathsep.join(dict.fromkeys(map(os.path.abspath, filter(None, given + ours))))


def _follow(owner_pids: list[int]) -> list[ProcessTree]:
    """Read the pipe until it ends or an owner does. Returns the sessions that are left."""
    sessions: dict[int, ProcessTree] = {}
    owners: list[psutil.Process] = []
    with contextlib.suppress(psutil.NoSuchProcess):
        owners.extend(map(psutil.Process, owner_pids))  # keeps those before one that has gone
    with open(0, "rb", buffering=0) as pipe:
        while True:
            if not select.select([pipe], [], [], _POLL_S)[0]:
                if sum(map(runs, owners)) == len(owner_pids):
                    continue
                if owners and runs(owners[0]):
                    # An xdist worker without its controller: it would hang on the dead cluster.
                    with contextlib.suppress(psutil.Error):
                        owners[0].kill()
                break
            line = pipe.readline()
            if line.startswith(b"+"):
                sessions[int(line)] = ProcessTree(int(line))
            elif line.startswith(b"-"):
                sessions.pop(-int(line), None)
            else:
                break
    return list(sessions.values())


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # whoever sends it ends our owner too
    kill(_follow([int(pid) for pid in sys.argv[2:]]))
    shutil.rmtree(sys.argv[1], ignore_errors=True)
