"""As much of a Kubernetes API server as Ray's autoscaler uses: one RayCluster, and its pods."""

from __future__ import annotations

import copy
import json
import re
from collections import deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import jsonpatch

from fakecluster.errors import NotSimulated
from fakecluster.injection.faults_in_force import CloudRefusal
from fakecluster.record.kubernetes import ApiWrite, KubernetesView
from fakecluster.sim.world.kube.pods import Manifest, Pod
from fakecluster.spec import faults
from fakecluster.spec.quantities import parse_quantity

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World

_SCALING = ("replicas", "scaleStrategy")
# What a JSON patch may touch. A write to anything else would have an effect that we do not know.
_OF_THE_CLUSTER = re.compile(
    rf"/spec/workerGroupSpecs/\d+/({'|'.join(_SCALING)})|/metadata/(resourceVersion|finalizers.*)"
)
_OF_A_RESIZE = re.compile(r"/spec/containers/0/resources/(limits|requests)/(cpu|memory)")


class ApiRefusal(CloudRefusal):
    """An answer with an HTTP error. Without a `status`, no answer came."""

    def __init__(self, status: int | None, description: str) -> None:
        super().__init__(str(status or "timeout"), description)
        self.status = status


class ApiServer:
    """Kubernetes in memory. `on_edit` is called when the operator or a kubelet has work to do."""

    def __init__(self, world: World, ray_cluster: Manifest, on_edit: Callable[[], None]) -> None:
        self._world = world
        self.ray_cluster = copy.deepcopy(ray_cluster)
        self.ray_cluster["metadata"]["resourceVersion"] = "1"
        self.pods: dict[str, Pod] = {}  # by name, oldest first
        self.writes: list[ApiWrite] = []  # whether or not they changed anything
        self.on_write: list[Callable[[ApiWrite], object]] = []
        self._applied = ray_cluster
        self._on_edit = on_edit
        self._path = f"rayclusters/{ray_cluster['metadata']['name']}"
        self._calls_met: dict[int, tuple[faults.ApiError, int]] = {}  # by the fault's id
        self._lists: deque[tuple[float, list[Manifest]]] = deque()  # while they are served late

    @property
    def groups(self) -> dict[str, Manifest]:
        return _groups(self.ray_cluster)

    def view(self) -> KubernetesView:
        pods = tuple(pod.info() for pod in self.pods.values())
        return KubernetesView(self._copy(), pods, tuple(copy.deepcopy(self.writes)))

    def read(self, path: str) -> Manifest:
        """Answer a GET, or raise an ApiRefusal."""
        self._refuse_if_faulty(is_write=False)
        if path == self._path:
            return self._copy()
        if not path.startswith("pods?"):
            raise _unknown_request("GET", path)
        while len(self._lists) > 1 and self._lists[1][0] <= self._world.now - self._lag_s:
            self._lists.popleft()
        items = self._lists[0][1] if self._lists else self._list_pods()
        return {"metadata": {"resourceVersion": "0"}, "items": items}

    def write(self, method: str, path: str, body: Any = None) -> Manifest:
        """Answer a PATCH or a DELETE, or raise an ApiRefusal."""
        status: int | None = 200
        body = copy.deepcopy(body)
        try:
            if any(fault.applied for fault in self._world.faults.of(faults.ApiTimeout)):
                self._carry_out(method, path, copy.deepcopy(body))
            self._refuse_if_faulty(is_write=True)
            return self._carry_out(method, path, copy.deepcopy(body))
        except ApiRefusal as refusal:
            status = refusal.status
            raise
        finally:
            self.writes.append(ApiWrite(self._world.now, method, path, body, status))
            for observer in self.on_write:
                observer(self.writes[-1])

    def remember_pods(self) -> None:
        """Keep the list of pods as it is now, for as long as lists are served late."""
        if not self._world.faults.of(faults.StalePodList):
            self._lists.clear()
        elif (pods := self._list_pods()) != (self._lists[-1][1] if self._lists else None):
            self._lists.append((self._world.now, pods))

    @property
    def catches_up_s(self) -> float:
        """When the lists will show the latest change to a pod."""
        return self._lists[-1][0] + self._lag_s if self._lists else -1

    def set_replicas(self, group: str, replicas: int) -> None:
        edited = self._copy()
        _groups(edited)[group]["replicas"] = replicas
        self._store(edited)

    def apply(self, ray_cluster: Manifest) -> None:
        """Take an edited manifest. What the autoscaler wrote stays, unless the edit is to that."""
        live, before = self.groups, _groups(self._applied)
        self._applied, edited = ray_cluster, copy.deepcopy(ray_cluster)
        for name, group in _groups(edited).items():
            for key in _SCALING:
                if name in before and group[key] == before[name][key]:
                    group[key] = live[name][key]
        self._store(_merged(self._copy(), edited))

    @property
    def _lag_s(self) -> float:
        return max((fault.lag_s for fault in self._world.faults.of(faults.StalePodList)), default=0)

    def _list_pods(self) -> list[Manifest]:
        return [pod.manifest() for pod in self.pods.values()]

    def _copy(self) -> Manifest:
        copied: Manifest = json.loads(json.dumps(self.ray_cluster))
        return copied

    def _store(self, ray_cluster: Manifest) -> None:
        if ray_cluster != self.ray_cluster:
            metadata = ray_cluster["metadata"]
            metadata["resourceVersion"] = str(int(metadata["resourceVersion"]) + 1)
            self.ray_cluster = ray_cluster
            self._on_edit()

    def _refuse_if_faulty(self, is_write: bool) -> None:
        in_force = self._world.faults
        for late in in_force.of(faults.ApiTimeout) if in_force else ():
            if is_write or not late.writes_only:
                raise ApiRefusal(None, "the Kubernetes API did not answer")
        for error in in_force.of(faults.ApiError) if in_force else ():
            if is_write or not error.writes_only:
                _, calls = self._calls_met.get(id(error), (error, 0))
                self._calls_met[id(error)] = error, calls + 1
                if (calls + 1) % error.every == 0:
                    raise ApiRefusal(error.status, "the Kubernetes API refused the call")

    def _carry_out(self, method: str, path: str, body: Any) -> Manifest:
        if path == self._path:
            if method == "DELETE":
                edited = _merged(self._copy(), {"metadata": {"deletionTimestamp": "set"}})
            elif isinstance(body, Mapping):
                edited = _merged(self._copy(), body)
            else:
                edited = _patched(self.ray_cluster, body, path, _OF_THE_CLUSTER)
            self._store(edited)
            return self._copy()
        kind, name, part = [*path.split("/"), "", ""][:3]
        if (method, kind) != ("PATCH", "pods") or part not in ("", "resize"):
            raise _unknown_request(method, path)
        if (pod := self.pods.get(name)) is None:
            raise ApiRefusal(404, f'there is no pod "{name}"')
        if part:
            _resize(pod, _patched(pod.manifest(), body, path, _OF_A_RESIZE))
        elif isinstance(body, Mapping) and body.keys() == {"metadata"}:
            pod.annotations = _merged(pod.annotations, body["metadata"]["annotations"])
        else:
            raise _unknown_request(method, path)
        self._on_edit()
        return pod.manifest()


def _resize(pod: Pod, patched: Manifest) -> None:
    wanted = patched["spec"]["containers"][0]["resources"]
    for name, request in wanted["requests"].items():
        limit = wanted["limits"].get(name, request)
        if str(request).startswith("-") or parse_quantity(request) > parse_quantity(limit):
            raise ApiRefusal(422, f"the request for {name} must lie between 0 and its limit")
    pod.wanted, pod.resize = wanted, None


def _patched(document: Manifest, patch: Any, path: str, known: re.Pattern[str]) -> Manifest:
    for operation in patch:
        if not known.fullmatch(operation["path"]):
            raise _unknown_request("PATCH", f"{path}{operation['path']}")
    try:
        result: Manifest = jsonpatch.apply_patch(json.loads(json.dumps(document)), patch, True)
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException) as error:
        raise ApiRefusal(422, str(error)[:200]) from error
    return result


def _merged(document: Manifest, patch: Mapping[str, Any]) -> Manifest:
    """A JSON merge patch: mappings are merged, null removes, and all else replaces."""
    merged = dict(document)
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key, {}), value) if isinstance(value, dict) else value
    return merged


def _groups(ray_cluster: Manifest) -> dict[str, Manifest]:
    return {group["groupName"]: group for group in ray_cluster["spec"]["workerGroupSpecs"]}


def _unknown_request(method: str, path: str) -> NotSimulated:
    return NotSimulated(f"The simulated Kubernetes API does not answer {method} {path}.")
