"""A child process that is another process of the same simulation, such as a second driver."""

from __future__ import annotations

import io
import logging
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import ray

from fakecluster.rayside.takeover import os_calls
from fakecluster.sim.apart import environment
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.strand import Strand
from fakecluster.sim.runtime.processes import Death, Process

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_LOG_FLUSH_S = 0.5  # Ray's exit handler sleeps this long, while the script's actors live on
_TEXT_OPTIONS = ("text", "universal_newlines", "encoding", "errors")


def _writing_to_stderr(model: logging.Handler) -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(model.formatter)
    return handler


class _Pipe(io.RawIOBase):
    """Its reader waits on the virtual clock."""

    def __init__(self, child: ScriptProcess, has_ended: Callable[[], object]) -> None:
        self._child = child
        self._has_ended = has_ended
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
        self._child.wait_for(lambda: self._unread or self._has_ended(), None)
        size = min(len(buffer), len(self._unread))
        buffer[:size] = self._unread[:size]
        del self._unread[:size]
        return size

    def close(self) -> None:
        """Both ends share this object, so neither may close it for the other."""


class _Input(io.RawIOBase):
    """The parent's end of the child's standard input."""

    def __init__(self, child: ScriptProcess) -> None:
        self._child = child
        self.pipe = _Pipe(child, lambda: self.closed)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self.pipe.write(data)

    def close(self) -> None:
        super().close()
        self._child.wake_watchers()


class _File(io.RawIOBase):
    """Once the child has ended, what its job's last workers still print goes nowhere."""

    def __init__(self, descriptor: int) -> None:
        self._file = io.FileIO(descriptor, "w")

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return len(data) if self._file.closed else self._file.write(data)

    def let_go(self) -> None:
        self._file.close()


class ScriptProcess(subprocess.Popen[Any]):
    """What Popen becomes when its program runs in the simulation."""

    @classmethod
    def start(
        cls, host: Host, args: Any, program: Callable[[], object], **options: Any
    ) -> ScriptProcess:
        child = cls.__new__(cls)
        child.simulate(host, args, program, options)
        return child

    def simulate(
        self, host: Host, args: Any, program: Callable[[], object], options: Mapping[str, Any]
    ) -> None:
        """`options` are Popen's."""
        self.args, self.returncode = args, None
        self._host = host
        self._watchers: list[Strand] = []
        self._files: list[_File] = []
        self._encoding = options.get("encoding") or "utf-8"
        self.text_mode = any(map(options.get, _TEXT_OPTIONS))
        parent, env = host.switch.current, options.get("env")
        variables = environment.current() if env is None else environment.extended({}, env)
        process = self._process = Process(variables, parent.node, on_death=self._on_death)
        process.folder = os.path.abspath(options.get("cwd") or os.curdir)
        out, self.stdout = self._output(options.get("stdout"), sys.stdout)
        merges = options.get("stderr") == subprocess.STDOUT
        err, self.stderr = (
            (out, None) if merges else self._output(options.get("stderr"), sys.stderr)
        )
        process.streams = (out, err)
        self.stdin: Any = None
        self._input = io.StringIO()
        if options.get("stdin") == subprocess.PIPE:
            writer = _Input(self)
            self.stdin = self._text(writer) if self.text_mode else writer
            self._input = self._text(io.BufferedReader(writer.pipe))
        host.add_driver(process)
        self.pid = process.pid
        if parent is not host.main:
            parent.children.append(lambda: host.kill(process, Death("Its parent has died.")))
        host.kernel.spawn(lambda: self._run(program), "a second driver", process)

    def _text(self, raw: Any) -> Any:
        return io.TextIOWrapper(raw, encoding=self._encoding, write_through=True)

    def _output(self, asked: Any, inherited: Any) -> tuple[Any, Any]:
        """The child's end and the parent's."""
        if asked is None:
            return inherited, None
        if asked == subprocess.PIPE:
            pipe = _Pipe(self, lambda: self.returncode is not None)
            reader = io.BufferedReader(pipe)
            return self._text(pipe), self._text(reader) if self.text_mode else reader
        if asked == subprocess.DEVNULL:
            return io.StringIO(), None
        if not isinstance(asked, int):
            asked.flush()
        descriptor = os.dup(asked if isinstance(asked, int) else asked.fileno())
        self._files.append(_File(descriptor))
        return self._text(self._files[-1]), None

    @frames.root
    def _run(self, program: Callable[[], object]) -> None:
        self._host.kernel.current.is_main_thread = True
        sys.stdin, code = self._input, 0
        rays_log = logging.getLogger("ray")  # its handler holds the stream of the first driver
        rays_log.handlers = [_writing_to_stderr(handler) for handler in rays_log.handlers[:1]]
        try:
            program()
        except SystemExit as error:
            code = os_calls.exit_code_of(error)
            if not isinstance(error.code, int | None):
                print(error.code, file=sys.stderr)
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
        for file in self._files:
            file.let_go()
        self.wake_watchers()

    def wake_watchers(self) -> None:
        for strand in self._watchers:
            self._host.kernel.wake(strand)

    def wait_for(self, condition: Callable[[], object], timeout: float | None) -> None:
        if condition():
            return
        self._host.kernel.check_caller()
        strand = self._host.kernel.current
        self._watchers.append(strand)
        try:
            if not self._host.kernel.wait(condition, "a second driver", timeout):
                raise subprocess.TimeoutExpired(self.args, timeout or 0)
        finally:
            self._watchers.remove(strand)

    def poll(self) -> int | None:
        self._host.kernel.poll()
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        self.wait_for(lambda: self.returncode is not None, timeout)
        assert self.returncode is not None
        return self.returncode

    def communicate(self, input: Any = None, timeout: float | None = None) -> tuple[Any, Any]:
        if self.stdin is not None and not self.stdin.closed:
            if input:
                self.stdin.write(input)
            self.stdin.close()
        self.wait(timeout)
        return self.stdout and self.stdout.read(), self.stderr and self.stderr.read()

    def send_signal(self, sig: int) -> None:
        if self.returncode is None:
            os_calls.send_signal(self._host, self._process, sig)
