"""What `review` says that applying an edit does."""

import json

import pytest

from fakecluster.tools.review.applying import CODES

pytestmark = pytest.mark.usefixtures("no_trials")

GROUP = "workerGroupSpecs/0"
POD = f"{GROUP}/template/spec"
IMAGE = {f"{POD}/containers/0/image": "example/app:2"}
LIMIT = {f"{GROUP}/maxReplicas": 5}
RECREATE = {"upgradeStrategy/type": "Recreate"}
CLUSTER_AT = {"RayCluster": "spec", "RayJob": "spec/rayClusterSpec"}


def effects(plan):
    found = (each for each in plan["changes"] if each["code"] in (*CODES, "refused-edit"))
    return {change["code"]: change["text"] for change in found}


@pytest.fixture
def applying(reviewed, kuberay, edited):
    """Paths start at the cluster's spec, or at the top if they begin with `/`."""

    def run(kind, values, *options, both=(), exits=0):
        at = CLUSTER_AT.get(kind, "spec/rayClusterConfig")

        def placed(values):
            return {p[1:] if p[0] == "/" else f"{at}/{p}": v for p, v in dict(values).items()}

        old = edited(kuberay(kind), placed(both))
        return effects(reviewed(old, edited(old, placed(values)), *options, exits=exits))

    return run


@pytest.mark.parametrize(
    ("kind", "values", "codes"),
    [
        ("RayService", LIMIT, ["not-applied"]),
        ("RayService", {f"{POD}/tolerations": [{"operator": "Exists"}]}, ["not-applied"]),
        ("RayService", {f"{POD}/containers/0/resources/limits/cpu": "4000m"}, ["not-applied"]),
        ("RayService", {f"{GROUP}/numOfHosts": 1, f"{POD}/nodeSelector": {}}, ["not-applied"]),
        ("RayService", IMAGE, ["new-cluster"]),
        ("RayService", IMAGE | LIMIT, ["new-cluster"]),
        ("RayService", {"autoscalerOptions/idleTimeoutSeconds": 5}, ["new-cluster"]),
        ("RayService", {f"{GROUP}/rayStartParams": {}}, ["new-cluster"]),
        ("RayService", IMAGE | {"/spec/upgradeStrategy/type": "None"}, ["not-applied"]),
        ("RayService", {"/spec/serveConfigV2": "applications: []"}, ["applied-in-place"]),
        ("RayService", {"/spec/suspend": True}, ["nodes-deleted"]),
        ("RayCluster", LIMIT, ["applied-in-place"]),
        ("RayCluster", IMAGE, ["later-pods-only"]),
        ("RayCluster", IMAGE | LIMIT, ["applied-in-place", "later-pods-only"]),
        ("RayCluster", IMAGE | RECREATE, ["nodes-replaced"]),
        ("RayCluster", LIMIT | RECREATE, ["applied-in-place"]),
        ("RayCluster", {f"{GROUP}/groupName": "other"}, ["applied-in-place", "not-applied"]),
        ("RayCluster", {"/metadata/name": "other"}, ["new-cluster"]),
        ("RayCluster", {"headGroupSpec/serviceType": "NodePort"}, ["not-applied"]),
        ("RayService", {f"{POD}/containers/0/resources/requests/cpu": 8}, ["apply-unknown"]),
        ("RayJob", LIMIT, ["not-applied"]),
    ],
)
def test_an_edit_has_the_effect_that_the_operator_gives_it(applying, kind, values, codes):
    assert list(applying(kind, values)) == codes


def test_only_a_group_at_the_end_joins_a_services_running_cluster(applying, kuberay):
    [gpu] = kuberay()["spec"]["workerGroupSpecs"]
    more = {**gpu, "groupName": "more"}
    assert list(applying("RayService", {"workerGroupSpecs": [gpu, more]})) == ["applied-in-place"]
    assert list(applying("RayService", {"workerGroupSpecs": [more, gpu]})) == ["new-cluster"]


def test_a_second_cluster_comes_with_the_peak_of_both(applying):
    text = applying("RayService", IMAGE | LIMIT, "--price", "gpu=2")["new-cluster"]
    assert "begin with at least 5 pods with CPU=16,GPU=3" in text  # two heads, 1 old and 2 new
    assert "peak of both is 10 pods with CPU=36,GPU=8, for $16.00 an hour" in text


def test_an_incremental_upgrade_starts_at_the_minimums(applying):
    options = {"gatewayClassName": "istio", "stepSizePercent": 5, "intervalSeconds": 10}
    strategy = {
        "type": "NewClusterWithIncrementalUpgrade",
        "clusterUpgradeOptions": {**options, "maxSurgePercent": 20},
    }
    text = applying("RayService", IMAGE, both={"/spec/upgradeStrategy": strategy})["new-cluster"]
    assert "at least 4 pods" in text and "20% above" in text


def test_an_edit_of_an_immutable_field_fails(applying):
    before = {"managedBy": "ray.io/kuberay-operator"}
    found = applying("RayCluster", {"managedBy": "kueue.x-k8s.io/multikueue"}, both=before, exits=1)
    assert list(found) == ["refused-edit"]


def test_a_charts_values_are_applied_as_a_raycluster_is(reviewed):
    new = {"worker": {"maxReplicas": 4}, "image": {"tag": "2.55.0"}}
    found = effects(reviewed({"worker": {"maxReplicas": 3}}, new))
    assert list(found) == ["applied-in-place", "later-pods-only"]


@pytest.mark.parametrize(
    ("pool", "v1", "code"),
    [
        ("cpu", True, "nodes-replaced"),
        ("cpu", False, "later-pods-only"),
        ("head", False, "nodes-replaced"),
    ],
)
def test_ray_up_replaces_the_machines_whose_config_changes(cli, launcher, pool, v1, code):
    files = [
        launcher({"cpu": {}, pool: {"node_config": {"ImageId": name}}}, f"{name}.yaml", v1=v1)
        for name in "ab"
    ]
    assert list(effects(json.loads(cli("review", *files, "--json").stdout)))[-1] == code
