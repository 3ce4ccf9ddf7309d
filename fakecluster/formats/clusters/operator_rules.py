"""What KubeRay's operator refuses (ValidateRayClusterSpec), and so creates no pod for.

The rules are those of KubeRay's main branch at commit feeaf72, with its default feature gates.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from fakecluster.errors import Problem
from fakecluster.formats.clusters import gated_rules, owner_rules
from fakecluster.formats.clusters.environment import V2_SWITCH
from fakecluster.formats.clusters.manifest import Manifest, Rule
from fakecluster.formats.clusters.placeholders import find_placeholder
from fakecluster.formats.clusters.trees import first_present
from fakecluster.formats.values import quoted

_LONGEST_NAME = {"RayCluster": 53, "RayJob": 47, "RayService": 47, "RayCronJob": 36}
_NAME = re.compile(r"[a-z]([-a-z0-9]*[a-z0-9])?")
_RESOURCE_PARAMETERS = ("num-cpus", "num-gpus", "memory", "resources")
_MANAGERS = ("", "ray.io/kuberay-operator", "kueue.x-k8s.io/multikueue")


def refusals(manifest: Manifest) -> Iterator[Rule]:
    own = (_names, _groups, _autoscaling, _fault_tolerance, _authentication)
    for rules in (*own, *owner_rules.RULES, *gated_rules.RULES):
        yield from rules(manifest)


def remarks(manifest: Manifest) -> Iterator[Problem]:
    """What the operator accepts, or may, and a reader should know."""
    spec = manifest.spec
    suspend = first_present(spec["suspend"], spec["idleSuspend"], manifest.owner["spec"]["suspend"])
    if suspend.data is True:
        yield suspend.problem("this is suspended, so it has no pod. It is simulated as if resumed.")
    for place, gate in gated_rules.gates(manifest):
        yield place.key_problem(f"KubeRay refuses this unless its feature gate {gate} is on.")
    for group in manifest.workers if manifest.is_scaling and manifest.version.raw != "v2" else ():
        if group.restart_policy.raw not in ("", "Never"):
            cause = f"this restartPolicy may bring idle pods of {quoted(group.name)} back to life."
            yield group.restart_policy.problem(cause, "Set it to Never.")


def _names(manifest: Manifest) -> Iterator[Rule]:
    name = manifest.owner["metadata"]["name"]
    longest = _LONGEST_NAME.get(manifest.owner["kind"].raw)
    is_known = longest and isinstance(name.data, str) and not find_placeholder(name.raw)
    if longest and is_known and not (len(name.raw) <= longest and _NAME.fullmatch(name.raw)):
        remedy = f"Use up to {longest} small letters, digits and dashes, and begin with a letter."
        yield name, f"the name {name.shown} is not allowed", remedy
    upgrade = manifest.spec["upgradeStrategy"]["type"]
    if upgrade.raw not in ("", "Recreate", "None"):
        yield upgrade, f"it knows no upgradeStrategy {upgrade.shown}", "Write Recreate or None."
    elif upgrade.raw and manifest.kind in ("RayJob", "RayService"):
        yield upgrade, f"the cluster of a {manifest.kind} takes no upgradeStrategy", "Remove it."
    owners = manifest.owner["spec"] if manifest.kind == "RayService" else manifest.job
    for manager in (manifest.spec["managedBy"], owners["managedBy"]):
        if manager.raw not in _MANAGERS:
            yield manager, f"it knows no manager {manager.shown}", f"Write {_MANAGERS[1]}."
    for group in manifest.workers:
        if re.search("[_ ]", group.name) and not find_placeholder(group.name):
            cause = f"{quoted(group.name)} cannot be part of a pod's name"
            place = first_present(group.spec["groupName"], group.spec)
            yield place, cause, "Use letters, digits and dashes."


def _groups(manifest: Manifest) -> Iterator[Rule]:
    for group in manifest.groups:
        name, params = quoted(group.name), group.start_params
        if not (manifest.is_chart or group.pod["containers"].data):
            yield group.pod["containers"], f"{name} has no container", "Add the Ray container."
        given = [params[key] for key in _RESOURCE_PARAMETERS if params[key].raw]
        if given and group.ray_resources.data:
            cause = f"{name} has both resources and rayStartParams.{given[0].key}"
            yield given[0], cause, "Keep all of them in resources."
        if "labels" in params:
            cause = f"{name} has labels in its rayStartParams"
            yield params["labels"], cause, "Move them to the group's own labels."
    has_v2 = manifest.version.raw == "v2" or manifest.asks_for_v2_by_variable()
    for group in manifest.workers:
        name, priority = quoted(group.name), group.spec["priority"]
        needing_v2 = [group.spec["idleTimeoutSeconds"], *([priority] if priority.data else [])]
        for value in needing_v2:
            if not (value.absent or has_v2):
                cause = f"{name} has its own {value.key}, and the file does not ask for v2"
                yield value, cause, "Set autoscalerOptions.version to v2."
        if priority.data and manifest.is_ray_before((2, 56)):
            cause = f"the priority of {name} needs a rayVersion of 2.56 or later"
            yield priority, cause, "Upgrade Ray and say so in rayVersion, or remove the priority."


def _autoscaling(manifest: Manifest) -> Iterator[Rule]:
    variable = manifest.head.variable(V2_SWITCH)
    for entry in manifest.spec["autoscalerOptions"]["env"]:
        if entry["name"].raw == "KUBERAY_GEN_AUTOSCALER_START_CMD":
            yield entry, f"it sets {entry['name'].raw} itself", "Remove that variable."
    if not manifest.is_scaling:
        if variable is not None and manifest.asks_for_v2_by_variable():
            cause = f"{V2_SWITCH} is on while autoscaling is off"
            yield variable, cause, "Set enableInTreeAutoscaling to true, or remove the variable."
        return
    if variable is not None and not manifest.version.absent:
        cause = f"both {V2_SWITCH} and autoscalerOptions.version are set"
        yield variable, cause, "Remove the variable."
    for group in manifest.workers:
        if group.spec["suspend"].data is True:
            cause = f"{quoted(group.name)} is suspended while autoscaling is on"
            yield group.spec["suspend"], cause, "Set its maxReplicas to 0 instead."
    for group in manifest.groups if manifest.version.raw == "v2" else ():
        if group.restart_policy.raw not in ("", "Never"):
            cause = f"under v2 the restartPolicy of {quoted(group.name)} must be Never"
            yield group.restart_policy, cause, "Remove it."


def _fault_tolerance(manifest: Manifest) -> Iterator[Rule]:
    options, params = manifest.fault_tolerance, manifest.head.start_params
    annotations = manifest.annotations
    switch, address = annotations["ray.io/ft-enabled"], manifest.head.variable("RAY_REDIS_ADDRESS")
    in_options = f"Give it in gcsFaultTolerance{'' if manifest.is_chart else 'Options'}."
    for old in (params["redis-username"], manifest.head.variable("REDIS_USERNAME")):
        if old is not None and old.data:
            yield old, "Redis's user name is set outside gcsFaultToleranceOptions", in_options
    if options is None:
        if address is not None and switch.raw.lower() != "true":
            yield address, "RAY_REDIS_ADDRESS is set while fault tolerance is off", in_options
        return
    older = (switch, annotations["ray.io/external-storage-namespace"], params["redis-password"])
    for old in (*older, address, manifest.head.variable("REDIS_PASSWORD")):
        if old is not None and (old.raw or old.data):
            name = old["name"].raw or old.key
            yield old, f"{name} is set beside gcsFaultToleranceOptions", "Keep only the options."
    is_embedded = options["backend"].raw == "rocksdb"
    of_redis = ("redisAddress", "redisUsername", "redisPassword", "externalStorageNamespace")
    for key in of_redis if is_embedded else ("storage",):
        if options[key].data:
            yield options[key], f"{key} is not for this backend of the GCS", "Remove it."


def _authentication(manifest: Manifest) -> Iterator[Rule]:
    options = manifest.spec["authOptions"]
    mode, by_kubernetes = options["mode"], options["enableK8sTokenAuth"]
    upgrade = "Upgrade Ray, and say so in rayVersion."
    if mode.raw == "token" and manifest.is_ray_before((2, 52)):
        yield mode, "tokens need a rayVersion of 2.52 or later", upgrade
    if by_kubernetes.data is not True:
        return
    if manifest.kind in ("RayJob", "RayService", "RayCronJob"):
        yield by_kubernetes, f"a {manifest.kind} cannot use enableK8sTokenAuth", "Remove it."
    elif mode.raw != "token":
        yield by_kubernetes, "enableK8sTokenAuth needs the mode token", "Set authOptions.mode."
    elif manifest.is_ray_before((2, 55)):
        yield by_kubernetes, "enableK8sTokenAuth needs a rayVersion of 2.55 or later", upgrade
    elif options["secretName"].raw:
        yield options["secretName"], "enableK8sTokenAuth takes no secretName", "Remove it."
