"""KubeRay's operator, and the scheduling of its pods onto the cloud's machines.

It follows `reconcilePods` and `reconcileMultiHostWorkerGroup` in KubeRay's
raycluster_controller.go, with autoscaling on and the default feature gates, and takes no time.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

from fakecluster.errors import NotSimulated
from fakecluster.record import events
from fakecluster.record.explanation import Cause
from fakecluster.sim.kernel.clock import Timer
from fakecluster.sim.world.cloud import FIRST_HEAD, TERMINATED
from fakecluster.sim.world.kube import kubelet
from fakecluster.sim.world.kube.api import ApiServer
from fakecluster.sim.world.kube.pods import Manifest, Pod
from fakecluster.spec import faults
from fakecluster.spec.pools import MAX_NODES, ClusterSpec, Pool

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World

# Ray gives this resource to the first host of a TPU slice alone.
SLICE_HEAD = re.compile(r"TPU-.+-head")
_WAKING = (events.NODE_DEAD, events.NODE_TERMINATED, events.FAULT_INJECTED, events.FAULT_HEALED)
_REQUEUE_S = 2  # after a pass that has failed


class Operator:
    """KubeRay's operator. `render` makes the RayCluster of a spec, or raises if it cannot."""

    def __init__(self, world: World, render: Callable[[ClusterSpec], Manifest]) -> None:
        self._world = world
        self.render = render
        self.spec = world.spec  # the one last applied
        self.api = ApiServer(world, render(world.spec), self.wake)
        self.obstacles: dict[str, Cause] = {}  # why a group is short of machines, as of now
        self._is_due = False
        self._troubles: set[tuple[str, str]] = set()  # those of this pass
        self._earlier_troubles: set[tuple[str, str]] = set()
        self._requeue: Timer | None = None
        self._create_head(world.head.name).machine = world.cloud.machines[world.head.name]

    def start(self) -> None:
        """Create the first pods, and from now on follow the cluster."""
        self._world.on_event.append(self._on_event)
        self._world.on_settled.append(self._on_settled)
        self._world.on_stop.append(self._cancel_requeue)
        self._reconcile()

    def set_replicas(self, group: str, replicas: int) -> None:
        self._apply_edits()
        if group in self.api.groups:
            self.api.set_replicas(group, replicas)

    def delete_cluster(self, why: str) -> None:
        """As when its owner deletes the RayCluster."""
        self.api.ray_cluster["metadata"]["deletionTimestamp"] = "set"
        self._end_cluster(events.CLUSTER_DELETED, why)

    def _create_head(self, name: str) -> Pod:
        """The head is listed first."""
        template = self.api.ray_cluster["spec"]["headGroupSpec"]["template"]["spec"]
        pod = Pod(name, self.spec.head, name, template, is_head=True)
        self.api.pods = {name: pod, **self.api.pods}
        return pod

    def wake(self) -> None:
        """Have the pods looked at before time moves on."""
        self._is_due = True
        self._world.changed()

    def _on_event(self, event: events.Event) -> None:
        self._is_due |= event.kind in _WAKING

    def _on_settled(self) -> None:
        if self._is_due:
            self._reconcile()
        if self._world.faults or self.api.catches_up_s >= 0:
            self.api.remember_pods()

    def _cancel_requeue(self) -> None:
        if self._requeue is not None:
            self._requeue.cancel()
        self._requeue = None

    def _apply_edits(self) -> None:
        if self.spec is not self._world.spec:
            self.spec = self._world.spec
            self.api.apply(self.render(self.spec))

    def _reconcile(self) -> None:
        self._earlier_troubles, self._troubles = self._troubles, set()
        self.obstacles = {}
        self._cancel_requeue()
        self._apply_edits()
        ray_cluster = self.api.ray_cluster
        if "deletionTimestamp" in ray_cluster["metadata"]:
            self._end_cluster(events.CLUSTER_DELETED)
        elif ray_cluster["spec"].get("idleSuspend"):
            self._end_cluster(events.CLUSTER_SUSPENDED)
        else:
            self._reconcile_pods()
        self._is_due = False

    def _end_cluster(self, kind: str, why: str = "no driver was attached") -> None:
        """Every pod goes, the head last, and the autoscaler with it."""
        self._world.head_loss.is_expected = False
        if self.api.pods:
            self._world.record(kind, detail=why)
        while self.api.pods:
            if machine := self.api.pods.popitem()[1].machine:
                self._world.cloud.destroy(machine, TERMINATED)

    def _reconcile_pods(self) -> None:
        by_group: dict[str, list[Pod]] = defaultdict(list)
        for pod in list(self.api.pods.values()):
            if pod.machine and pod.name not in self._world.cloud.machines:
                del self.api.pods[pod.name]
            elif pod.terminating or (pod.is_head and pod.has_failed):
                self._delete(pod)
            else:
                by_group[pod.pool.name].append(pod)
        if self._world.head_loss.is_down and not any(p.is_head for p in self.api.pods.values()):
            self._create_head(self._world.cloud.new_name(FIRST_HEAD))
        failed = None  # an error ends the operator's pass, so later groups wait too
        for name, group in self.api.groups.items():
            if failed is None:
                failed = None if self._reconcile_group(group, by_group[name]) else name
            elif len(by_group[name]) < _wanted_replicas(group) * group["numOfHosts"]:
                text = f'KubeRay stops at an error in group "{failed}" before it reaches "{name}"'
                self.obstacles[name] = Cause("launch_failed", text)
        for pod in self.api.pods.values():
            if pod.machine is None:
                self._schedule(pod)
            if not pod.terminating:
                kubelet.tend_container(self._world, pod, self.wake)
            if pod.wanted is not pod.granted:
                kubelet.resize_container(self._world, pod)

    def _reconcile_group(self, group: Manifest, pods: list[Pod]) -> bool:
        """Whether the API server took every request. Surplus pods are left to the autoscaler."""
        hosts, is_suspended = group["numOfHosts"], group.get("suspend", False)
        named = set(group["scaleStrategy"].get("workersToDelete", ()))
        replicas: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods:
            replicas[pod.replica].append(pod)
        kept = 0
        for members in replicas.values():
            is_doomed = any(pod.name in named or pod.has_failed for pod in members)
            if len(members) == hosts and not (is_doomed or is_suspended):
                kept += 1
            elif not all(map(self._delete, members)):
                return False
        pool = self.spec.pool(group["groupName"])
        if is_suspended:
            text = f'group "{pool.name}" is suspended, so KubeRay gives it no pods'
            self.obstacles[pool.name] = Cause("launch_failed", text)
        missing = _wanted_replicas(group) - kept
        return all(self._create_replica(pool, group) for _ in range(missing))

    def _create_replica(self, pool: Pool, group: Manifest) -> bool:
        """Create its pods one by one. If one is refused, the next pass deletes the others."""
        world, pods, replica = self._world, self.api.pods, ""
        for host_index in range(group["numOfHosts"]):
            workers = (pod.pool.name for pod in pods.values() if not pod.is_head)
            if refusal := world.faults.over_quota(pool.name, workers):
                text = f'KubeRay cannot create a pod of group "{pool.name}": {refusal}'
                if replica:
                    text += "; it deletes the incomplete replica and starts it again, without end"
                    self._requeue = world.kernel.clock.after(_REQUEUE_S, self.wake, background=True)
                self.obstacles[pool.name] = Cause("launch_failed", text)
                if self._is_news(events.LAUNCH_FAILED, pool.name + replica):
                    world.record(events.LAUNCH_FAILED, pool=pool.name, detail=str(refusal))
                return False
            if len(pods) > MAX_NODES:
                raise NotSimulated(
                    f"A simulated cluster has at most {MAX_NODES:,} workers at once."
                )
            name = world.cloud.new_name(pool.name)
            replica = replica or name
            pods[name] = Pod(name, pool, replica, group["template"]["spec"], host_index)
            world.changed()
        return True

    def _schedule(self, pod: Pod) -> None:
        """Give a Pending pod a machine, if one has room or the cloud has another."""
        world, pool = self._world, pod.pool
        pending = f'pods of group "{pool.name}" are Pending'
        needs_launch = world.fleet.machine_with_room(pool) is None
        stockout = world.faults.stockout(pool.name) if needs_launch else None
        misfit = world.fleet.misfit(pool)
        if refusal := f"a pod {misfit}" if misfit else stockout:
            self.obstacles[pool.name] = Cause("launch_failed", f"{pending}: {refusal}")
            if self._is_news(events.LAUNCH_FAILED, pod.name):
                world.record(events.LAUNCH_FAILED, pool=pool.name, detail=str(refusal))
        elif needs_launch and world.faults.of(faults.LostLaunch, pool.name):
            self.obstacles[pool.name] = Cause("launch_lost", f"{pending}: no machine came")
            if self._is_news(events.LAUNCH_LOST, pod.name):
                world.record(events.LAUNCH_LOST, pool=pool.name)
        elif pod.is_head:
            pod.machine = world.head_loss.launch(pod.name)
        else:
            node = world.spec.as_running(pool)
            world.fleet.bind(pod.name, pool)
            pod.machine = world.cloud.start(
                pod.name, node, host_resources(node, pod.host_index), {}
            )

    def _delete(self, pod: Pod) -> bool:
        """Whether the API server took the request. The pod may yet hang in Terminating."""
        world = self._world
        failures = world.faults.of(faults.FailedTermination, pod.pool.name)
        if pod.machine is None or not failures:
            del self.api.pods[pod.name]
            if pod.machine:
                world.cloud.destroy(pod.machine, TERMINATED)
            world.changed()
            return True
        if self._is_news(events.TERMINATION_FAILED, pod.name):
            world.record(events.TERMINATION_FAILED, pod.machine.node)
        if not pod.terminating and all(failure.silently for failure in failures):
            pod.terminating = True
            world.changed()
        return pod.terminating

    def _is_news(self, kind: str, subject: str) -> bool:
        """A trouble is recorded when it begins, and not on each pass that meets it."""
        self._troubles.add((kind, subject))
        return (kind, subject) not in self._earlier_troubles


def host_resources(pool: Pool, host_index: int) -> dict[str, float]:
    """The resources of one host of a replica."""
    return {
        name: amount
        for name, amount in pool.ray_resources.items()
        if host_index == 0 or not SLICE_HEAD.fullmatch(name)
    }


def _wanted_replicas(group: Manifest) -> int:
    within: int = min(max(group["replicas"], group["minReplicas"]), group["maxReplicas"])
    return 0 if group.get("suspend") else within
