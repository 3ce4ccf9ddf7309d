"""A second driver: a script that runs as another process of the same simulation."""

from __future__ import annotations

import io
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import ray

from fakecluster.rayside.takeover import os_calls
from fakecluster.sim.kernel.strand import Strand
from fakecluster.sim.patching import environment
from fakecluster.sim.runtime.processes import Death, Process

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_LOG_FLUSH_S = 0.5  # Ray's exit handler sleeps this long, while the script's actors live on


class _Pipe(io.RawIOBase):
    """A second driver's output, whose reader waits on the virtual clock."""

    def __init__(self, child: ScriptProcess) -> None:
        self._child = child
        self._unread = bytearray()

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._unread += data
        self._child.wake_watchers()
        return len(data)

    def readinto(self, buffer: Any) -> int:
        self._child.wait_for(lambda: self._unread or self._child.returncode is not None, None)
        size = min(len(buffer), len(self._unread))
        buffer[:size] = self._unread[:size]
        del self._unread[:size]
        return size

    def close(self) -> None:
        """Both ends share this object, so neither may close it for the other."""


class _ScriptInput(io.BytesIO):
    def __init__(self, on_close: Callable[[bytes], None]) -> None:
        super().__init__()
        self._on_close = on_close

    def close(self) -> None:
        if not self.closed:
            self._on_close(self.getvalue())
        super().close()


class ScriptProcess(subprocess.Popen[bytes]):
    """What Ray's `run_string_as_driver` helpers get from Popen: a Python fed on standard input."""

    def simulate(self, host: Host, args: Any, env: Mapping[str, str] | None, stderr: Any) -> None:
        self.args, self.returncode = args, None
        self._host = host
        self._watchers: list[Strand] = []
        out = _Pipe(self)
        err = out if stderr == subprocess.STDOUT else _Pipe(self)
        self.stdin = _ScriptInput(self._start)
        self.stdout = io.BufferedReader(out)
        self.stderr = None if err is out else io.BufferedReader(err)
        variables = environment.current() if env is None else environment.extended({}, env)
        self._process = Process(variables, on_death=self._on_death)
        self._process.streams = (_text(out), _text(err))
        self.pid = self._process.pid
        host.drivers[self.pid] = self._process

    def _start(self, source: bytes) -> None:
        self._host.kernel.spawn(lambda: self._run(source), "a second driver", self._process)

    def _run(self, source: bytes) -> None:
        self._host.kernel.current.is_main_thread = True
        code, namespace = 0, {"__name__": "__main__"}
        try:
            exec(compile(source, "<string>", "exec"), namespace)
        except SystemExit as error:
            code = os_calls.exit_code_of(error)
        except (Exception, KeyboardInterrupt):
            traceback.print_exc(file=sys.stderr)
            code = 1
        self._process.run_exit_hooks()
        if ray.is_initialized():
            self._host.kernel.sleep(_LOG_FLUSH_S)
            ray.shutdown()
        self._host.kill(self._process, Death("The driver exited.", exit_code=code))

    def _on_death(self, death: Death) -> None:
        self.returncode = death.exit_code
        self.wake_watchers()

    def wake_watchers(self) -> None:
        for strand in self._watchers:
            self._host.kernel.wake(strand)

    def wait_for(self, condition: Callable[[], object], timeout: float | None) -> None:
        strand = self._host.kernel.current
        self._watchers.append(strand)
        try:
            if not self._host.kernel.wait(condition, "a second driver", timeout):
                raise subprocess.TimeoutExpired(self.args, timeout or 0)
        finally:
            self._watchers.remove(strand)

    def poll(self) -> int | None:
        self._host.kernel.round_trip(0.001)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        self.wait_for(lambda: self.returncode is not None, timeout)
        return self.returncode

    def communicate(self, input: Any = None, timeout: float | None = None) -> tuple[Any, Any]:
        assert self.stdin is not None and self.stdout is not None
        if not self.stdin.closed:
            self.stdin.write(input or b"")
            self.stdin.close()
        self.wait(timeout)
        return self.stdout.read(), self.stderr and self.stderr.read()

    def send_signal(self, sig: int) -> None:
        os_calls.send_signal(self._host, self._process, sig)


def _text(pipe: Any) -> io.TextIOWrapper:
    return io.TextIOWrapper(pipe, encoding="utf-8", write_through=True)
