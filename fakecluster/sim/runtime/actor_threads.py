"""Inside one actor process: its constructor, and the threads or event loops that take calls."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fakecluster.sim.kernel.strand import Killed, Strand
from fakecluster.sim.patching.loops import VirtualLoop
from fakecluster.sim.runtime import finalizers, tasks, unwinding
from fakecluster.sim.runtime.execution import Exited, Outcome
from fakecluster.sim.runtime.processes import Death, Process
from fakecluster.sim.runtime.tasks import Task

if TYPE_CHECKING:
    from fakecluster.sim.runtime.actors import Actor
    from fakecluster.sim.runtime.runtime import Runtime


class _Lane:
    """One concurrency group: at most `width` of its calls run at once."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.queue: deque[Task] = deque()
        self.running = 0  # threads started, or coroutines under way
        self.idle: list[Strand] = []
        self.loop: VirtualLoop | None = None


class Incarnation:
    """One life of an actor, from its constructor to the death of its process."""

    def __init__(self, runtime: Runtime, actor: Actor, process: Process) -> None:
        self._runtime = runtime
        self._kernel = runtime.world.kernel
        self._actor = actor
        self._process = process
        self._instance: Any = None
        self._exiting = False
        self._calls_running = 0
        self._when_quiet: Callable[[], object] | None = None
        system_group = runtime.world.settings.system_concurrency_group_name
        widths = {"": actor.max_concurrency, system_group: 1, **actor.concurrency_groups}
        self._lanes = {name: _Lane(width) for name, width in widths.items()}
        self._coroutines: set[asyncio.Task[None]] = set()

    def describe(self) -> str:
        """As an error names the actor."""
        try:
            return repr(self._instance)
        except Exception:
            return object.__repr__(self._instance)

    def start(self) -> None:
        if self._process.alive:
            self._spawn(self._main)

    def deliver(self, task: Task) -> None:
        if not self._process.alive or task.done:
            return
        lane = self._lanes[task.concurrency_group]
        lane.queue.append(task)
        task.attempt.state = "PENDING_ACTOR_TASK_ORDERING_OR_CONCURRENCY"
        if not lane.width:
            return
        if self._actor.is_async:
            if lane.loop is None:
                lane.loop = VirtualLoop()
                self._spawn(lambda: self._run_loop(lane))
            lane.loop.call_soon_threadsafe(self._start_coroutines, lane)
        elif lane.idle:
            self._kernel.wake(lane.idle.pop())
        elif lane.running < lane.width:
            self._spawn(lambda: self._serve(lane))
            lane.running += 1

    def shut_down(self, then: Callable[[], object]) -> None:
        """A graceful end waits for the calls under way, then runs the actor's exit hooks."""
        self._exiting = True
        if self._calls_running:
            self._when_quiet = lambda: self.shut_down(then)
            return
        if hook := getattr(self._instance, "__ray_shutdown__", None):
            self._process.exit_hooks.append(hook)

        def leave() -> None:
            patience_ms = self._runtime.world.settings.actor_graceful_shutdown_timeout_ms
            deadline = self._kernel.clock.after(
                patience_ms / 1000 if patience_ms >= 0 else 1e9, then
            )
            try:
                self._process.run_exit_hooks()
            finally:
                deadline.cancel()
            then()

        if self._process.exit_hooks:
            self._spawn(leave)
        else:
            then()

    def terminate(self, death: Death) -> None:
        """SIGTERM interrupts the main thread only: calls on the others end first."""
        lane = self._lanes[""]
        if self._calls_running and (self._actor.is_async or lane.width > 1):
            self._exiting, self._when_quiet = True, lambda: self.terminate(death)
        else:
            self._runtime.workers.kill(self._process, death)

    def _spawn(self, body: Callable[[], object]) -> None:
        def guarded() -> None:
            try:
                body()
            except SystemExit:  # its worker is being ended, and it was not in a call
                pass
            except Killed:
                if not self._process.alive and finalizers.might_run_for(self._instance):
                    unwinding.begin()
                self._instance = None  # here, so that its refs are dropped by a connected process
                if self._process.alive:  # a timeout has ended it: a restart would hold up others
                    self._runtime.actors.kill(self._actor, no_restart=True)

        self._kernel.spawn(guarded, f"actor {self._actor.class_name}", self._process)

    def _main(self) -> None:
        if not self._process.alive:
            return
        if failure := self._runtime.workers.prepare(self._process, self._actor.lease):
            self._runtime.actors.on_setup_failure(self._actor, failure)
            return
        lane = self._lanes[""]
        self._kernel.current.is_main_thread = not self._actor.is_async
        if self._actor.is_async:
            lane.loop = VirtualLoop()
            lane.loop.call_soon(self._construct)
            self._run_loop(lane)
        elif lane.width > 1 or self._actor.concurrency_groups:
            self._construct()
            # The main thread stays, and takes no calls: sqlite3, for one, can tell.
            self._kernel.wait(lambda: not self._process.alive, "")
        else:
            lane.running += 1
            self._construct()
            self._serve(lane)

    def _construct(self) -> None:
        runtime, creation = self._runtime, self._actor.creation
        runtime.ledger.mark_running(creation, self._process)
        tasks.running.set(creation)
        try:
            cls: Any = runtime.codec.actor_class(creation)
            args, kwargs = runtime.executor.arguments(creation, self._process)
            self._instance = cls.__new__(cls)
            self._finalize_at_exit(cls)
            constructed = self._instance.__init__(*args, **kwargs)
            if asyncio.iscoroutine(constructed):
                self._track(asyncio.ensure_future(self._finish_constructing(constructed)))
                return
        except Killed:
            pass  # raised again at this strand's next wait
        except BaseException as error:
            self._report_construction(error)
        else:
            self._report_construction(None)
        finally:
            tasks.running.set(None)

    def _finalize_at_exit(self, cls: Any) -> None:
        """`__del__` runs last in a graceful end, and never after a kill. The class is our copy."""
        if finalize := getattr(cls, "__del__", None):
            cls.__del__ = finalizers.disarmed
        self._process.exit_hooks.insert(0, lambda: self._finalize(finalize))

    def _finalize(self, finalize: Callable[[Any], object] | None) -> None:
        instance, self._instance = self._instance, None
        if finalize is not None:
            # A worker has left its raylet before Python ends.
            if self._process.alive and self._actor.lease is not None:
                self._runtime.world.scheduler.release(self._actor.lease)
            finalize(instance)

    async def _finish_constructing(self, constructor: Any) -> None:
        try:
            await constructor
        except Exception as error:
            self._report_construction(error)
        else:
            self._report_construction(None)

    def _report_construction(self, error: BaseException | None) -> None:
        runtime, actor = self._runtime, self._actor
        if not self._process.alive:
            return
        if error is None:
            if any("__repr__" in vars(cls) for cls in type(self._instance).__mro__[:-1]):
                with contextlib.suppress(Exception):
                    actor.repr_name = repr(self._instance)
            runtime.actors.on_constructed(actor)
        elif (code := runtime.codec.exit_code(error)) is not None:
            self.exit(code)
        else:
            dumped = runtime.codec.dump_creation_error(actor.creation, self._process, error)
            runtime.actors.on_constructor_error(actor, dumped)

    def _serve(self, lane: _Lane) -> None:
        strand = self._kernel.current
        while True:
            self._kernel.check_caller()
            if not self._process.alive:
                return
            if lane.queue and not self._exiting:
                self._call(lane.queue.popleft())
            else:
                lane.idle.append(strand)
                self._kernel.wait(lambda: strand not in lane.idle, "")

    def _call(self, task: Task) -> None:
        if task.done:
            return
        self._runtime.ledger.mark_running(task, self._process)
        self._calls_running += 1
        task.interrupt = lambda: None  # a thread cannot be interrupted; it may ask is_canceled()
        outcome = self._runtime.executor.run(task, self._process, lambda: self._method(task))
        self._report(task, outcome)

    def _run_loop(self, lane: _Lane) -> None:
        loop = lane.loop
        assert loop is not None
        try:
            loop.serve_until_killed()
        except (SystemExit, KeyboardInterrupt):
            # From a background coroutine. As in Ray, the loop ends and the actor answers no more.
            lane.width = 0

    def _start_coroutines(self, lane: _Lane) -> None:
        while lane.queue and lane.running < lane.width and not self._exiting:
            lane.running += 1
            call = self._call_async(lane, lane.queue.popleft())
            # We may be inside the call before, whose context variables are not this one's.
            self._track(contextvars.Context().run(asyncio.ensure_future, call))

    def _track(self, coroutine: asyncio.Task[None]) -> None:
        self._coroutines.add(coroutine)  # asyncio itself keeps only a weak reference
        coroutine.add_done_callback(self._coroutines.discard)

    async def _call_async(self, lane: _Lane, task: Task) -> None:
        coroutine, loop = asyncio.current_task(), lane.loop
        assert coroutine is not None and loop is not None
        if not task.done and self._process.alive:
            self._runtime.ledger.mark_running(task, self._process)
            self._calls_running += 1
            task.interrupt = lambda: loop.call_soon_threadsafe(coroutine.cancel)
            with contextlib.suppress(Killed):  # the loop's next wait raises it again
                executor = self._runtime.executor
                outcome = await executor.run_async(task, self._process, self._method(task))
                if task.cancelled and task.stream is None and isinstance(outcome, list):
                    outcome = executor.cancelled(task, self._process)  # it caught its cancellation
                self._report(task, outcome)
        lane.running -= 1
        self._start_coroutines(lane)

    def _method(self, task: Task) -> Callable[..., Any]:
        """From the class, as in Ray: a field of the same name does not hide it."""
        cls = type(self._instance)
        found = next(vars(c)[task.method_name] for c in cls.__mro__ if task.method_name in vars(c))
        method: Callable[..., Any] = found.__get__(self._instance, cls)
        return method

    def _report(self, task: Task, outcome: Outcome) -> None:
        if not self._process.alive:
            return
        self._calls_running -= 1
        if self._actor.exit_asked_by is task:  # it may have caught the exception
            outcome = Exited(0)
        if isinstance(outcome, Exited):
            self.exit(outcome.code)
            if self._process.alive:
                self._runtime.calls.on_exit(task)
        else:
            self._runtime.calls.on_outcome(task, outcome)
        if self._when_quiet is not None and not self._calls_running:
            self._when_quiet()

    def exit(self, code: int) -> None:
        if code:
            self._runtime.workers.kill(self._process, Exited(code).death)
        elif not self._exiting:
            self._runtime.actors.on_exit(self._actor)
