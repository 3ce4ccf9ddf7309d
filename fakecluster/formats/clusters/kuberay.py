"""KubeRay manifests: RayCluster, RayJob, RayService and RayCronJob."""

from __future__ import annotations

import re
from typing import Any

from fakecluster.formats.clusters import admission, operator_rules, pod_sizes, ray_rules
from fakecluster.formats.clusters.detect import Found
from fakecluster.formats.clusters.environment import (
    account_for_worker_settings,
    autoscaler_environment,
    system_config,
    system_config_variables,
    version_from_environment,
)
from fakecluster.formats.clusters.field_types import wrong_types
from fakecluster.formats.clusters.kuberay_groups import HEAD_GROUP, KubeRayGroup, read_group
from fakecluster.formats.clusters.manifest import Manifest
from fakecluster.formats.clusters.pod_machines import pin_machines, read_machines
from fakecluster.formats.clusters.pod_variables import container_variables, process_variables
from fakecluster.formats.clusters.pod_view import note_pod
from fakecluster.formats.clusters.ray_job import read_ray_job
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.clusters.releases import (
    Release,
    note_other_ray,
    pinned_ray,
    warn_of_newer_fields,
    warn_unless_v2_reads,
)
from fakecluster.formats.clusters.resizing import read_resizing
from fakecluster.formats.clusters.trees import nothing_at
from fakecluster.formats.values import Value
from fakecluster.spec.pools import AUTOSCALERS, ClusterSpec

_IDLE_TIMEOUT_S = 60
_SPEED_BY_MODE = {"Default": 1000, "Aggressive": 1000, "Conservative": 1}
_FIRST_RAY_WITH_V2_BY_DEFAULT = (2, 48)
_KUBERNETES_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_REFUSALS = (
    ("refused-by-kubernetes", "Kubernetes refuses this", wrong_types),
    ("refused-by-kubernetes", "Kubernetes refuses the pod", pod_sizes.wrong_resources),
    ("refused-by-kueue", "Kueue refuses this", admission.kueue_refusals),
    ("refused-by-operator", "KubeRay creates no pod", operator_rules.refusals),
    ("refused-by-ray", "Ray refuses this", ray_rules.ray_refusals),
)


def read_manifest(reading: Reading, found: Found) -> ClusterSpec | None:
    spec = found.body
    if spec.absent:
        _refuse_without_spec(reading, found)
        return None
    reading.section(
        spec,
        "headGroupSpec workerGroupSpecs enableInTreeAutoscaling autoscalerOptions rayVersion "
        "idleTerminationOptions",
        "suspend idleSuspend managedBy headServiceAnnotations gcsFaultToleranceOptions authOptions "
        "upgradeStrategy",
    )
    head = spec["headGroupSpec"]
    if head.absent:
        if not reading.problems:
            reading.required(head, "Add it. If this file is a patch, give the patched manifest.")
        return None
    reading.section(
        head,
        "template rayStartParams resources labels",
        "serviceType headService enableIngress replicas groupName",
    )
    workers = []
    for worker in reading.items(spec["workerGroupSpecs"]):
        reading.section(
            worker,
            "groupName replicas minReplicas maxReplicas numOfHosts idleTimeoutSeconds priority "
            "suspend template rayStartParams resources labels",
            "scaleStrategy",
            closed=True,
        )
        if isinstance(worker.data, dict):
            workers.append(_group(reading, reading.text(worker["groupName"], ""), worker))
    reading.use(_ray_container(head)["image"])
    return read_ray_cluster(
        reading,
        found,
        options_holder=spec,
        head=_group(reading, HEAD_GROUP, head),
        workers=workers,
        head_image=_ray_container(head)["image"].raw,
    )


def read_ray_cluster(
    reading: Reading,
    found: Found,
    *,
    options_holder: Value,
    head: KubeRayGroup,
    workers: list[KubeRayGroup],
    head_image: str,
) -> ClusterSpec | None:
    """The cluster that these groups make up, whether a manifest or the chart gave them."""
    switch = reading.places["autoscaler"] = options_holder["enableInTreeAutoscaling"]
    is_scaling = reading.flag(switch, False)
    pin_machines(reading, [head, *workers])
    head_pool, head_spec = read_group(reading, head, is_head=True, is_scaling=is_scaling)
    groups = [read_group(reading, g, is_head=False, is_scaling=is_scaling) for g in workers]

    options = reading.section(
        options_holder["autoscalerOptions"],
        "idleTimeoutSeconds upscalingMode version env",
        "resources image imagePullPolicy securityContext envFrom volumeMounts command args",
        closed=True,
    )
    mode = reading.choice(options["upscalingMode"], _SPEED_BY_MODE) or "Default"
    idle_timeout_s = reading.count(options["idleTimeoutSeconds"], _IDLE_TIMEOUT_S)
    # The CRD has none of the common keys, so only an override can give one.
    settings = reading.cluster_settings(
        nothing_at(found.body), idle_timeout_s, _SPEED_BY_MODE[mode]
    )
    own_keys = {"idle_timeout_minutes": "idleTimeoutSeconds", "upscaling_speed": "upscalingMode"}
    for name, key in own_keys.items():
        reading.setting(name, options[key])
    heads = container_variables(reading, head.env)
    settings["head_variables"], settings["worker_variables"] = process_variables(reading, heads), {}
    heads |= system_config_variables(reading, head.start_params["system-config"])
    settings["system_config"] = system_config(reading, heads)
    settings |= autoscaler_environment(reading, container_variables(reading, options["env"]))
    for group in workers:
        own = container_variables(reading, group.env)
        account_for_worker_settings(reading, own, heads)
        if passed := process_variables(reading, own):
            settings["worker_variables"][group.name] = passed

    chosen = reading.choice(options["version"], AUTOSCALERS) or version_from_environment(heads)
    pinned = pinned_ray(head_image, reading.text(options_holder["rayVersion"], ""))
    version = chosen or ("v1" if pinned and pinned < _FIRST_RAY_WITH_V2_BY_DEFAULT else "v2")
    manifest = Manifest(
        owner=found.owner, spec=options_holder, head=head, workers=workers, values=found.body
    )
    normal = [head_spec, *(group_spec for _, group_spec in groups)]
    annotations, resizable = read_resizing(reading, manifest, normal, version, pinned)
    idle_termination = _idle_termination(reading, manifest, version, pinned)
    settings["ray_job"] = read_ray_job(reading, manifest.job)
    if reading.problems:
        return None
    if is_scaling and manifest.version.raw == "v2":  # only this spelling makes the operator do so
        for group_spec in normal:
            group_spec["template"]["spec"]["restartPolicy"] = "Never"
    _judge(reading, manifest, pinned)
    settings |= read_machines(reading, manifest, [head_pool, *(pool for pool, _ in groups)])
    admission.judge_quotas(reading, manifest, [pool for pool, _ in groups], found.quotas)
    reading.entry_point = ray_rules.entry_point(manifest)
    for group, (pool, _) in zip((head, *workers), ((head_pool, None), *groups), strict=True):
        note_pod(reading, group, pool)
    idle_s = settings["idle_timeout_s"]
    is_conservative = settings["upscaling_speed"] <= _SPEED_BY_MODE["Conservative"]
    beyond_crd = {
        "max_workers": settings["max_workers"] is not None,
        "upscaling_speed": settings["upscaling_speed"] not in _SPEED_BY_MODE.values(),
    }
    reading.notes += [
        f"a RayCluster cannot hold this {name}; the simulation hands it to the autoscaler directly."
        for name, is_beyond in beyond_crd.items()
        if is_beyond
    ]
    metadata = found.owner["metadata"]
    ray_cluster: dict[str, Any] = {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {
            "name": _kubernetes_name(metadata["name"], "raycluster"),
            "namespace": _kubernetes_name(metadata["namespace"], "default"),
            **({"annotations": annotations} if annotations else {}),
        },
        "spec": {
            "enableInTreeAutoscaling": is_scaling,
            "autoscalerOptions": {
                "version": version,
                "idleTimeoutSeconds": int(idle_s) if idle_s % 1 == 0 else idle_s,
                "upscalingMode": "Conservative" if is_conservative else "Default",
            },
            "headGroupSpec": head_spec,
            "workerGroupSpecs": [group_spec for _, group_spec in groups],
            **idle_termination,
        },
    }
    return ClusterSpec(
        head=head_pool,
        pools=tuple(pool for pool, _ in groups),
        autoscaler=version if is_scaling else None,
        kuberay=ray_cluster,
        gcs_fault_tolerance=manifest.has_fault_tolerance,
        detected=reading.detected,
        store_bytes=reading.store_bytes,
        resizable=resizable,
        **settings,
    )


def _idle_termination(
    reading: Reading, manifest: Manifest, version: str, pinned: Release | None
) -> dict[str, Any]:
    """The field that ends a cluster to which no driver is attached, if the file has it."""
    options = manifest.spec["idleTerminationOptions"]
    if options.absent or manifest.is_chart:
        return {}
    reading.section(options, "timeoutSeconds policy", closed=True)
    timeout_s = reading.count(reading.required(options["timeoutSeconds"], "Give one."), 0)
    policy = reading.choice(options["policy"], ("Suspend", "Delete")) or "Suspend"
    warn_unless_v2_reads(reading, options, (2, 60), manifest.is_scaling and version == "v2", pinned)
    return {"idleTerminationOptions": {"timeoutSeconds": timeout_s, "policy": policy}}


def _refuse_without_spec(reading: Reading, found: Found) -> None:
    selector = found.owner["spec"]["clusterSelector"]
    if not selector.absent:
        cause = (
            "this job only selects an existing cluster (clusterSelector) and describes no nodes."
        )
        reading.add(selector.key_problem(cause, "Give that RayCluster's manifest."))
        return
    if found.body.parent is not None:
        reading.section(found.body.parent, str(found.body.key))
    if not reading.problems:
        reading.required(found.body, "Add the cluster's headGroupSpec and workerGroupSpecs there.")


def _ray_container(group: Value) -> Value:
    containers = group["template"]["spec"]["containers"]
    return next(iter(containers), containers)


def _group(reading: Reading, name: str, group: Value) -> KubeRayGroup:
    pod = reading.section(group["template"], "spec", "metadata")["spec"]
    reading.section(pod, "containers nodeSelector", "initContainers ephemeralContainers")
    reading.items(pod["containers"])
    container = reading.section(_ray_container(group), "resources", "resizePolicy resourceClaims")
    return KubeRayGroup(
        name=name,
        spec=group,
        start_params=group["rayStartParams"],
        container=container,
        sidecars=list(pod["containers"])[1:],
        resize_policy=container["resizePolicy"],
        pod=pod,
        env=list(container["env"]),
        ray_resources=group["resources"],
        ray_labels=group["labels"],
    )


def _judge(reading: Reading, manifest: Manifest, pinned: Release | None) -> None:
    for code, opening, rules in _REFUSALS:
        for place, cause, remedy in rules(manifest):
            reading.doom(code, place.problem(f"{opening}, because {cause}.", remedy))
    pod_sizes.judge_machines(reading, manifest)
    for problem in operator_rules.remarks(manifest):
        reading.warn(problem)
    if not manifest.is_scaling:
        return
    if not manifest.workers:
        cause = "Ray's autoscaler cannot start on a cluster that has no worker group."
        remedy = "Add one, or turn autoscaling off."
        reading.doom("autoscaler-error", reading.places["autoscaler"].problem(cause, remedy))
    note_other_ray(reading, pinned)
    for group in (manifest.head, *manifest.workers):
        newer = {
            group.ray_resources: (2, 51),
            group.ray_labels: (2, 51),
            group.spec["idleTimeoutSeconds"]: (2, 40),
            group.spec["priority"]: (2, 59),
        }
        warn_of_newer_fields(reading, pinned, newer)


def _kubernetes_name(value: Value, default: str) -> str:
    """Names end up in API paths, where an unfilled placeholder would not do."""
    return value.raw if _KUBERNETES_NAME.fullmatch(value.raw) else default
