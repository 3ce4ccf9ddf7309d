"""Draws pools, work and faults. In each choice the plainest comes first, where shrinking goes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from hypothesis import strategies as st

from fakecluster.spec import faults
from fakecluster.spec.pools import Pool
from fakecluster.tools.fuzz.scenario import FuzzCase, call, fault_source, pool_source

T = TypeVar("T")
_MAX_STEPS = 10
_SETTLE_S = 1200
# Ray's own are 600 s and an hour, which would take most of a case's ticks.
_V2_TIMEOUTS = {
    "RAY_AUTOSCALER_RECONCILE_REQUEST_STATUS_TIMEOUT_S": 120,
    "RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S": 300,
}
_STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")


@st.composite
def scenarios(draw: st.DrawFn, autoscaler: str) -> FuzzCase:
    """Every fault that could stop progress is healed before the closing liveness check."""
    author = _Author(draw, autoscaler)
    settings = author.settings()
    # Drawn as a list, so that shrinking can drop any one step.
    steps = draw(st.lists(_steps(author), min_size=1, max_size=_MAX_STEPS))
    return FuzzCase(settings, _numbered(steps))


@st.composite
def _steps(draw: st.DrawFn, author: _Author) -> tuple[str, str, int]:
    """A statement, the one that undoes it, and how many steps later that comes."""
    statement, undo = author.pick(author.kinds_of_step())()
    if wait_s := author.pick([0, 7, 20, 45, 130]):
        statement += f"\ncluster.advance({wait_s})"
    return statement, undo, draw(st.integers(0, 3)) if undo else 0


def _numbered(steps: Sequence[tuple[str, str, int]]) -> tuple[str, ...]:
    """`$` stands for a step's own variable."""
    timed: list[tuple[float, str]] = []
    for number, (statement, undo, later) in enumerate(steps, start=1):
        timed.append((number, statement.replace("$", f"step{number}")))
        if undo:
            timed.append((number + later + 0.5, undo.replace("$", f"step{number}")))
    in_order = (statement for _, statement in sorted(timed, key=lambda entry: entry[0]))
    return (*in_order, f"cluster.check_liveness(within_s={_SETTLE_S})")


class _Author:
    def __init__(self, draw: st.DrawFn, autoscaler: str) -> None:
        self._draw = draw
        self._autoscaler = autoscaler
        self._pools = [self._pool(name) for name in "abc"[: self.pick([1, 2, 3])]]

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self._draw(st.integers(0, len(choices) - 1))]

    def settings(self) -> tuple[str, ...]:
        least = sum(pool.min_workers for pool in self._pools)
        chosen: dict[str, Any] = {
            "autoscaler": self._autoscaler,
            "idle_timeout_s": self.pick([60, 25]),
            "update_interval_s": self.pick([20, 10]),
            "max_workers": self.pick([None, None, least + 1, least + 3]),
            "head_resources": self.pick([None, None, {"CPU": 1}]),
            "upscaling_speed": self.pick([None, 100]),
            "seed": self.pick([None, 1, 2, 3]),
            "autoscaler_env": _V2_TIMEOUTS if self._autoscaler == "v2" else None,
        }
        pools = "".join(f"    {pool_source(pool)},\n" for pool in self._pools)
        return (f"[\n{pools}]", *(f"{k}={v!r}" for k, v in chosen.items() if v is not None))

    def kinds_of_step(self) -> list[Callable[[], tuple[str, str]]]:
        work = [self._tasks, self._tasks, self._actor, self._group, self._request]
        return [*work, self._lasting_fault, self._lasting_fault, self._blow, self._edit]

    def _pool(self, name: str) -> Pool:
        return Pool(
            name,
            cpus=self.pick([1, 2, 4]),
            gpus=self.pick([0, 0, 1, 2]),
            resources=self.pick([{}, {}, {"ssd": 1}]),
            labels=self.pick([{}, {"zone": "x"}]) if self._autoscaler == "v2" else {},
            min_workers=self.pick([0, 0, 1]),
            max_workers=self.pick([1, 2, 4]),
            boot_s=self.pick([0, 15, 50]),
            idle_timeout_s=self.pick([None, None, 40]),
        )

    def _shape(self) -> dict[str, float]:
        """Mostly what some pool can hold."""
        has = self.pick(self._pools).ray_resources
        shape = {"CPU": self.pick([1, 0.5, has["CPU"], has["CPU"], 3])}
        for name in ("GPU", "ssd"):
            if name in has and (amount := self.pick([0, 1, 0.5])):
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
        lines = [f"$ = {call('placement_group', bundles, self.pick(_STRATEGIES))}"]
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

    def _blow(self) -> tuple[str, str]:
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
        edits = [
            faults.ConfigChange(
                {pool.name: {"min_workers": 0, "max_workers": self.pick([1, 0, 5])}}
            ),
            faults.ConfigChange(idle_timeout_s=self.pick([10, 100])),
        ]
        return f"$ = cluster.inject({fault_source(self.pick(edits))})", self.pick(["", "$.heal()"])

    def _count(self) -> int:
        return self.pick([1, 2, 3, 6])
