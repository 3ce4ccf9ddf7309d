"""The types that KubeRay's CRDs ask of their fields. The API server converts nothing.

In those CRDs a field's name tells its type, wherever it stands. The few names with two types,
such as `port`, are not judged.
"""

from __future__ import annotations

from collections.abc import Iterator

from fakecluster.formats.clusters.manifest import Manifest, Rule
from fakecluster.formats.clusters.trees import is_literal
from fakecluster.formats.values import Value

_NAMES_BY_TYPE = {
    "integer": "activeDeadlineSeconds backoffLimit containerPort defaultMode expirationSeconds "
    "deploymentUnhealthySecondThreshold failureThreshold fsGroup hostPort idleTimeoutSeconds "
    "initialDelaySeconds intervalSeconds maxReplicas maxSkew maxSurgePercent minDomains "
    "minReplicas nodePort numOfHosts periodSeconds preRunningDeadlineSeconds priority "
    "rayClusterDeletionDelaySeconds replicas runAsGroup runAsUser seconds "
    "serviceUnhealthySecondThreshold stepSizePercent successThreshold timeoutSeconds "
    "terminationGracePeriodSeconds tolerationSeconds ttlSeconds ttlSecondsAfterFinished weight",
    "number": "entrypointNumCpus entrypointNumGpus",
    "boolean": "allowPrivilegeEscalation automountServiceAccountToken enableInTreeAutoscaling "
    "enableIngress enableK8sTokenAuth enableServiceLinks enabled excludeHeadPodFromServeSvc "
    "hostIPC hostNetwork hostPID optional privileged readOnly readOnlyRootFilesystem runAsNonRoot "
    "shareProcessNamespace shutdownAfterJobFinishes stdin suspend tty",
    "string": "claimName effect entrypoint entrypointResources externalStorageNamespace "
    "gatewayClassName groupName imagePullPolicy jobId key mountPath name namespace nodeName "
    "operator path priorityClassName rayVersion redisAddress runtimeClassName runtimeEnvYAML "
    "schedule schedulerName secretName serveConfigV2 serviceAccountName serviceType subPath "
    "submissionMode timeZone value workingDir",
    "strings": "accessModes args command workersToDelete",
    "array": "containers deletionRules env envFrom hostAliases imagePullSecrets initContainers "
    "matchExpressions nodeSelectorTerms ports resourceClaims schedulingGates tolerations "
    "topologySpreadConstraints volumeMounts volumes workerGroupSpecs",
    "map of strings": "annotations clusterSelector headServiceAnnotations labels matchLabels "
    "nodeSelector rayStartParams volumeAttributes",
    "object": "affinity authOptions autoscalerOptions deletionStrategy emptyDir "
    "gcsFaultToleranceOptions headService lifecycle redisPassword redisUsername scaleStrategy "
    "securityContext submitterConfig submitterPodTemplate upgradeStrategy valueFrom",
}
TYPES = {name: kind for kind, names in _NAMES_BY_TYPE.items() for name in names.split()}
# Where a name has several types, or only some words will do: by the field around it.
TYPES_WITHIN = {
    ("headGroupSpec", "resources"): "map of strings",
    ("workerGroupSpecs", "resources"): "map of strings",
    ("matchExpressions", "values"): "strings",
}
_POLICIES = ("DeleteCluster", "DeleteWorkers", "DeleteSelf", "DeleteNone")
CHOICES = {
    ("authOptions", "mode"): ("disabled", "token"),
    ("gcsFaultToleranceOptions", "backend"): ("redis", "rocksdb"),
    ("storage", "deletionPolicy"): ("DeleteWithCluster", "Retain"),
    ("ingressOptions", "pathType"): ("Exact", "Prefix", "ImplementationSpecific"),
    ("networkPolicy", "mode"): ("DenyAll", "DenyAllIngress", "DenyAllEgress"),
    ("condition", "jobStatus"): ("SUCCEEDED", "FAILED"),
    ("condition", "jobDeploymentStatus"): ("Failed",),
    **{(rule, "policy"): _POLICIES for rule in ("deletionRules", "onSuccess", "onFailure")},
}
_WANTED = {
    "integer": "a whole number, without quotes",
    "number": "a number, without quotes",
    "boolean": "true or false, without quotes",
    "string": "text, in quotes or as a block after |",
    "strings": "a list",
    "array": "a list",
    "map of strings": "a mapping",
    "object": "a mapping",
}
# What the chart copies into the RayCluster with its types, and the field that each becomes.
_COPIED_BY_CHART = {"containerEnv": "env", "sidecarContainers": "containers"} | {
    name: name
    for name in ("autoscalerOptions", "nodeSelector", "tolerations", "affinity", "initContainers")
}


def wrong_types(manifest: Manifest) -> Iterator[Rule]:
    if manifest.is_chart:
        holders = (manifest.values["common"], *(group.spec for group in manifest.groups))
        tops = [(each[key], name) for each in holders for key, name in _COPIED_BY_CHART.items()]
    else:
        metadata = manifest.owner["metadata"]
        spec = manifest.owner["spec"] if manifest.is_kuberays else manifest.spec
        tops = [(spec, "spec"), *((metadata[key], key) for key in ("labels", "annotations"))]
    for top, name in tops:
        yield from _check(top, "", name, manifest.owner.source)


def _check(value: Value, around: str, name: str, file: str) -> Iterator[Rule]:
    if value.absent or not is_literal(value, file):
        return
    kind, choices = TYPES_WITHIN.get((around, name), TYPES.get(name)), CHOICES.get((around, name))
    if kind and not _is_of(value, kind):
        yield value, f"{value.path} is {value.shown}", f"Write {_WANTED[kind]}."
    elif choices and value.raw not in choices:
        yield value, f"{value.path} is {value.shown}", f"Write one of {', '.join(choices)}."
    elif kind in ("strings", "map of strings"):
        for entry in value:
            yield from _check(entry, name, "value", file)
    elif kind != "string":
        for holder in value if isinstance(value.data, list) else [value]:
            for key, entry in holder.data.items() if isinstance(holder.data, dict) else ():
                yield from _check(entry, name, key, file)


def _is_of(value: Value, kind: str) -> bool:
    data = value.data
    if kind == "string":  # YAML that has been opened keeps its text
        return isinstance(data, str) or (isinstance(data, dict | list) and bool(value.raw))
    if kind in ("integer", "number"):
        return type(data) in (int, float) and (kind == "number" or data % 1 == 0)
    if kind == "boolean":
        return isinstance(data, bool)
    return isinstance(data, list if kind in ("strings", "array") else dict)
