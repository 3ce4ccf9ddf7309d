import json
import re
from pathlib import Path

import pytest
import yaml

from fakecluster import faults
from fakecluster.backends.active import on_simulated_start
from fakecluster.tools.check.findings import CODES

SCALES = {"v1": "scales up and down", "v2": "scales up and down"}
LARGE = {"resources": {"CPU": 8}}
ZONES = {"a": {"labels": {"zone": "a"}}, "b": {"labels": {"zone": "b"}}}


@pytest.fixture
def check(cli):
    """The JSON of the only cluster."""

    def run(*arguments, exits=0):
        (review,) = json.loads(cli("check", *arguments, "--json", exits=exits).stdout)["files"]
        return review

    return run


def codes(remarks):
    return [(remark["code"], remark["pool"]) for remark in remarks]


@pytest.mark.parametrize("name", ["cluster.yaml", "raycluster.yaml"])
def test_the_examples_are_clean(check, examples, name):
    review = check(examples / name)
    assert review["pools"] == {"cpu": SCALES, "gpu": SCALES}
    # The manifest pins the oldest Ray that we support.
    notes = [each for each in review["notes"] if "the file has Ray 2.55" not in each["cause"]]
    assert review["findings"] == notes == []


def test_pools_that_are_not_meant_to_grow_are_no_findings(check, launcher):
    review = check(
        launcher({"same": {"min_workers": 3, "max_workers": 3}, "off": {"max_workers": 0}})
    )
    assert review["pools"]["same"]["v2"] == "fixed at 3"
    assert review["pools"]["off"]["v2"] == "switched off"


def test_huge_limits_and_a_twin_behind_them_are_tried_on_a_small_copy(check, launcher):
    pools = {"a": {"min_workers": 50_000, "max_workers": 10**6}, "b": {"max_workers": 10**6}}
    review = check(launcher(pools, max_workers=2 * 10**6, idle_timeout_minutes=10**9))
    assert review["pools"] == {"a": SCALES, "b": SCALES}
    assert "an idle worker stays up" in review["notes"][0]["cause"]


def test_rays_default_maximum_caps_a_pool(cli, launcher):
    file = launcher({"cpu": {"max_workers": 10}}, max_workers=None)
    text = cli("check", file, "--autoscaler", "v2", exits=1).stdout
    assert "cluster.yaml:1:1: [capped-pool] the cluster's max_workers defaults to 2" in text
    assert "Set max_workers to at least 10" in text
    cli("check", file, "--autoscaler", "v2", "--ignore", "capped-pool")


def test_a_maximum_that_the_pools_share_is_only_a_note(check, launcher):
    pools = {"a": {"max_workers": 4}, "b": {**LARGE, "max_workers": 4}}
    review = check(launcher(pools, max_workers=4), "--autoscaler", "v2")
    assert codes(review["notes"]) == [("capped-pool", None)]


def test_minimums_that_fill_the_cluster_starve_the_other_pools(check, launcher):
    pools = {"a": {"min_workers": 2, "max_workers": 2}, "b": LARGE}
    review = check(launcher(pools, max_workers=2), exits=1)
    assert codes(review["findings"]) == [("capped-pool", "b")]


def test_minimums_past_the_maximum_are_reported_once_at_its_line(check, launcher):
    file = launcher({"a": {"min_workers": 3}, "b": {"min_workers": 3}}, max_workers=5)
    review = check(file, exits=1)
    (finding,) = review["findings"]
    assert (finding["code"], review["notes"]) == ("minimums-past-maximum", [])
    assert Path(file).read_text().splitlines()[finding["line"] - 1] == "max_workers: 5"


def test_a_pool_with_nothing_to_offer_is_never_chosen(check, launcher):
    review = check(launcher({"empty": {"resources": {"CPU": 0, "memory": 10**9}}}), exits=1)
    assert codes(review["findings"]) == [("never-chosen", "empty")]


def test_a_gcp_pool_that_states_no_resources_is_never_chosen(check, launcher):
    pools = {"vm": {"resources": {}, "node_config": {"machineType": "n2-standard-8"}}}
    review = check(launcher(pools, provider={"type": "gcp"}), exits=1)
    assert (codes(review["findings"]), review["notes"]) == ([("never-chosen", "vm")], [])


def test_twin_pools_are_clean_because_both_are_used(check, cli, launcher):
    file = launcher({"a": {}, "b": {}}, max_workers=4)
    assert check(file)["pools"] == {"a": SCALES, "b": SCALES}
    burst = cli("explain", file, "--task", "CPU=4", "--count", 4, "--json")
    assert json.loads(burst.stdout)["work"][0]["pools"].keys() == {"a", "b"}


def test_pools_that_differ_by_label_fail_only_a_file_that_uses_v1(check, launcher):
    review = check(launcher(ZONES))
    assert review["pools"] == {"a": SCALES, "b": SCALES}
    assert codes(review["notes"]) == [("ignored-by-v1", "b")]
    assert codes(check(launcher(ZONES, v1=True), exits=1)["findings"]) == [("ignored-by-v1", "b")]


def test_v1_ignores_a_groups_own_idle_timeout(check, manifest):
    review = check(manifest(idleTimeoutSeconds=5), "--autoscaler", "v1", exits=1)
    assert codes(review["findings"]) == [("ignored-by-v1", "workers")]


def test_an_unbounded_multi_host_group_scales_on_v2(check, manifest):
    review = check(manifest(numOfHosts=4, minReplicas=1), "--autoscaler", "v2")
    assert review["pools"] == {"workers": {"v2": "scales up and down"}}


def test_a_cluster_without_an_autoscaler_is_clean_and_says_so(check, manifest):
    review = check(manifest(version=None, replicas=2, maxReplicas=5))
    assert review["pools"] == {"workers": {"off": "fixed at 2"}}
    assert "autoscaling is off" in review["notes"][0]["cause"]


def test_a_suspended_group_is_left_alone_and_refused_beside_an_autoscaler(check, manifest):
    review = check(manifest(suspend=True, minReplicas=1), exits=1)
    assert review["pools"]["workers"]["v2"] == "suspended"
    assert codes(review["findings"])[0][0] == "refused-by-operator"


@pytest.mark.parametrize(
    ("fault", "minimum", "code"),
    [
        (faults.Quota(None, 0), 1, "below-minimum"),
        (faults.Quota(None, 1), 1, "no-scale-up"),
        (faults.FailedTermination(silently=True), 0, "no-scale-down"),
    ],
)
def test_a_pool_that_does_not_scale_is_found(check, launcher, request, fault, minimum, code):
    on_simulated_start.append(lambda world: world.faults.append(fault))
    request.addfinalizer(on_simulated_start.pop)
    file = launcher({"cpu": {"min_workers": minimum}}, v1=True, idle_timeout_minutes=0.1)
    review = check(file, "--autoscaler", "v1", exits=1)
    assert codes(review["findings"]) == [(code, "cpu")]


def test_what_ray_refuses_is_a_finding(check, launcher):
    file = Path(launcher({}))
    file.write_text("worker_nodes: [{instance_type: m5.large, resources: {CPU: 0.5}}]")
    review = check(file, exits=1)
    assert codes(review["findings"]) == codes(review["notes"])[:1] == [("autoscaler-error", None)]


def test_every_cluster_of_a_file_is_checked_even_after_a_bad_one(cli, manifest):
    manifest("bad", minReplicas=3, maxReplicas=2)
    text = Path(manifest("good", version=None)).read_text()
    files = json.loads(cli("check", "-", "--json", input=text, exits=2).stdout)["files"]
    assert [(each["cluster"], each["ok"]) for each in files] == [("bad", False), ("good", True)]


def test_bad_files_are_all_reported_and_good_ones_still_checked(cli, launcher):
    bad = launcher({"cpu": {"min_workers": 4, "max_workers": 2}}, "bad.yaml")
    result = cli("check", bad, "missing.yaml", launcher({}), "--json", exits=2)
    report = json.loads(result.stdout)
    assert [each["ok"] for each in report["files"]] == [False, False, True]
    assert "min_workers is 4, but max_workers is 2" in report["files"][0]["problems"][0]["cause"]
    assert re.search(r"^bad.yaml:\d+:\d+: .*^missing.yaml: ", result.stderr, re.M | re.S)


def test_a_pools_name_cannot_steer_the_terminal(cli, launcher):
    file = launcher({"\x1b[2J[bold]": {"max_workers": 0}})
    text = cli("check", file, "--autoscaler", "v1", color=True).stdout
    assert "\x1b" not in text and "[bold]" in text


def test_the_hook_takes_cluster_files_and_no_other_yaml(examples):
    (hook,) = yaml.safe_load((examples.parent / ".pre-commit-hooks.yaml").read_text())
    names = ["k8s/ray-cluster.gpu.yaml", "cluster.yml", "rayjob.yaml", "ci.yaml", "db-cluster.yaml"]
    assert [name for name in names if re.search(hook["files"], name)] == names[:3]


def test_every_code_is_documented(examples):
    page = (examples.parent / "docs" / "check.md").read_text()
    assert [code for code in CODES if f"`{code}`" not in page] == []


@pytest.mark.shared
def test_no_public_file_raises_a_false_alarm(cli, shared):
    paths = sorted((shared / "data" / "clusters").glob("*.yaml"))
    files = json.loads(cli("check", *paths, "--json", exits=2).stdout)["files"]
    assert len({each["file"] for each in files if not each["problems"]}) == 39
    found = [(Path(f["source"]).name, f["line"]) for each in files for f in each["findings"]]
    assert found == [("kuberay-eks-inf2.yaml", 47)]  # ValidateRayServiceSpec refuses this name
