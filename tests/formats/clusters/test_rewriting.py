"""A rewritten cluster file differs from the user's in the values alone."""

import json

import pytest
import yaml

from fakecluster.formats.clusters import read_cluster
from fakecluster.formats.clusters.overrides import find_path
from fakecluster.formats.clusters.rewriting import CannotRewrite, rewritten
from fakecluster.formats.source import Source, decode_source

LAUNCHER = """\
# ours
provider: {type: aws}
head_node_type: head
available_node_types:
  head: {resources: {CPU: 0}, node_config: {}}
"""
POD = "template: {spec: {containers: [{resources: {limits: {cpu: 4}}}]}}"
MANIFEST = f"""\
kind: ConfigMap
---
apiVersion: ray.io/v1
kind: RayCluster
spec:
  enableInTreeAutoscaling: true  # on
  headGroupSpec: {{{POD}}}
  workerGroupSpecs:
  - groupName: cpu  # ours
    {POD}
"""
SERVE = "applications:\n- name: a  # ours\n  deployments:\n  - name: M\n    num_replicas: 2\n"


def edited(text, **values):
    file = read_cluster(Source("cluster.yaml", text))
    places = {find_path(file.body, key, "--try"): value for key, value in values.items()}
    return rewritten(file.source, places).text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("    max_workers: 2   # why\n", "    max_workers: 10   # why\n"),
        (
            "    # a\u2028    # b\n    max_workers: 2\n",
            "    # a\u2028    # b\n    max_workers: 10\n",
        ),
        ("    max_workers: '2'\n", "    max_workers: '10'\n"),
        ("    max_workers: &most 2\n", "    max_workers: &most 10\n"),
        ("    max_workers:\n", "    max_workers: 10\n"),
        ("    max_workers: null\n", "    max_workers: 10\n"),
        ("    min_workers: 1  # é\n", "    min_workers: 1  # é\n    max_workers: 10\n"),
        (
            "    min_workers: &n 1\n    max_workers: *n\n",
            "    min_workers: &n 1\n    max_workers: 10\n",
        ),
    ],
)
def test_a_value_in_a_block_is_replaced_or_added(before, after):
    pool = "  cpu:\n    resources: {CPU: 4}\n"
    changed = edited(LAUNCHER + pool + before, **{"available_node_types.cpu.max_workers": 10})
    assert changed == LAUNCHER + pool + after


def test_a_merged_value_gets_a_key_of_its_own():
    pools = "  a: &a {resources: {CPU: 4}, max_workers: 2}\n  b: {%s<<: *a}\n"
    changed = edited(LAUNCHER + pools % "", **{"available_node_types.b.max_workers": 3})
    assert changed == LAUNCHER + pools % "max_workers: 3, "


def test_missing_keys_and_mappings_are_added_in_the_right_document():
    group = "workerGroupSpecs.cpu."
    values = {group + "minReplicas": 1, group + "maxReplicas": 3}
    changed = edited(MANIFEST, **values, **{"autoscalerOptions.idleTimeoutSeconds": 30})
    added = "# ours\n    minReplicas: 1\n    maxReplicas: 3\n"
    options = "# on\n  autoscalerOptions: {idleTimeoutSeconds: 30}\n"
    assert changed == MANIFEST.replace("# ours\n", added).replace("# on\n", options)


def test_helm_values_get_what_the_chart_had_as_a_default():
    values = "head: {enableInTreeAutoscaling: true}\n"
    changed = edited(values, **{"worker.maxReplicas": 2})
    assert yaml.safe_load(changed) == {**yaml.safe_load(values), "worker": {"maxReplicas": 2}}


@pytest.mark.parametrize("style", ["block", "json", "indented json"])
def test_serves_config_is_edited_inside_its_string(style):
    cluster = yaml.safe_load(MANIFEST.partition("---")[2])["spec"]

    def service(config):
        spec = {"serveConfigV2": config, "rayClusterConfig": cluster}
        document = {"apiVersion": "ray.io/v1", "kind": "RayService", "spec": spec}
        if style != "block":
            return json.dumps(document, indent=2 if style == "indented json" else None)
        block = "|\n    " + config.replace("\n", "\n    ")
        return yaml.safe_dump({**document, "spec": {**spec, "serveConfigV2": "X"}}).replace(
            "X", block
        )

    deployment = "serveConfigV2.applications.a.deployments.M."
    values = {deployment + "num_replicas": 12, deployment + "max_ongoing_requests": 1}
    wanted = SERVE.replace(": 2\n", ": 12\n    max_ongoing_requests: 1\n")
    assert edited(service(SERVE), **values) == service(wanted)


@pytest.mark.parametrize("indent", [None, 2])
def test_json_stays_json(indent):
    config = yaml.safe_load(LAUNCHER + "  cpu: {resources: {CPU: 4}, node_config: {}}")
    key = "available_node_types.cpu.node_config.InstanceType"
    changed = edited(
        json.dumps(config, indent=indent), idle_timeout_minutes=0.5, **{key: "m5.large"}
    )
    config["available_node_types"]["cpu"]["node_config"] = {"InstanceType": "m5.large"}
    assert json.loads(changed) == {**config, "idle_timeout_minutes": 0.5}


def test_a_placeholder_is_not_overwritten():
    text = LAUNCHER + "  cpu: {resources: {CPU: 4}}\nmax_workers: ${MOST:-4}\n"
    with pytest.raises(CannotRewrite, match="placeholder"):
        edited(text, max_workers=2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_file_is_saved_as_it_was_saved_before(encoding, line_end):
    data = (LAUNCHER + "# für später\n").replace("\n", line_end).encode(encoding)
    assert decode_source("cluster.yaml", data).as_saved() == data
