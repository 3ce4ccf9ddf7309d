"""Draws work and faults. In each choice the plainest comes first, where shrinking goes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from hypothesis import strategies as st

from fakecluster.spec import faults
from fakecluster.spec.training import STRATEGIES
from fakecluster.tools.fuzz.clusters import PLAIN_POOLS, DrawnCluster, Subject, draw_cluster
from fakecluster.tools.fuzz.written_test import FuzzCase, call, fault_source

T = TypeVar("T")
_MAX_STEPS = 10
_NOT_ASKED_FOR = ("memory", "object_store_memory")


@st.composite
def scenarios(draw: st.DrawFn, autoscaler: str, subject: Subject = PLAIN_POOLS) -> FuzzCase:
    """Draw a case. Each fault that could stop progress is healed before the liveness check."""
    cluster = draw_cluster(functools.partial(_pick, draw), autoscaler, subject)
    writer = _StepWriter(draw, autoscaler, cluster)
    # Drawn as a list, so that shrinking can drop any one step.
    steps = draw(st.lists(_steps(writer), min_size=1, max_size=_MAX_STEPS))
    is_multi_host = max(cluster.hosts.values(), default=1) > 1
    in_order = _numbered(steps, cluster.settle_s)
    return FuzzCase(cluster.settings, in_order, cluster.file_text, is_multi_host)


def _pick(draw: st.DrawFn, choices: Sequence[T]) -> T:
    return choices[draw(st.integers(0, len(choices) - 1))]


@st.composite
def _steps(draw: st.DrawFn, writer: _StepWriter) -> tuple[str, str, int]:
    """A statement, the one that undoes it, and how many steps later that comes."""
    statement, undo = writer.pick(writer.kinds_of_step())()
    if wait_s := writer.pick([0, 7, 20, 45, 130]):
        statement += f"\ncluster.advance({wait_s})"
    return statement, undo, draw(st.integers(0, 3)) if undo else 0


def _numbered(steps: Sequence[tuple[str, str, int]], settle_s: float) -> tuple[str, ...]:
    """Order the statements and their undoing, and turn each `$` into its step's own variable."""
    timed: list[tuple[float, str]] = []
    for number, (statement, undo, later) in enumerate(steps, start=1):
        timed.append((number, statement.replace("$", f"step{number}")))
        if undo:
            timed.append((number + later + 0.5, undo.replace("$", f"step{number}")))
    in_order = (statement for _, statement in sorted(timed, key=lambda entry: entry[0]))
    return (*in_order, f"cluster.check_liveness(within_s={settle_s:g})")


class _StepWriter:
    def __init__(self, draw: st.DrawFn, autoscaler: str, cluster: DrawnCluster) -> None:
        self._draw = draw
        self._autoscaler = autoscaler
        self._cluster = cluster
        self._pools = cluster.pools

    def pick(self, choices: Sequence[T]) -> T:
        return _pick(self._draw, choices)

    def kinds_of_step(self) -> list[Callable[[], tuple[str, str]]]:
        work = [self._tasks, self._tasks, self._actor, self._group, self._request]
        trouble = [self._lasting_fault, self._lasting_fault, self._one_off_fault, self._edit]
        return [*work, *trouble, *[self._replica, self._by_hand] * self._cluster.is_kuberay]

    def _shape(self) -> dict[str, float]:
        """Draw a request that some pool can usually hold."""
        has = self.pick(self._pools).ray_resources
        shape = {"CPU": self.pick([1, 0.5, has["CPU"] or 1, has["CPU"] or 1, 3])}
        for name in (each for each in has if each not in ("CPU", *_NOT_ASKED_FOR)):
            if amount := self.pick([0, 1, 0.5]):
                shape[name] = amount
        return shape

    def _options(self) -> dict[str, Any]:
        shape = self._shape()
        options = {
            "num_cpus": shape.pop("CPU"),
            "num_gpus": shape.pop("GPU", 0),
            "resources": shape,
        }
        if self._autoscaler == "v2":  # v1 ignores selectors
            options["label_selector"] = self.pick([None, None, {"zone": "x"}, {"zone": "!x"}])
        return {name: value for name, value in options.items() if value}

    def _tasks(self) -> tuple[str, str]:
        function, size = self.pick([("work", ""), ("work", ", 200_000"), ("parent", "")])
        start = f"{call(f'{function}.options', **self._options())}.remote"
        tasks = f"$ = [{start}({self.pick([1, 30, 90])}{size}) for _ in range({self._count()})]"
        return tasks, self.pick(["", "", "del $", "for ref in $:\n    ray.cancel(ref)"])

    def _actor(self) -> tuple[str, str]:
        options = call("Server.options", **self._options(), max_restarts=self.pick([0, -1]))
        return f"$ = {options}.remote()", self.pick(["", "ray.kill($)"])

    def _group(self) -> tuple[str, str]:
        bundles = [self._shape() for _ in range(self.pick([1, 2, 3]))]
        lines = [f"$ = {call('placement_group', bundles, self.pick(STRATEGIES))}"]
        if self.pick([False, True]):
            lines.append("work.options(num_cpus=0.5, scheduling_strategy=InGroup($)).remote(30)")
        return "\n".join(lines), self.pick(["", "remove_placement_group($)"])

    def _request(self) -> tuple[str, str]:
        request = f"request_resources(bundles=[{{'CPU': {self.pick([1, 2])}}}] * {self._count()})"
        return request, self.pick(["", "request_resources(bundles=[])"])

    def _lasting_fault(self) -> tuple[str, str]:
        pool = self.pick([None, *(pool.name for pool in self._pools)])
        fault = self.pick(
            [
                faults.Stockout(pool),
                faults.Quota(pool, 1),
                faults.LostLaunch(pool),
                faults.NeverJoins(pool),
                faults.SlowLaunch(pool, 70),
                faults.BootJitter(pool, 40),
                faults.FailedTermination(pool),
                faults.FailedTermination(pool, silently=True),
                faults.StaleReports(33),
                faults.StaleReports(33, demand_only=True),
                faults.PreemptionRate(pool, 40),
                faults.PreemptionRate(pool, 40, notice_s=30),
            ]
        )
        return f"$ = cluster.inject({fault_source(fault)})", "$.heal()"

    def _one_off_fault(self) -> tuple[str, str]:
        fault = self.pick(
            [
                "Crash(node.id)",
                "Crash(node.id, keep_instance=True)",
                "Preempt(node.id)",
                "Preempt(node.id, notice_s=30)",
                "AutoscalerRestart()",
                "AutoscalerRestart(down_s=50)",
            ]
        )
        inject = f"cluster.inject(faults.{fault})"
        if "node.id" not in fault:
            return inject, ""
        return f"for node in cluster.nodes()[{self.pick([':1', '-1:', ':'])}]:\n    {inject}", ""

    def _edit(self) -> tuple[str, str]:
        pool = self.pick(self._pools)
        if self.pick([False, False, False, True]):  # within one step, as others name the pool
            removal = fault_source(faults.ConfigChange({pool.name: None}))
            return f"with cluster.inject({removal}):\n    cluster.advance(45)", ""
        most = self.pick([1, 0, 5]) * self._cluster.hosts.get(pool.name, 1)
        limits = {"min_workers": 0, "max_workers": most}
        edits = [
            faults.ConfigChange({pool.name: limits}),
            faults.ConfigChange(idle_timeout_s=self.pick([10, 100])),
        ]
        return f"$ = cluster.inject({fault_source(self.pick(edits))})", self.pick(["", "$.heal()"])

    def _replica(self) -> tuple[str, str]:
        """Draw a placement group with a bundle on each host of a replica."""
        pool = self.pick(self._pools)
        bundles = [{"CPU": pool.cpus or 1}] * self._cluster.hosts[pool.name]
        return f"$ = {call('placement_group', bundles, 'STRICT_SPREAD')}", self.pick(
            ["remove_placement_group($)", ""]
        )

    def _by_hand(self) -> tuple[str, str]:
        fault = faults.SetReplicas(self.pick(self._pools).name, self.pick([1, 0, 3]))
        return f"cluster.inject({fault_source(fault)})", ""

    def _count(self) -> int:
        return self.pick([1, 2, 3, 6])
