"""What the facade and the pytest plugin ask of a backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from fakecluster.record.events import Event
from fakecluster.record.explanation import Explanation
from fakecluster.record.kubernetes import KubernetesView
from fakecluster.record.status import NodeInfo, Status
from fakecluster.spec.faults import Fault
from fakecluster.spec.pools import ClusterSpec


class RunningCluster(Protocol):
    """One started cluster. Times are seconds since it started."""

    @property
    def spec(self) -> ClusterSpec: ...

    @property
    def address(self) -> str: ...

    @property
    def seed(self) -> int: ...

    @property
    def now(self) -> float: ...

    @property
    def metrics_url(self) -> str: ...

    def advance(self, seconds: float) -> None: ...

    def nodes(self) -> list[NodeInfo]:
        """The live nodes in the order that they joined, the head first."""

    def head(self) -> NodeInfo:
        """A lost head is still the head until another has joined."""

    def status(self, verbose: bool) -> Status: ...

    def metrics_text(self) -> str: ...

    def events(self) -> Sequence[Event]: ...

    def kubernetes(self) -> KubernetesView: ...

    def explain(self) -> Explanation: ...

    def check_liveness(self, within_s: float) -> None:
        """Run until feasible demand is met and idle nodes have left, or raise."""

    def inject(self, fault: Fault, after_s: float) -> Callable[[], None]:
        """Start a fault, now or later. The result heals it, or calls it off if it is not due."""

    def expect_autoscaler_error(self, pattern: str) -> None:
        """Do not count swallowed exceptions whose text matches this regular expression."""

    def stop(self) -> None:
        """End the cluster. A second call does nothing."""


class Backend(Protocol):
    """While open, it owns every way to start Ray: `ray.init`, Cluster and AutoscalingCluster."""

    name: str
    seed: int  # for clusters that Ray's own entry points start

    def open(self) -> None:
        """Take over. If this raises, nothing is left patched."""

    def close(self) -> None:
        """Stop what still runs and undo every patch."""

    def start(self, spec: ClusterSpec, seed: int) -> RunningCluster:
        """Start a cluster without connecting a driver to it."""

    def current(self) -> RunningCluster | None:
        """The cluster that is running, whoever started it."""

    def take_errors(self) -> list[Exception]:
        """Errors that something may have swallowed since the last call."""

    def begin_test(self) -> None:
        """Forget what earlier tests have done, as far as it could change this one."""

    def take_real_wait(self) -> str:
        """Who has first waited for something real since the last call, and where; or nothing."""
