"""Draws the steps of a scenario: work, faults and edits. `$` stands for a step's own variable."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from fakecluster.spec import faults
from fakecluster.spec.pools import Pool
from fakecluster.spec.training import STRATEGIES
from fakecluster.tools.fuzz.choices import Pick
from fakecluster.tools.fuzz.clusters import DrawnCluster
from fakecluster.tools.fuzz.written_test import call, fault_source

_NOT_ASKED_FOR = ("memory", "object_store_memory")
_CANCEL = "for ref in $:\n    ray.cancel(ref)"


class Step(NamedTuple):
    statement: str
    undo: str = ""  # a few steps later if it `is_undone`, and else when the scenario ends
    is_undone: bool = False
    is_fault: bool = False
    is_batch: bool = False  # its variable holds tasks that run to their end
    ends_batches: bool = False  # the driver loses the earlier ones


class StepWriter:
    def __init__(self, pick: Pick, autoscaler: str, cluster: DrawnCluster) -> None:
        self._pick, self._autoscaler, self._cluster = pick, autoscaler, cluster

    def work(self) -> list[Callable[[], Step]]:
        tasks = [self._tasks, self._tasks, self._each_pool, self._long_queue]
        return [*tasks, self._actors, self._group, self._request, self._one_on_each_host]

    def troubles(self) -> list[Callable[[], Step]]:
        """The same list for every cluster. A fault that a cluster cannot have becomes a wait."""
        lasting = [functools.partial(self._lasting_fault, number) for number in range(13)]
        losses = [self._crash, self._crash, self._preemption, self._restart, self._outage]
        edits = [self._lower_maximum, self._lower_maximum, self._other_edit, self._remove_pool]
        incidents = [self._silence, self._memory_pressure, self._eviction, self._head_loss]
        return [*lasting, *losses, *edits, self._by_hand, self._by_hand, *incidents]

    def _pool(self) -> Pool:
        return self._pick(self._cluster.pools)

    def _count(self) -> int:
        return self._pick([1, 2, 3, 6, 12])

    def _shape(self, pool: Pool) -> dict[str, float]:
        """Draw a request that the pool can usually hold. It may ask for nothing."""
        has = pool.ray_resources
        whole = has["CPU"] or 1
        shape = {"CPU": self._pick([1, 1, 0.5, whole, whole, 3, 0.3, 0])}
        for name in (each for each in has if each not in ("CPU", *_NOT_ASKED_FOR)):
            shape[name] = self._pick([0, 1, 1, 0.5])
        return {name: amount for name, amount in shape.items() if amount}

    def _selector(self) -> dict[str, str] | None:
        selector = self._pick([None, None, None, {"zone": "x"}, {"zone": "!x"}])
        return selector if self._autoscaler == "v2" else None  # v1 ignores them

    def _options(self, pool: Pool | None = None) -> dict[str, Any]:
        shape = self._shape(pool or self._pool())
        cpus, gpus = shape.pop("CPU", 0), shape.pop("GPU", 0)
        optional = {"num_gpus": gpus, "resources": shape, "label_selector": self._selector()}
        return {"num_cpus": cpus, **{name: value for name, value in optional.items() if value}}

    def _batch(self, count: int, pool: Pool | None = None, run: str = "work(30)") -> str:
        function, _, arguments = run.partition("(")
        options = call(f"{function}.options", **self._options(pool))
        return f"[{options}.remote({arguments} for _ in range({count})]"

    def _tasks(self) -> Step:
        run = self._pick(["work({})", "work({})", "work({}, 200_000)", "parent({})"])
        tasks = f"$ = {self._batch(self._count(), run=run.format(self._pick([1, 30, 45])))}"
        undo, is_undone = self._pick([("", False), ("", False), ("del $", True), (_CANCEL, True)])
        if "200_000" in run:  # its results keep their nodes
            return Step(tasks, "del $", is_undone)
        return Step(tasks, undo, is_undone, is_batch=not undo)

    def _each_pool(self) -> Step:
        batches = [self._batch(self._pick([1, 4]), pool) for pool in self._cluster.pools[:4]]
        return Step("$ = " + "\n$ += ".join(batches), is_batch=True)

    def _long_queue(self) -> Step:
        """More of one shape than the cluster can take, with a few of other shapes behind it."""
        counts = [self._pick([40, 40, 40, 150]), 2, 2]
        batches = (self._batch(count, run="work(300)") for count in counts)
        return Step("$ = " + "\n$ += ".join(batches), _CANCEL, is_undone=True)

    def _actors(self) -> Step:
        options = call("Server.options", **self._options(), max_restarts=self._pick([0, -1]))
        actors = f"$ = [{options}.remote() for _ in range({self._pick([1, 2, 5])})]"
        return Step(actors, "for actor in $:\n    ray.kill(actor)", self._pick([False, True]))

    def _group(self) -> Step:
        count = self._pick([1, 2, 3])
        bundles = [self._shape(self._pool()) or {"CPU": 1} for _ in range(count)]
        lines = [f"$ = {call('placement_group', bundles, self._pick(STRATEGIES))}"]
        if self._pick([False, True]) and "CPU" in bundles[0]:
            lines.append("work.options(num_cpus=0.1, scheduling_strategy=InGroup($)).remote(30)")
        return Step("\n".join(lines), "remove_placement_group($)", self._pick([False, True]))

    def _one_on_each_host(self) -> Step:
        pool = self._pool()
        bundles = [{"CPU": pool.cpus or 1}] * self._cluster.hosts.get(pool.name, 2)
        group = f"$ = {call('placement_group', bundles, 'STRICT_SPREAD')}"
        return Step(group, "remove_placement_group($)", self._pick([False, True]))

    def _request(self) -> Step:
        shapes = (self._shape(self._pool()) for _ in range(self._pick([1, 2])))
        bundles = [{name: max(1, int(x)) for name, x in shape.items()} for shape in shapes]
        request = f"request_resources(bundles={bundles} * {self._pick([1, 2, 4])})"
        return Step(request, "request_resources(bundles=[])", self._pick([False, True]))

    def _lasting_fault(self, number: int) -> Step:
        pick, cluster = self._pick, self._cluster
        pool = pick([None, *(pool.name for pool in cluster.pools)])
        kinds: list[Callable[[], faults.Fault]] = [
            lambda: faults.Stockout(pool),
            lambda: faults.Quota(pool, pick([1, 0, 3])),
            lambda: faults.LostLaunch(pool),
            lambda: faults.NeverJoins(pool),
            lambda: pick([faults.SlowLaunch(pool, 70), faults.BootJitter(pool, 40)]),
            lambda: faults.FailedTermination(pool, silently=pick([False, True])),
            lambda: faults.StaleReports(33, demand_only=pick([False, False, True])),
            lambda: faults.PreemptionRate(pool, 40, notice_s=pick([0, 30])),
            lambda: faults.ApiError(writes_only=pick([False, True]), every=pick([1, 4, 7])),
            lambda: faults.ApiTimeout(pick([False, True]), applied=pick([False, True])),
            lambda: faults.StalePodList(33),
            lambda: pick([faults.DeferredResize, faults.InfeasibleResize])(cpus=pick([None, 3])),
            lambda: faults.StuckResize(with_error=pick([False, True])),
        ]
        return self._injected(kinds[number](), "$.heal()")

    def _injected(self, fault: faults.Fault, undo: str = "") -> Step:
        if (isinstance(fault, faults.OF_KUBERNETES) and not self._cluster.is_kuberay) or (
            isinstance(fault, faults.OF_RESIZING) and not self._cluster.is_resizable
        ):
            return Step("")
        inject = f"{'$ = ' * bool(undo)}cluster.inject({fault_source(fault)})"
        return Step(inject, undo, is_undone=bool(undo), is_fault=True)

    def _outage(self) -> Step:
        """One pool gives no node for longer than v2 waits for one, while its work is pending."""
        pool = self._cluster.pools[0]
        fault = self._pick([faults.Stockout, faults.NeverJoins])(pool.name)
        work = call("work.options", num_cpus=pool.cpus or 1)
        lines = f"{work}.remote(1)", "cluster.advance(500)"
        outage = "\n    ".join([f"with cluster.inject({fault_source(fault)}):", *lines])
        return Step(outage, is_fault=True)

    def _of_nodes(self, fault: str, times: int = 1) -> Step:
        loop = f"for node in cluster.nodes()[{self._pick([':1', '-1:', ':'])}]:"
        lines = [loop, f"    cluster.inject(faults.{fault})"] * times
        return Step("\n".join(lines), is_fault=True)

    def _crash(self) -> Step:
        if self._pick([False, True, True]):  # twice, for a Ray that starts again and dies again
            return self._of_nodes("Crash(node.name, keep_instance=True)", self._pick([1, 2]))
        return self._of_nodes("Crash(node.name)")

    def _preemption(self) -> Step:
        return self._of_nodes(f"Preempt(node.name{self._pick(['', ', notice_s=30'])})")

    def _lasting_on_nodes(self, fault: str) -> Step:
        nodes = f"cluster.nodes()[{self._pick([':1', '-1:', ':'])}]"
        inject = f"$ = [cluster.inject(faults.{fault}) for node in {nodes}]"
        return Step(inject, "for fault in $:\n    fault.heal()", is_undone=True, is_fault=True)

    def _silence(self) -> Step:
        return self._lasting_on_nodes("SilentNode(node.name)")

    def _memory_pressure(self) -> Step:
        share = self._pick(["", ", 0.4, used_by='work'"])
        return self._lasting_on_nodes(f"MemoryPressure(node.name{share})")

    def _eviction(self) -> Step:
        return self._of_nodes("Evict(node.name)") if self._cluster.is_kuberay else Step("")

    def _head_loss(self) -> Step:
        """Only KubeRay replaces a head. A fault in force might keep it from a new machine."""
        loss = self._pick(["Crash('head', keep_instance=True)", "Crash('head')", "Evict('head')"])
        lines = [
            f"cluster.inject(faults.{loss})",
            "cluster.advance(30)",
            "ray.nodes()  # waits for it",
        ]
        if not ("keep_instance" in loss and self._cluster.file_text):  # a drawn head's pod stays
            lines = ["if not cluster.explain().notes:", *(f"    {line}" for line in lines)]
        if not self._cluster.is_kuberay:
            return Step("")
        return Step("\n".join(lines), is_fault=True, ends_batches=True)

    def _restart(self) -> Step:
        at_call = self._pick([None, 1, 2, 3])
        return self._injected(faults.AutoscalerRestart(self._pick([0, 50]), at_call))

    def _edit(self, edit: faults.ConfigChange) -> Step:
        return Step(
            f"$ = cluster.inject({fault_source(edit)})", "$.heal()", self._pick([False, True])
        )

    def _lower_maximum(self) -> Step:
        pool = self._pool()
        most = self._pick([1, 0]) * self._cluster.hosts.get(pool.name, 1)
        return self._edit(faults.ConfigChange({pool.name: {"min_workers": 0, "max_workers": most}}))

    def _other_edit(self) -> Step:
        pool = self._pool()
        hosts = self._cluster.hosts.get(pool.name, 1)
        limits = {"min_workers": hosts, "max_workers": 6 * hosts}
        timeout = faults.ConfigChange(idle_timeout_s=self._pick([10, 100]))
        return self._edit(self._pick([timeout, faults.ConfigChange({pool.name: limits})]))

    def _remove_pool(self) -> Step:
        """Within one step, since others name the pool."""
        removal = fault_source(faults.ConfigChange({self._pool().name: None}))
        return Step(f"with cluster.inject({removal}):\n    cluster.advance(45)", is_fault=True)

    def _by_hand(self) -> Step:
        return self._injected(faults.SetReplicas(self._pool().name, self._pick([1, 0, 3, 8])))
