"""Stands in for the `Popen` through which Ray starts every one of its daemons."""

from __future__ import annotations

import contextlib
import contextvars
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import psutil
from ray import _raylet

from fakecluster.backends.real import late_agent, processes
from fakecluster.backends.real.keeper import Keeper, python_path
from fakecluster.rayside import versions

_DEFAULT_ENV = {
    # Ray takes up to 20 s to notice that a raylet was killed. A slow raylet is still given 10 s
    # for each of five checks, so a busy machine is in no more danger than with Ray's values.
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "200",
    "RAY_worker_niceness": "0",  # at Ray's 15, other tests on the machine starve the workers
}
_IDLE_AGENT = 'sh -c "exec sleep 2000000000"'  # a raylet exits if its agent does


@dataclass
class Daemons:
    """The processes of one node, and what to add to their environment (None takes away)."""

    env: Mapping[str, str | None] = field(default_factory=dict)
    started: dict[processes.ProcessTree, subprocess.Popen[bytes]] = field(default_factory=dict)
    serves_jobs: bool = False  # it was started with include_dashboard=True


_starting: contextvars.ContextVar[Daemons] = contextvars.ContextVar("starting")


class Spawner:
    """Starts each daemon in a session that the keeper knows of."""

    def __init__(self, keeper: Keeper, env: Mapping[str, str]) -> None:
        self._keeper = keeper
        self._env = env
        self._lock = threading.Lock()
        self.strays = Daemons()  # started by hand, as with `node.start_gcs_server()`

    @contextlib.contextmanager
    def collecting(self, daemons: Daemons) -> Iterator[None]:
        """Count what Ray starts meanwhile, in this thread, among `daemons`."""
        token = _starting.set(daemons)
        try:
            yield
        finally:
            _starting.reset(token)

    def popen(
        self, command: list[str], *, env: Mapping[str, str], **options: Any
    ) -> subprocess.Popen[bytes]:
        daemons = _starting.get(self.strays)
        wanted = {
            **_DEFAULT_ENV,
            **env,
            **self._env,
            "PYTHONPATH": python_path(),
            "RAY_ADDRESS": _flags(command).get("--gcs-address"),  # for tasks that run `ray status`
            **daemons.env,
        }
        options |= {"preexec_fn": self._before_exec, "start_new_session": True}
        process: subprocess.Popen[bytes] = subprocess.Popen(
            _tamed(command, daemons.serves_jobs),
            env={name: value for name, value in wanted.items() if value is not None},
            **options,
        )
        with self._lock:
            daemons.started[processes.ProcessTree(process.pid)] = process
        return process

    def kill(self, *nodes: Daemons, only_pid: int | None = None) -> None:
        """End the daemons, with their agents and workers."""
        with self._lock:
            doomed = [
                (daemons, session, process)
                for daemons in nodes
                for session, process in daemons.started.items()
                if only_pid in (None, session.pid)
            ]
        processes.kill(session for _, session, _ in doomed)
        for daemons, session, process in doomed:
            process.poll()  # reap
            with self._lock:
                if daemons.started.pop(session, None):
                    self._keeper.forget(session)

    def silence(self, daemons: Daemons) -> None:
        """Kill the daemons and freeze their workers, whose sockets stay open but never answer."""
        for session, daemon in list(daemons.started.items()):
            members = session.members()
            daemon.kill()
            daemon.wait()  # first: the kernel hangs up on stopped processes whose parent dies
            for member in members:
                with contextlib.suppress(psutil.Error):
                    member.suspend()

    def _before_exec(self) -> None:
        # Ray's own hook would also tie the daemon's life to the thread that started it.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        # A background job ignores SIGINT. Workers would inherit that, and then ignore ray.cancel.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        self._keeper.enrol_this_process()


def _flags(command: list[str]) -> dict[str, str]:
    return dict(word.split("=", 1) for word in command if "=" in word)


def _with_flag(command: list[str], flag: str, value: str) -> list[str]:
    return [*(word for word in command if not word.startswith(f"{flag}=")), f"{flag}={value}"]


def _tamed(command: list[str], serves_jobs: bool) -> list[str]:
    if any(word.endswith("dashboard/dashboard.py") for word in command):
        # Among the other modules is the one that asks cloud metadata addresses where it is.
        return _with_flag(
            command, "--modules-to-load", "StateHead,NodeHead" + ",JobHead" * serves_jobs
        )
    if "--dashboard_agent_command" in _flags(command):
        raylet = command if serves_jobs else _without_dashboard_agent(command)
        return _with_late_runtime_env_agent(raylet)
    return command


def _without_dashboard_agent(raylet: list[str]) -> list[str]:
    """That agent serves jobs, logs and hardware metrics, and is most of a node's start-up."""
    flags = _flags(raylet)
    for name in versions.agent_port_files():  # as without ray[default]: there are no such ports
        _raylet.persist_port(flags["--session_dir"], flags["--node_id"], name, -1)
    return _with_flag(raylet, "--dashboard_agent_command", _IDLE_AGENT)


def _with_late_runtime_env_agent(raylet: list[str]) -> list[str]:
    flags = _flags(raylet)
    if flags["--runtime_env_agent_port"] != "0":  # before Ray 2.54 it is always chosen beforehand
        return raylet
    name = _raylet.get_port_filename(flags["--node_id"], _raylet.RUNTIME_ENV_AGENT_PORT_NAME)
    port_file = os.path.join(flags["--session_dir"], name)
    stand_in = subprocess.list2cmdline([sys.executable, "-I", "-S", late_agent.__file__, port_file])
    flag = "--runtime_env_agent_command"
    return _with_flag(raylet, flag, f"{stand_in} {flags[flag]}")
