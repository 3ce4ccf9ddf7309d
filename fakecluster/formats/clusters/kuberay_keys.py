"""The class of each key of KubeRay's resources and of its chart. `leaves.py` has the notation."""

from __future__ import annotations

from fakecluster.formats.clusters.leaves import (
    CHECKED,
    READ,
    REPORTED,
    Row,
    Table,
    harmless,
    reported,
)
from fakecluster.formats.clusters.serve_keys import SERVE_CONFIG

_NAME = harmless("it only names or describes something")
_NETWORK = harmless("it concerns the network, and simulated nodes always reach each other")
_ACCESS = harmless("it concerns access rights, and nothing here is denied")
_FILES = harmless("it concerns files, and your code sees those of this machine")
_IMAGE = harmless("no image is run, and the time to pull one is part of the boot time")
_LOGS = harmless("it concerns logs, metrics or the dashboard")
_RETIRED = harmless("KubeRay no longer reads it")
_STATUS = harmless("Kubernetes writes it, and reads none of it from a file")
_OTHER_CHART = harmless("it does not reach the ray-cluster chart")
_PLACEMENT = reported("which machine Kubernetes gives a pod")
_QUEUES = reported("queues, priorities and other schedulers of Kubernetes")
_DEVICES = reported("devices and disk space that Ray is not told of")
_GCS_STORAGE = harmless("it says where the GCS keeps its tables, and any such place will do")
_SUSPENSION = reported("suspension: the cluster runs as if resumed")
_UPGRADES = reported("what an edit does to a running cluster")
_COMMAND = reported("a container's own command")
_OUTSIDE = reported("values that are not in this file")

START_PARAMETERS: Table = {
    "num-cpus num-gpus memory object-store-memory resources system-config": READ,
    "labels": CHECKED,
    "port *-port *-ports worker-port-list address node-ip-address dashboard-host": _NETWORK,
    "redis-username redis-password": _ACCESS,
    "include-dashboard include-log-monitor log-* verbose disable-usage-stats dashboard-*": _LOGS,
    "ray-debugger-external tracing-startup-hook": _LOGS,
    "temp-dir *-socket-name": _FILES,
    "node-name": _NAME,
    "block head autoscaling-config": harmless("every cluster is started so"),
    "object-spilling-directory plasma-directory": _FILES,
    "*": reported("this option of `ray start`"),
}
_LABELS: Table = {
    "*kueue.x-k8s.io/* *volcano.sh/* yunikorn.apache.org/* kai.scheduler/* runai/*": _QUEUES,
    "scheduling.* ray.io/*schedul* ray.io/priority-class-name": _QUEUES,
    "gpu-fraction* gpu-memory": _DEVICES,
    "karpenter.sh/do-not-disrupt": CHECKED,
    "karpenter.sh/* cluster-autoscaler.kubernetes.io/*": _PLACEMENT,
    "ray.io/ft-enabled": CHECKED,
    "ray.io/external-storage-namespace": _GCS_STORAGE,
    "ray.io/overwrite-container-cmd": _COMMAND,
    "ray.io/*": reported("what this tells KubeRay"),
    "*": _NAME,
}
_METADATA: Table = {"labels annotations": _LABELS, "name namespace": CHECKED, "*": _NAME}
_OBJECT: Table = {"apiVersion kind": CHECKED, "metadata": _METADATA, "status": _STATUS}
_AMOUNTS: Table = {
    "cpu memory *gpu nvidia.com/mig-* google.com/tpu aws.amazon.com/neuron*": CHECKED,
    "*": _DEVICES,
}
_RESOURCES: Table = {"limits requests": _AMOUNTS, "claims": _DEVICES}
_CONTAINER: Table = {
    "resources": _RESOURCES,
    "env": READ,
    "envFrom": _OUTSIDE,
    "command args": _COMMAND,
    "name": _NAME,
    "image imagePullPolicy": _IMAGE,
    "ports": _NETWORK,
    "securityContext": _ACCESS,
    "volumeMounts volumeDevices workingDir": _FILES,
    "stdin stdinOnce tty terminationMessagePath terminationMessagePolicy": _LOGS,
    "resizePolicy": harmless("only a group that ray.io/ippr names is resized"),
    "livenessProbe readinessProbe startupProbe lifecycle": reported("probes and hooks"),
    "restartPolicy restartPolicyRules": reported("a container's own rules for a restart"),
}
_INIT_CONTAINER: Table = {
    "resources": _RESOURCES,
    "*": harmless("it runs before Ray, and so is part of the boot time"),
}
_POD: Table = {
    "containers": _CONTAINER,
    "initContainers": _INIT_CONTAINER,
    "ephemeralContainers": harmless("it is for debugging, and has no resources"),
    "restartPolicy terminationGracePeriodSeconds": READ,
    "nodeSelector affinity tolerations topologySpreadConstraints nodeName os": _PLACEMENT,
    "overhead resources runtimeClassName": _PLACEMENT,
    "priority priorityClassName preemptionPolicy schedulerName": _QUEUES,
    "schedulingGates schedulingGroup readinessGates": _QUEUES,
    "resourceClaims": _DEVICES,
    "activeDeadlineSeconds": reported("a pod's time limit"),
    "dnsConfig dnsPolicy enableServiceLinks hostAliases hostNetwork subdomain": _NETWORK,
    "hostname hostnameOverride setHostnameAsFQDN": _NETWORK,
    "serviceAccount serviceAccountName automountServiceAccountToken securityContext": _ACCESS,
    "hostIPC hostPID hostUsers shareProcessNamespace": _ACCESS,
    "imagePullSecrets": _IMAGE,
    "volumes": _FILES,
}
_GROUP: Table = {
    "resources labels": READ,
    "rayStartParams": START_PARAMETERS,
    "template": {"metadata": {"labels annotations": _LABELS, "*": _NAME}, "spec": _POD},
}
_AUTOSCALER: Table = {"idleTimeoutSeconds upscalingMode version": READ, **_CONTAINER}
_COUNTS = "groupName replicas minReplicas maxReplicas numOfHosts"

CLUSTER: Table = {
    "enableInTreeAutoscaling rayVersion idleTerminationOptions": READ,
    "autoscalerOptions": _AUTOSCALER,
    "headGroupSpec": {
        **_GROUP,
        "serviceType headService enableIngress ingressOptions": _NETWORK,
        "replicas groupName": _RETIRED,
    },
    "workerGroupSpecs": {
        **_GROUP,
        f"{_COUNTS} idleTimeoutSeconds priority suspend": READ,
        "scaleStrategy": harmless("it names pods of a running cluster, and this one is new"),
    },
    "suspend idleSuspend": _SUSPENSION,
    "managedBy": _QUEUES,
    "upgradeStrategy": _UPGRADES,
    "gcsFaultToleranceOptions": CHECKED,
    "authOptions tlsOptions": _ACCESS,
    "headServiceAnnotations": _NETWORK,
    "networkPolicy": reported("traffic that a policy blocks"),
    "historyServerOptions": _LOGS,
}
_JOB: Table = {
    "rayClusterSpec": CLUSTER,
    "entrypointNumCpus entrypointNumGpus entrypointResources": CHECKED,
    "entrypoint": harmless("no code is run from a cluster file"),
    "jobId metadata": _NAME,
    "runtimeEnvYAML": reported("the job's runtime_env"),
    "submissionMode submitterConfig submitterPodTemplate clusterSelector": reported(
        "how KubeRay submits the job"
    ),
    "activeDeadlineSeconds shutdownAfterJobFinishes ttlSecondsAfterFinished deletionStrategy": READ,
    "preRunningDeadlineSeconds backoffLimit": reported("the job's deadline to start, and retries"),
    "suspend": _SUSPENSION,
    "managedBy": _QUEUES,
}
_SERVICE: Table = {
    "rayClusterConfig": CLUSTER,
    "serveConfigV2": SERVE_CONFIG,
    "upgradeStrategy rayClusterDeletionDelaySeconds": _UPGRADES,
    "serveService excludeHeadPodFromServeSvc": _NETWORK,
    "serviceUnhealthySecondThreshold deploymentUnhealthySecondThreshold serveConfig": _RETIRED,
    "suspend": _SUSPENSION,
    "managedBy": _QUEUES,
}
_CRON_JOB: Table = {
    "jobTemplate": _JOB,
    "schedule timeZone": reported("when the job starts"),
    "suspend": _SUSPENSION,
}
BY_KIND: dict[str, Table] = {
    "RayCluster": {**_OBJECT, "spec": CLUSTER},
    "RayJob": {**_OBJECT, "spec": _JOB},
    "RayService": {**_OBJECT, "spec": _SERVICE},
    "RayCronJob": {**_OBJECT, "spec": _CRON_JOB},
}
# A resource of another kind, with a RayCluster's spec somewhere inside.
WRAPPER: Table = {**_OBJECT, "spec": {}}
QUOTA: Table = {
    **_OBJECT,
    "spec": Row(REPORTED, "a quota in a run: only `check` applies it", ("ResourceQuota",)),
}

_CHART_GROUP: Table = {
    "rayStartParams initArgs": START_PARAMETERS,
    "containerEnv": READ,
    "labels annotations": _LABELS,
    "sidecarContainers": _CONTAINER,
    "containerName": _NAME,
    "podSecurityContext": _ACCESS,
    "headService": _NETWORK,
    "resources": _RESOURCES,
    **_POD,
    "image": _IMAGE,
    "envFrom": _OUTSIDE,
    "command args": _COMMAND,
    "ports": _NETWORK,
    "volumeMounts": _FILES,
    "lifecycle": reported("probes and hooks"),
}
_CHART_WORKERS: Table = {f"{_COUNTS} disabled": READ, **_CHART_GROUP}
CHART: Table = {
    "head": {
        "enableInTreeAutoscaling rayVersion": READ,
        "autoscalerOptions": _AUTOSCALER,
        **_CHART_GROUP,
    },
    "worker": _CHART_WORKERS,
    "additionalWorkerGroups": {"*": _CHART_WORKERS},
    "common": {"containerEnv": READ},
    "annotations": _LABELS,
    "gcsFaultTolerance": {"enabled": CHECKED, "*": _GCS_STORAGE},
    "image imagePullSecrets": _IMAGE,
    "nameOverride fullnameOverride": _NAME,
    "service": _NETWORK,
    "serviceAccount": _ACCESS,
}
_CHART_VERSION = reported("other versions of the chart")
_ARGO_SOURCE: Table = {
    "helm": {
        "parameters": CHECKED,  # each also shows among the values
        "values valuesObject": {"*": _OTHER_CHART},
        "valueFiles fileParameters": _OUTSIDE,
        "*": _NAME,
    },
    "targetRevision": _CHART_VERSION,
    "*": _NAME,
}
_DELIVERY = harmless("it concerns how the chart is delivered")
_ARGO: Table = {"source sources": _ARGO_SOURCE, "generators": _OUTSIDE}
# What may stand around the chart's values: a parent chart's, a HelmRelease or an Application.
AROUND_CHART: Table = {
    **_OBJECT,
    "spec": {
        **_ARGO,
        "template": {"spec": {**_ARGO, "*": _DELIVERY}, "metadata": _NAME},
        "values": {"*": _OTHER_CHART},
        "valuesFrom postRenderers": _OUTSIDE,
        "chart chartRef": _CHART_VERSION,
        "*": _DELIVERY,
    },
    "*": _OTHER_CHART,
}
