"""Exits, pids and signals, as they act on a simulated process and not on pytest."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.stand_ins import refusal
from fakecluster.rayside.takeover import raylets
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching import interrupts
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.runtime import tasks
from fakecluster.sim.runtime.processes import FIRST_PID, Death, Manner, Process

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_FATAL_SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGABRT", "SIGSEGV", "SIGQUIT", "SIGBUS")
PATCHES = PatchTable()
_real_getpid = os.getpid
_scripts: list[Process] = []  # the driver, while it runs a script whose end is not Python's


@contextlib.contextmanager
def running_exit_hooks_of(driver: Process) -> Iterator[None]:
    """What a script gives to `atexit` runs after the block, while its cluster is still there."""
    _scripts.append(driver)
    try:
        yield
        driver.run_exit_hooks()
    finally:
        driver.exit_hooks.clear()
        _scripts.pop()


def _simulated_caller(host: Host) -> Process | None:
    """The process that has called one of the functions below, unless it is the driver."""
    host.kernel.on_bystander(frames.caller(1).f_back)
    process = host.switch.current
    return process if host.kernel.on_strand() and process is not host.main else None


@PATCHES.function("os:_exit", "os:abort")
def _end_process(*args: int, host: Host, original: Any) -> Any:
    """End the simulated process that calls, and not the real one."""
    if (process := _simulated_caller(host)) is None:
        return original(*args)
    host.kill(process, Death(f"It called os.{original.__name__}().", exit_code=(*args, 1)[0]))
    return host.kernel.check_caller()


@PATCHES.function("os:getpid")
def _getpid(*, host: Host, original: Any) -> Any:
    """Each simulated process has a pid of its own."""
    process = _simulated_caller(host)
    return process.pid if process and _is_the_programs_own(frames.caller(1)) else original()


@PATCHES.function("os:kill")
def _kill(pid: int, signal_number: int, *, host: Host, original: Any) -> Any:
    """Send the signal to a simulated process or raylet, if the pid is one's."""
    caller = _simulated_caller(host)
    if caller is not None and pid == _real_getpid():
        pid = caller.pid
    if pid < FIRST_PID or not host.kernel.on_strand():
        return original(pid, signal_number)
    process, node = host.process(pid), raylets.with_pid(host, pid)
    if process is None and node is None:
        raise ProcessLookupError(pid)
    if not signal_number:
        return None
    if process is not None:
        send_signal(host, process, signal_number)
    elif node is not None and signal_number in (signal.SIGSTOP, signal.SIGCONT):
        raylets.stop_or_continue(host, node, signal_number)
    elif node is not None:
        raylets.end(host, node, graceful=_fatal_name(signal_number) == "SIGTERM")
    return host.kernel.check_caller()


@PATCHES.function("signal:signal")
def _set_handler(signal_number: int, handler: Any, *, host: Host) -> Any:
    """Each simulated process has its own handlers."""
    if (process := _simulated_caller(host)) is None:
        return interrupts.set_handler(signal_number, handler)
    previous = process.signal_handlers.get(signal_number, signal.SIG_DFL)
    process.signal_handlers[signal_number] = handler
    return previous


@PATCHES.function("atexit:register")
def _register(hook: Any, /, *args: Any, host: Host, original: Any, **kwargs: Any) -> Any:
    """A program's hook runs when its simulated process ends."""
    process = _simulated_caller(host) or next(iter(_scripts), None)
    if process is None or not _is_the_programs_own(frames.caller(1)):
        return original(hook, *args, **kwargs)
    process.exit_hooks.append(functools.partial(hook, *args, **kwargs))
    return hook


@PATCHES.function("atexit:unregister")
def _unregister(hook: Any, /, *, host: Host, original: Any) -> None:
    """Only the calling process forgets the hook."""
    hooks = host.switch.current.exit_hooks
    hooks[:] = [each for each in hooks if getattr(each, "func", None) != hook]
    if _simulated_caller(host) is None:
        original(hook)


def send_signal(host: Host, process: Process, number: int) -> None:
    handler: Any = process.signal_handlers.get(number)

    def handle() -> None:
        try:
            handler(number, None)
        except SystemExit as error:
            process.run_exit_hooks()
            host.kill(process, Death("Its signal handler exited.", exit_code=exit_code_of(error)))

    if number == signal.SIGSTOP and process.is_worker:
        host.kernel.suspend(process)
    elif number == signal.SIGCONT:
        host.kernel.resume(process)
    elif callable(handler) and process.alive:
        host.kernel.spawn(handle, "a signal handler", process)
    elif handler is signal.SIG_IGN:
        return
    elif number == signal.SIGTERM:
        _terminate(host, process)
    else:
        host.kill(process, Death(f"It received {_fatal_name(number)}.", exit_code=-number))


def _terminate(host: Host, process: Process) -> None:
    """Ray's handler of SIGTERM raises SystemExit, in workers and in drivers that have connected."""
    death = Death("It received SIGTERM.", exit_code=-signal.SIGTERM, manner=Manner.TERMINATED)
    main = next((each for each in host.kernel.strands_of(process) if each.is_main_thread), None)
    if (actor := process.actor) and actor.incarnation:
        actor.incarnation.terminate(death)
    elif main is not None and process.job is not None and not process.is_worker:
        host.kernel.throw(main, SystemExit(int(signal.SIGTERM)))
    else:
        host.kill(process, death)


def exit_code_of(error: SystemExit) -> int:
    return error.code if isinstance(error.code, int) else int(error.code is not None)


def _fatal_name(number: int) -> str:
    name = signal.Signals(number).name
    if name not in _FATAL_SIGNALS:
        raise refusal(f"Sending {name} to a Ray process")
    return name


def _is_the_programs_own(frame: FrameType) -> bool:
    """Libraries use the pid to notice a fork, or to read /proc: they get the real one."""
    module = frames.module_of(frame)
    uses_ray = "ray" in frame.f_globals and not module.startswith(("ray.", frames.OUR_PACKAGE))
    return uses_ray or frames.is_users(frame) or _defines_running_task(module)


def _defines_running_task(module: str) -> bool:
    task = tasks.running.get()
    package = task.descriptor.module_name.partition(".")[0] if task else None
    return package != "ray" and package == module.partition(".")[0]
