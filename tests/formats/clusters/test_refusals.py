"""What Kubernetes, Kueue, KubeRay and Ray's commands refuse of a manifest, and what they take."""

import pytest
import yaml

SURGE = {"stepSizePercent": 10, "intervalSeconds": 10, "gatewayClassName": "istio"}
QUEUED = {"labels": {"kueue.x-k8s.io/queue-name": "team"}}
GPU = "nvidia.com/gpu"


def spec(limits=None, requests=None, pod=(), scaling=True, **group):
    def template(resources, more=()):
        return {"spec": {"containers": [{"resources": resources}], **dict(more)}}

    resources = {"limits": limits or {"cpu": 4}, "requests": requests}
    return {
        "enableInTreeAutoscaling": scaling,
        "headGroupSpec": {"template": template({"limits": {"cpu": 1}})},
        "workerGroupSpecs": [
            {"groupName": "work", "maxReplicas": 4, "template": template(resources, pod), **group}
        ],
    }


def resource(kind, body, metadata=()):
    return {"kind": kind, "metadata": {"name": "demo", **dict(metadata)}, "spec": body}


def cluster(*args, metadata=(), **options):
    return resource("RayCluster", spec(*args, **options), metadata)


def job(metadata=(), scaling=True, **fields):
    return resource("RayJob", {"rayClusterSpec": spec(scaling=scaling), **fields}, metadata)


def cron(schedule="0 3 * * mon-fri", template=(), **fields):
    body = {"schedule": schedule, "jobTemplate": job(**dict(template))["spec"], **fields}
    return resource("RayCronJob", body)


def service(metadata=(), scaling=True, **fields):
    return resource("RayService", {"rayClusterConfig": spec(scaling=scaling), **fields}, metadata)


def incremental(**options):
    return {"type": "NewClusterWithIncrementalUpgrade", "clusterUpgradeOptions": SURGE | options}


def rules(*each):
    conditions = [(policy, {"jobStatus": "FAILED", "ttlSeconds": ttl}) for policy, ttl in each]
    return {"deletionRules": [{"policy": p, "condition": c} for p, c in conditions]}


def pinned(instance_type, limits):
    return cluster(
        limits, pod={"nodeSelector": {"node.kubernetes.io/instance-type": instance_type}}
    )


def with_quota(document, **hard):
    return yaml.safe_dump_all([document, resource("ResourceQuota", {"hard": hard})])


REFUSED = {
    "refused-by-operator": [
        (job(ttlSecondsAfterFinished=60), "takes no ttlSecondsAfterFinished"),
        (job(activeDeadlineSeconds=0), "activeDeadlineSeconds is not above 0"),
        (job(backoffLimit=-1), "backoffLimit is negative"),
        (job(submissionMode="InteractiveMode", backoffLimit=1), "cannot be retried"),
        (job(submissionMode="SidecarMode", submitterConfig={}), "takes no submitterConfig"),
        (job(clusterSelector={"team": "a"}), "names no cluster"),
        (job(runtimeEnvYAML="pip: [a"), "no YAML mapping"),
        (job(deletionStrategy=rules(("DeleteWorkers", 0))), "does not go with autoscaling"),
        (job(deletionStrategy=rules(("DeleteSelf", 0), ("DeleteSelf", 9))), "the same policy"),
        (job(deletionStrategy=rules(("DeleteSelf", 5), ("DeleteCluster", 9))), "would come before"),
        (job(deletionStrategy={"onSuccess": {"policy": "DeleteSelf"}}), "is incomplete"),
        (cron("0 24 * * *"), "the schedule is"),
        (cron("TZ=UTC 0 3 * * *"), "the schedule is"),
        (cron(template={"backoffLimit": -1}), "is negative"),
        (service(upgradeStrategy={"type": "RollingUpdate"}), "knows no upgradeStrategy"),
        (service(scaling=False, upgradeStrategy=incremental()), "needs autoscaling"),
        (service(upgradeStrategy=incremental(maxSurgePercent=5)), "is above maxSurgePercent"),
        (service(upgradeStrategy=incremental(gatewayClassName="")), "lacks gatewayClassName"),
        (service({"annotations": {"ray.io/initializing-timeout": "1d"}}), "initializing-timeout"),
    ],
    "refused-by-kubernetes": [
        (cluster(requests={GPU: 1}), "has no equal limit"),
        (cluster({"cpu": 4, GPU: 2}, {GPU: 1}), "has no equal limit"),
        (cluster({"cpu": 4, GPU: 0.5}), "devices are whole"),
        (cluster({"cpu": 4, "gpu": 1}), 'no resource "gpu"'),
        (cluster(requests={"cpu": "4001m"}), "above the limit"),
        (cluster(pod={"initContainers": [{"resources": {"limits": {"memory": "1GB"}}}]}), "1GB"),
        (cluster(rayStartParams={"num-cpus": 4}), "num-cpus is 4"),
        (cluster(replicas="2"), 'replicas is "2"'),
        (cluster(pod={"nodeSelector": {"spot": True}}), "spot is true"),
        (job(runtimeEnvYAML={"pip": []}), "runtimeEnvYAML is a mapping"),
        ("worker: {resources: {requests: {cpu: 2}}}", "above the limit of"),
        ("worker: {containerEnv: [{name: A, value: 1}]}", "value is 1"),
    ],
    "refused-by-kueue": [
        (cluster(metadata=QUEUED), "only an elastic job may autoscale"),
        (job(QUEUED, scaling=False), "must delete its cluster"),
    ],
    "refused-by-ray": [
        ("worker: {rayStartParams: {memory: 4500000000}}", '"4.5e+09"'),
        (cluster(rayStartParams={"memory": "4.5e+09"}), "takes a whole number"),
        (cluster(rayStartParams={"object-store-memory": "2Gi"}), "takes a whole number"),
        (job(entrypointResources="licence=1"), "entrypointResources is"),
    ],
    "unfit-pod": [
        (pinned("g5.xlarge", {"cpu": 8}), 'requests 8 of cpu, and "g5.xlarge" has 4'),
        (pinned("g5.xlarge", {"cpu": 2, "memory": "20Gi"}), "requests 20Gi of memory"),
        (pinned("m5.xlarge", {"cpu": 2, GPU: 1}), f"1 of {GPU}"),
    ],
    "over-quota": [
        # The head's pod has the autoscaler's 500m too.
        (with_quota(cluster(minReplicas=2), cpu=9), "the fewest pods need 9.5"),
        (with_quota(cluster({"cpu": 1, GPU: 8}), **{f"requests.{GPU}": 4}), "no room beyond 0"),
    ],
}


@pytest.mark.parametrize(
    ("code", "document", "cause"),
    [pytest.param(code, *case, id=case[1]) for code, cases in REFUSED.items() for case in cases],
)
def test_what_gets_no_pod_is_fatal(read, code, document, cause):
    [(found, problem)] = read(document).fatal
    assert found == code and cause in problem.cause and problem.line


@pytest.mark.parametrize(
    "document",
    [
        job(ttlSecondsAfterFinished=60, shutdownAfterJobFinishes=True, runtimeEnvYAML="pip: [a]"),
        job(deletionStrategy=rules(("DeleteSelf", 9), ("DeleteCluster", 9))),
        cron(timeZone="Europe/Paris"),
        cron("@hourly"),
        service({"annotations": {"ray.io/initializing-timeout": "1h30m"}}),
        service(upgradeStrategy=incremental()),
        cluster({"cpu": 4, GPU: 1}, {"cpu": "500m", GPU: "1"}),
        cluster(metadata=QUEUED | {"annotations": {"kueue.x-k8s.io/elastic-job": "true"}}),
        pinned("n1-standard-8", {"cpu": 4, GPU: 1}),  # GPUs are attached to it
        "worker: {rayStartParams: {memory: '4000000000', num-cpus: 4}}",
    ],
)
def test_what_they_take_is_not(read, document):
    assert read(document).fatal == ()


def test_the_type_of_a_placeholder_or_an_override_is_not_judged(read):
    document = cluster(rayStartParams={"num-cpus": "${CPUS}"})
    overrides = {"workerGroupSpecs.work.rayStartParams.num-gpus": "1"}
    assert read(document, {"CPUS": 4}, overrides).fatal == ()


def test_a_quota_below_a_groups_maximum_is_a_warning(read):
    file = read(with_quota(cluster(), pods=3))
    assert file.fatal == () and file.quota_caps == {"work": 2}
    assert '"work" stops at 2 of its 4 pods' in file.warnings[0].cause


@pytest.mark.parametrize(
    ("key", "value", "product"),
    [
        (
            "cloud.google.com/gke-accelerator",
            "nvidia-rtx-pro-6000",
            "NVIDIA RTX PRO 6000 Blackwell",
        ),
        ("node.kubernetes.io/instance-type", "g4-standard-48", "NVIDIA RTX PRO 6000 Blackwell"),
        ("node.kubernetes.io/instance-type", "g7e.2xlarge", "NVIDIA RTX PRO 6000 Blackwell"),
        ("node.kubernetes.io/instance-type", "g5g.2xlarge", "NVIDIA T4G"),
        ("nvidia.com/gpu.product", "NVIDIA-RTX-A6000", "NVIDIA RTX A6000"),
        ("nvidia.com/gpu.product", "NVIDIA-GeForce-RTX-4090", "NVIDIA GeForce RTX 4090"),
    ],
)
def test_a_gpu_has_the_name_that_ray_gives_it(read, key, value, product):
    from fakecluster.rayside.core.conversion import nvidia_model

    file = read(cluster({"cpu": 4, GPU: 1}, pod={"nodeSelector": {key: value}}))
    assert file.spec.detected["work"].labels == {"ray.io/accelerator-type": nvidia_model(product)}
