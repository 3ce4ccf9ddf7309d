"""What still runs in a worker after the cluster has counted it as dead, and what does not."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.kernel.strand import Strand
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime import finalizers, open_things, unwinding
from fakecluster.sim.runtime.processes import Manner, Process
from fakecluster.sim.world.world import World


def install(kernel: Kernel, patches: Patches, shares_modules: Callable[[], bool]) -> None:
    """Keep the threads, files and finalizers of a killed process from tidying up."""

    def on_unwind(strand: Strand) -> None:
        # Most wait for work, and from Python 3.12 on it takes milliseconds to start a tracer.
        if not strand.owner.alive and not _is_waiting_for_work(strand):
            unwinding.begin()

    def on_strand_end(strand: Strand) -> None:
        process: Process = strand.owner
        try:
            if not (process.alive or kernel.strands_of(process)) and kernel.on_strand():
                _leave_nothing_to_run(process)
        finally:
            if unwinding.is_under_way():
                unwinding.end()

    def things_of_caller() -> open_things.OpenThings | None:
        process: Process = kernel.current.owner
        if not kernel.on_strand() or process is kernel.main.owner or shares_modules():
            return None  # a shared module may keep its file for the others
        return process.things_opened()

    kernel.on_unwind, kernel.on_strand_end = on_unwind, on_strand_end
    open_things.PATCHES.apply(patches, of_caller=things_of_caller)


def _is_waiting_for_work(strand: Strand) -> bool:
    """On the strand's thread: whether it is in none but our own code and Python's."""
    loop = asyncio._get_running_loop()
    if strand.thread is not None or (loop is not None and asyncio.all_tasks(loop)):
        return False
    stack = frames.stack(frames.caller())
    return not any(frames.is_simulated(frames.module_of(f), f.f_code.co_filename) for f in stack)


def _leave_nothing_to_run(process: Process) -> None:
    """The garbage collector would run its finalizers at any later time, in another process."""
    for namespace in process.list_namespaces():
        finalizers.disarm_in(namespace)
    if finalizers.might_run_for(process.exit_hooks, process.signal_handlers, process.functions):
        unwinding.begin()
    process.drop_users_objects()


def wind_down(world: World, worker: Process, manner: Manner, then: Callable[[], object]) -> None:
    """Let the worker's Python end in its manner. `then` kills the rest, and may be called twice."""
    kernel = world.kernel
    if not worker.is_prepared:  # it has never run
        then()
        return
    if manner in (Manner.KILLED, Manner.INTERRUPTED) and not kernel.strands_of(worker):
        kernel.spawn(lambda: None, "a worker's end", worker)  # for `on_strand_end`
    if manner is Manner.KILLED:
        then()
        return
    main = next((s for s in kernel.strands_of(worker) if s.is_main_thread), None)
    if main is not None and (manner is not Manner.EXITED or main is not kernel.running()):
        kernel.throw(main, SystemExit(1))
    if manner is Manner.INTERRUPTED:
        kernel.soon(then)  # after the main thread's next turn
    else:
        kernel.spawn(lambda: _exit(world, worker, main, manner, then), "a worker's exit", worker)


def _exit(
    world: World, worker: Process, main: Strand | None, manner: Manner, then: Callable[[], object]
) -> None:
    kernel, deadline = world.kernel, None
    if manner is Manner.TERMINATED:
        deadline = kernel.clock.after(world.settings.kill_worker_timeout_milliseconds / 1000, then)
    try:
        if main is not None:
            main.joiners.append(kernel.current)
            kernel.wait(lambda: main.done, "its main thread to end")
        worker.run_exit_hooks()
    finally:
        if deadline is not None:
            deadline.cancel()
        then()
