"""FakeCluster, the one facade over both backends."""

from __future__ import annotations

import contextlib
import inspect
import os
import warnings
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from fakecluster.backends.active import using_backend
from fakecluster.backends.protocol import Backend, RunningCluster
from fakecluster.errors import (
    FakeClusterError,
    InvariantViolation,
    NotOnRealRay,
    WaitTimeout,
    unknown_name,
)
from fakecluster.rayside.quiet import connecting_quietly
from fakecluster.record import events
from fakecluster.record.events import Event
from fakecluster.record.explanation import Explanation
from fakecluster.record.kubernetes import KubernetesView
from fakecluster.record.status import NodeInfo, Status
from fakecluster.spec.faults import Fault
from fakecluster.spec.pools import ClusterSpec, Pool
from fakecluster.spec.settings import ClusterSettings, FileSettings, applied, as_keyword
from fakecluster.spec.units import is_amount

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")


class Injection:
    """A fault that has been injected. Leaving a `with` block heals it."""

    def __init__(self, heal: Callable[[], None]) -> None:
        self._heal = heal

    def heal(self) -> None:
        """End the fault, or call it off if it is not yet due. A dead node stays dead."""
        self._heal()

    def __enter__(self) -> Injection:
        return self

    def __exit__(self, *_: object) -> None:
        self.heal()


class FakeCluster:
    """An autoscaling cluster with Ray connected to it, for the length of a `with` block.

    Give `pools`, or a cluster file as `config`; `settings` then override the file's.
    `autoscaler` is "v1", "v2" (the default, without a file) or None for a fixed cluster.
    With `share_modules`, tasks have the driver's modules and mocks, as on no real cluster.
    """

    def __init__(
        self,
        pools: Iterable[Pool] | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        backend: str | None = None,
        exact: bool = False,
        invariants: bool | Literal["strict"] = True,
        share_modules: bool | None = None,
        **settings: Unpack[ClusterSettings],
    ) -> None:
        if strangers := settings.keys() - ClusterSettings.__annotations__.keys():
            known = [*ClusterSettings.__annotations__, *inspect.signature(FakeCluster).parameters]
            raise TypeError(unknown_name("argument", min(strangers), {*known} - {"settings"}))
        if isinstance(invariants, str) and invariants != "strict":
            raise ValueError(f'invariants must be True, False or "strict", not {invariants!r}.')
        given: Any = {n: v for n, v in settings.items() if v is not None or n == "autoscaler"}
        if config is not None and pools is not None:
            raise ValueError("Give either pools or config, not both.")
        if config is not None:
            self._spec = _read(config, given)
        elif for_a_file := given.keys() & FileSettings.__annotations__.keys():
            raise ValueError(f"{min(for_a_file)} is for a cluster file. Give one as config.")
        else:
            self._spec = applied(ClusterSpec(pools=tuple(pools or ())), given, as_keyword)
        self._seed = settings.get("seed")
        self._switches = {"exact": exact, "invariants": invariants, "share_modules": share_modules}
        self._backend_name = backend
        self._cleanup = contextlib.ExitStack()
        self._backend: Backend | None = None
        self._started: RunningCluster | None = None

    def __enter__(self) -> FakeCluster:
        with contextlib.ExitStack() as stack:
            backend = stack.enter_context(using_backend(self._backend_name, **self._switches))
            if self._switches["share_modules"] and backend.name != "simulated":
                raise NotOnRealRay("Real workers cannot share the driver's modules and mocks.")
            import ray  # only now: the backend has settings to make first

            if ray.is_initialized():
                raise FakeClusterError(
                    "Ray is connected to another cluster, and a process has only one connection. "
                    "Leave that cluster, or call ray.shutdown(), first."
                )
            seed = backend.seed if self._seed is None else self._seed
            cluster = backend.start(self._spec, seed)
            stack.callback(cluster.stop)
            stack.callback(ray.shutdown)
            with connecting_quietly():
                ray.init(address=cluster.address)
            self._backend, self._started, self._cleanup = backend, cluster, stack.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        __tracebackhide__ = True
        assert self._backend is not None
        self._cleanup.close()
        swallowed = self._backend.take_errors()
        if swallowed and error is None:
            raise swallowed[0]
        # The caller may expect `error`, and a violation must not be lost behind it.
        for violation in swallowed if isinstance(error, Exception) else ():
            if isinstance(violation, InvariantViolation):
                raise violation

    @classmethod
    def _attached_to(cls, cluster: RunningCluster) -> FakeCluster:
        """A view of a cluster that something else has started, and will stop."""
        view = cls()
        view._started = cluster
        return view

    @property
    def _cluster(self) -> RunningCluster:
        if self._started is None:
            raise FakeClusterError("The cluster has not started. Use `with FakeCluster(...)`.")
        return self._started

    @property
    def now(self) -> float:
        """Seconds since the cluster started: virtual ones, except on the real backend."""
        return self._cluster.now

    @property
    def autoscaler(self) -> str | None:
        """The version that runs: "v1", "v2", or None on a fixed cluster."""
        return (self._started.spec if self._started else self._spec).autoscaler

    @property
    def address(self) -> str:
        """The GCS address, for the Ray functions that ask for one."""
        return self._cluster.address

    @property
    def metrics_url(self) -> str:
        return self._cluster.metrics_url

    def advance(self, seconds: float) -> None:
        """Run the cluster for `seconds`, including all that is due at their last instant."""
        __tracebackhide__ = True
        self._cluster.advance(_duration("seconds", seconds))

    def wait_until(
        self, condition: Callable[[], T], timeout_s: float = 3600, poll_s: float = 1
    ) -> T:
        """Run the cluster until `condition()` is true, and return its value."""
        __tracebackhide__ = True
        deadline_s = self.now + _duration("timeout_s", timeout_s)
        if not _duration("poll_s", poll_s):
            raise ValueError("poll_s must be above 0.")
        while not (value := condition()):
            if (left_s := deadline_s - self.now) <= 1e-9:
                message = f"{_source_of(condition)} was still {value!r} after {timeout_s:g} s."
                with contextlib.suppress(NotOnRealRay):
                    message += f"\n\n{self.explain()}"
                raise WaitTimeout(message)
            self.advance(min(poll_s, left_s))
        return value

    def nodes(self, pool: str | None = None) -> list[NodeInfo]:
        """The live nodes of a pool, oldest first. Without a pool, all live workers."""
        alive, spec = self._cluster.nodes(), self._cluster.spec
        known = {each.name for each in (spec.head, *spec.pools, *self._spec.pools)}
        known |= {node.pool for node in alive}
        if pool is not None and pool not in known:
            raise unknown_name("pool", pool, known)
        only_head = pool == spec.head.name and spec.head not in spec.pools
        return [n for n in alive if n.is_head == only_head and pool in (None, n.pool)]

    @property
    def head(self) -> NodeInfo:
        return self._cluster.head()

    def status(self, verbose: bool = False) -> Status:
        """What `ray status` says now: its `.text`, and the same as data."""
        return self._cluster.status(verbose)

    def metric(self, name: str, **labels: str) -> float:
        """An `autoscaler_*` metric, summed over the series that have these labels."""
        from fakecluster.analysis.metrics import metric_value

        return metric_value(self._cluster.metrics_text(), name, labels, self._cluster.spec)

    def events(self, kind: str | None = None) -> list[Event]:
        """What has happened so far, in order: all of it, or one kind."""
        if kind is not None and kind not in events.KINDS:
            raise unknown_name("kind of event", kind, events.KINDS)
        return [event for event in self._cluster.events() if kind in (None, event.kind)]

    def kubernetes(self) -> KubernetesView:
        """The RayCluster and its pods as they are now, and all that the autoscaler has written."""
        return self._cluster.kubernetes()

    def explain(self) -> Explanation:
        """Why each demand is pending and each worker stays up: `str()` it, or read its data."""
        return self._cluster.explain()

    def check_liveness(self, within_s: float = 7200) -> None:
        """Run until tasks have ended, feasible demand is met and idle nodes have left.

        Raises InvariantViolation if, after `within_s`, such a demand or node remains.
        """
        __tracebackhide__ = True
        self._cluster.check_liveness(_duration("within_s", within_s))

    def inject(self, fault: Fault, after_s: float = 0) -> Injection:
        """Apply a fault from `fakecluster.faults`, at once or `after_s` from now."""
        if not isinstance(fault, Fault):
            raise TypeError(f"{fault!r} is not a fault from fakecluster.faults.")
        return Injection(self._cluster.inject(fault, _duration("after_s", after_s)))

    def expect_autoscaler_error(self, match: str = "") -> None:
        """From now on, allow swallowed exceptions whose traceback matches this pattern."""
        self._cluster.expect_autoscaler_error(match)


def _read(config: str | os.PathLike[str], settings: ClusterSettings) -> ClusterSpec:
    from fakecluster.formats.clusters import read_with_settings

    file = read_with_settings(config, settings, as_keyword)
    for warning in (*file.warnings, *file.ignored_variables):
        warnings.warn(str(warning), stacklevel=3)
    return file.unless_capped(as_keyword).spec


def _duration(name: str, seconds: float) -> float:
    if not is_amount(seconds):
        raise ValueError(f"{name} must be a number of 0 or more, not {seconds!r}.")
    return seconds


def _source_of(condition: Callable[[], object]) -> str:
    name = getattr(condition, "__name__", "the condition")
    if name == "<lambda>":
        with contextlib.suppress(OSError):
            return f"The condition in `{inspect.getsource(condition).strip().splitlines()[0]}`"
    return f"{name}()"
