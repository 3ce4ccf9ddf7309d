"""What KubeRay's operator, Argo CD and a cluster's own processes make of a file."""

import json
import textwrap

import pytest
import ray
import yaml

from fakecluster import FakeCluster
from fakecluster.errors import InputError
from fakecluster.formats.clusters import read_cluster
from fakecluster.formats.source import Source

V2 = {"autoscalerOptions": {"version": "v2"}}


def pod(env=None, **more):
    variables = [{"name": name, "value": value} for name, value in (env or {}).items()]
    container = {"resources": {"limits": {"cpu": 2}}, "env": variables}
    return {"spec": {"containers": [container], **more}}


def cluster(group=(), head_env=None, name="demo", **more):
    spec = {
        "enableInTreeAutoscaling": True,
        "headGroupSpec": {"template": pod(head_env)},
        "workerGroupSpecs": [{"groupName": "work", "template": pod(), **dict(group)}],
        **more,
    }
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {"name": name},
        "spec": spec,
    }


def job(inner, **more):
    return {**inner, "kind": "RayJob", "spec": {"rayClusterSpec": inner["spec"], **more}}


def read(document):
    return read_cluster(Source("ray.yaml", yaml.safe_dump(document)))


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (cluster(name="9lives"), 'the name "9lives" is not allowed'),
        (cluster(name="x" * 54), "is not allowed"),
        (cluster(upgradeStrategy={"type": "Rolling"}), 'no upgradeStrategy "Rolling"'),
        (
            cluster({"resources": {"CPU": "2"}, "rayStartParams": {"memory": "1"}}),
            "both resources and rayStartParams.memory",
        ),
        (cluster({"rayStartParams": {"labels": "a=b"}}), "labels in its rayStartParams"),
        (cluster({"idleTimeoutSeconds": 0}), "its own idleTimeoutSeconds"),
        (cluster({"priority": 1}, rayVersion="2.55.1", **V2), "2.56 or later"),
        (cluster({"priority": 1}, rayVersion="2.56.0"), "its own priority"),
        (cluster({"suspend": True}), "suspended while autoscaling is on"),
        (cluster({"template": pod(restartPolicy="Always")}, **V2), "must be Never"),
        (cluster(head_env={"RAY_enable_autoscaler_v2": "1"}, **V2), "version are set"),
        (
            cluster(head_env={"RAY_enable_autoscaler_v2": "1"}, enableInTreeAutoscaling=False),
            "while autoscaling is off",
        ),
        (cluster(head_env={"RAY_REDIS_ADDRESS": "r"}), "fault tolerance is off"),
        (cluster(head_env={"REDIS_USERNAME": "me"}), "user name is set outside"),
        (
            cluster(head_env={"REDIS_PASSWORD": "p"}, gcsFaultToleranceOptions={}),
            "REDIS_PASSWORD is set beside",
        ),
        (cluster(authOptions={"mode": "token"}), "2.52 or later"),
        (cluster(authOptions={"enableK8sTokenAuth": True}), "needs the mode token"),
        (cluster(managedBy="me"), 'no manager "me"'),
        (cluster({"groupName": "my_group"}), "cannot be part of a pod's name"),
        (cluster({"resources": {"CPU": "1"}, "template": {"spec": {}}}), "has no container"),
        (
            cluster(head_env={"RAY_USE_TLS": "1"}, tlsOptions={"enabled": True}),
            "sets RAY_USE_TLS itself",
        ),
        (cluster(historyServerOptions={"collectorOptions": {}}), "collector has no image"),
        (
            cluster(networkPolicy={"mode": "DenyAllEgress", "head": {"ingressRules": [{}]}}),
            "takes no ingressRules",
        ),
        (
            cluster(networkPolicy={"workerGroups": [{"groupName": "wrok"}]}),
            'no worker group is named "wrok"',
        ),
        (
            cluster(
                head_env={"RAY_gcs_storage": "x"}, gcsFaultToleranceOptions={"backend": "rocksdb"}
            ),
            "sets RAY_gcs_storage itself",
        ),
        (
            job(
                cluster(authOptions={"mode": "token", "enableK8sTokenAuth": True}, rayVersion="3.0")
            ),
            "a RayJob cannot use enableK8sTokenAuth",
        ),
        (job(cluster(upgradeStrategy={"type": "Recreate"})), "takes no upgradeStrategy"),
        (job(cluster(), suspend=True), "cannot be suspended"),
    ],
)
def test_what_the_operator_refuses_is_fatal_and_still_read(document, cause):
    file = read(document)
    [(code, problem)] = file.fatal
    assert code == "refused-by-operator" and cause in problem.cause
    assert problem in file.warnings and len(file.spec.pools) == 1


@pytest.mark.parametrize(
    "document",
    [
        cluster({"priority": 0}),
        cluster({"priority": 2, "idleTimeoutSeconds": 5}, rayVersion="2.56.0", **V2),
        cluster({"idleTimeoutSeconds": 5}, head_env={"RAY_enable_autoscaler_v2": "true"}),
        cluster({"suspend": True}, enableInTreeAutoscaling=False),
        cluster({"template": pod(restartPolicy="Always")}),
        cluster(name="${NAME}"),
    ],
)
def test_what_the_operator_accepts_is_not(document):
    assert read(document).fatal == ()


def test_check_fails_where_run_only_warns(cli, manifest):
    file = manifest(suspend=False, rayStartParams={"labels": "a=b"})
    [entry] = json.loads(cli("check", file, "--json", exits=1).stdout)["files"]
    assert [finding["code"] for finding in entry["findings"]] == ["refused-by-operator"]
    assert "KubeRay creates no pod" in cli("inspect", file).stderr


def test_an_autoscaler_without_a_worker_group_cannot_start():
    assert [code for code, _ in read(cluster(workerGroupSpecs=[])).fatal] == ["autoscaler-error"]


def test_the_environment_is_obeyed_or_named():
    timeout = "RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S"
    env = [{"name": timeout, "value": "120"}, {"name": "AUTOSCALER_NEW_IDEA", "value": "1"}]
    head_env = {"RAY_enable_infeasible_task_early_exit": "true", "RAY_max_lineage_bytes": "1"}
    file = read(cluster(head_env=head_env, autoscalerOptions={"env": env}, rayVersion="2.9.0"))
    assert file.spec.autoscaler_env == {timeout: 120}
    assert file.spec.system_config == {"enable_infeasible_task_early_exit": True}
    assert file.notes[1] == "not simulated: AUTOSCALER_NEW_IDEA, RAY_max_lineage_bytes."
    assert file.notes[0].startswith("the file has Ray 2.9, but")


def test_an_argument_adds_to_the_files_settings(tmp_path):
    document = cluster(head_env={"RAY_enable_infeasible_task_early_exit": "true"})
    (tmp_path / "ray.yaml").write_text(yaml.safe_dump(document))
    own = {"lineage_pinning_enabled": False}
    merged = FakeCluster(config=tmp_path / "ray.yaml", system_config=own)
    with merged, pytest.raises(ray.exceptions.TaskUnschedulableError):
        ray.get(ray.remote(num_gpus=1)(lambda: None).remote())


def test_a_variable_of_the_shell_is_announced(cli, manifest, monkeypatch):
    monkeypatch.setenv("AUTOSCALER_MAX_LAUNCH_BATCH", "1")
    note = "taken from your environment: AUTOSCALER_MAX_LAUNCH_BATCH=1"
    assert note in cli("explain", manifest(), "--task", "CPU=1").stderr


@pytest.mark.parametrize(
    "helm",
    [
        {"valuesObject": {"worker": {"maxReplicas": 7}}, "values": "worker: {maxReplicas: 2}"},
        {"values": "worker:\n  maxReplicas: 7\n"},
        {
            "values": "worker: {replicas: 1}",
            "parameters": [{"name": "worker.maxReplicas", "value": "7"}],
        },
        {"parameters": [{"name": "worker.maxReplicas", "value": "7"}]},
    ],
)
@pytest.mark.parametrize("key", ["source", "sources"])
def test_argo_cds_values_are_read_in_each_spelling(helm, key):
    source = {"chart": "ray-cluster", "helm": helm}
    file = read({"kind": "Application", "spec": {key: source if key == "source" else [{}, source]}})
    assert (file.format, file.spec.pool("workergroup").max_workers) == ("helm", 7)


def test_a_spec_is_found_in_any_other_kind_by_its_shape():
    inner = cluster({"maxReplicas": 3})["spec"]
    file = read({"apiVersion": "example.org/v1", "kind": "RayClusterSet", "spec": {"each": inner}})
    assert file.spec.pool("work").max_workers == 3


def test_a_fixed_cluster_needs_no_cpu_count():
    group = {"template": {"spec": {"containers": [{}]}}}
    file = read(cluster(group, enableInTreeAutoscaling=False))
    assert file.spec.pool("work").cpus == 1 and "has no CPU count" in file.notes[-1]


def test_anyscales_idle_timeout_applies_and_its_other_flags_are_named():
    flags = {"idle_termination_seconds": 45, "zones": ["a"]}
    file = read({"head_node": {"instance_type": "m5.xlarge"}, "flags": flags})
    assert file.spec.idle_timeout_s == 45
    assert file.notes[-1] == "not simulated: zones."


def with_limits(**limits):
    return {"template": {"spec": {"containers": [{"resources": {"limits": {"cpu": 2, **limits}}}]}}}


@pytest.mark.parametrize(
    ("group", "name", "amount"),
    [
        (with_limits(**{"nvidia.com/mig-1g.10gb": 2}), "GPU", 2),
        (with_limits(**{"aws.amazon.com/neuroncore": "4"}), "neuron_cores", 4),
        (with_limits(**{"aws.amazon.com/neuron": "6"}), "neuron_cores", 12),
        ({"resources": {"cpu": "16"}}, "CPU", 16),
        ({"resources": {"nvidia.com/gpu": "3"}}, "GPU", 3),
    ],
)
def test_a_pod_has_what_the_operator_gives_it(tmp_path, group, name, amount):
    (tmp_path / "ray.yaml").write_text(yaml.safe_dump(cluster({**group, "minReplicas": 1})))
    with pytest.warns(UserWarning, match=f"{name}={amount}, which the autoscaler does not read"):
        simulated = FakeCluster(config=tmp_path / "ray.yaml")
    with simulated:
        simulated.advance(300)
        assert [node.resources[name] for node in simulated.nodes()] == [amount]


@pytest.mark.parametrize(
    ("selector", "model"),
    [
        ({"cloud.google.com/gke-accelerator": "nvidia-tesla-t4"}, "T4"),
        ({"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB"}, "A100"),
        ({"node.kubernetes.io/instance-type": "g5.2xlarge"}, "A10G"),
    ],
)
def test_the_first_pod_runs_work_for_its_gpu_model_and_no_second_comes(tmp_path, selector, model):
    group = with_limits(**{"nvidia.com/gpu": 1})
    group["template"]["spec"]["nodeSelector"] = selector
    (tmp_path / "ray.yaml").write_text(yaml.safe_dump(cluster({**group, "minReplicas": 1})))
    assert f"finds the accelerator {model}" in read_cluster(tmp_path / "ray.yaml").notes[0]

    @ray.remote(num_gpus=1, accelerator_type=model)
    class Model:
        pass

    with FakeCluster(config=tmp_path / "ray.yaml") as simulated:
        _models = [Model.remote() for _ in range(2)]
        simulated.advance(600)
        [node], [pending] = simulated.nodes(), simulated.explain().pending
        assert (node.labels["ray.io/accelerator-type"], node.available.get("GPU", 0)) == (model, 0)
        assert (pending.count, pending.cause.code) == (1, "undeclared")
        assert f"has 1 accelerator_type:{model}" in pending.cause.text


def test_explain_says_that_no_pod_is_added_for_a_default_label(cli, manifest):
    result = cli(
        "explain", manifest(), "--task", "CPU=1", "--label", "ray.io/node-group=workers", exits=1
    )
    assert 'node of pool "workers" has the label ray.io/node-group, but' in result.stdout


def test_a_head_has_what_the_operator_gives_it_too():
    document = cluster()
    document["spec"]["headGroupSpec"] = with_limits(**{"nvidia.com/mig-1g.10gb": 2})
    spec = read(document).spec
    assert (spec.head.gpus, spec.as_running(spec.head).gpus) == (0, 2)


@pytest.mark.parametrize("text", ["'{}'", "{}"])
def test_the_heads_system_config_applies(text):
    document = cluster()
    config = text.format('{"scheduler_top_k_absolute": 3}')
    document["spec"]["headGroupSpec"]["rayStartParams"] = {"system-config": config}
    assert read(document).spec.system_config == {"scheduler_top_k_absolute": 3}


def test_a_setting_of_one_group_alone_is_named():
    file = read(cluster({"template": pod({"RAY_scheduler_spread_threshold": "0"})}))
    assert file.notes == ("not simulated: RAY_scheduler_spread_threshold.",)


@pytest.mark.parametrize(("version", "count"), [("2.50.1", 1), ("2.51.0", 0)])
def test_a_field_that_the_files_own_ray_lacks_is_named(version, count):
    file = read(cluster({"labels": {"zone": "a"}}, rayVersion=version))
    assert sum("Ray 2.50 does not read labels" in each.cause for each in file.warnings) == count


def test_a_manifest_is_found_in_text_with_the_files_own_places():
    inner = textwrap.indent(yaml.safe_dump(cluster(name="9")), "    ")
    file = read_cluster(Source("flow.yaml", f"kind: Workflow\nspec:\n  manifest: |\n{inner}"))
    [(_, problem)] = file.fatal
    assert (problem.line, problem.column) == (7, 13)


def test_argo_cds_other_value_files_are_not_passed_over():
    def application(name):
        source = {
            "chart": "ray-cluster",
            "helm": {"valueFiles": [name], "values": "worker: {replicas: 2}"},
        }
        return {"kind": "Application", "spec": {"source": source}}

    assert read(application("values.yaml")).spec.pool("workergroup").initial_workers == 2
    with pytest.raises(InputError, match="these values lie in other files"):
        read(application("$values/prod.yaml"))


def store_on_worker(tmp_path, document):
    (path := tmp_path / "cluster.yaml").write_text(yaml.safe_dump(document))
    with FakeCluster(config=path, boot_s=0) as running:
        running.advance(30)
        return running.nodes()[0].resources["object_store_memory"]


@pytest.mark.parametrize(
    ("params", "limit", "store_bytes"),
    [
        ({}, "10G", 3 * 10**9),
        ({}, "1T", 200 * 10**9),
        ({"memory": "1000000000"}, "10G", 3 * 10**9),
        ({"object-store-memory": "100000000"}, "10G", 10**8),
    ],
)
def test_a_pods_object_store_is_as_stated_or_a_share_of_its_limit(
    tmp_path, params, limit, store_bytes
):
    template = pod()
    template["spec"]["containers"][0]["resources"]["limits"]["memory"] = limit
    group = {"minReplicas": 1, "maxReplicas": 1, "rayStartParams": params, "template": template}
    assert store_on_worker(tmp_path, cluster(group)) == store_bytes


@pytest.mark.parametrize(
    ("flag", "store_bytes"), [("", int(0.3 * 8 * 2**30)), ("--object-store-memory=99000000", 99e6)]
)
def test_a_machines_object_store_is_as_stated_or_a_share_of_its_memory(tmp_path, flag, store_bytes):
    machine = {"node_config": {"InstanceType": "m5.large"}}
    document = {
        "cluster_name": "demo",
        "provider": {"type": "aws", "region": "us-west-2"},
        "head_node_type": "head",
        "available_node_types": {"head": machine, "work": {**machine, "min_workers": 1}},
        "worker_start_ray_commands": [f"ray start --address=$RAY_HEAD_IP:6379 {flag}"],
    }
    assert store_on_worker(tmp_path, document) == store_bytes


def test_an_object_store_with_which_ray_would_not_start_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not start with an object store of 1000 bytes"):
        store_on_worker(tmp_path, cluster({"rayStartParams": {"object-store-memory": "1000"}}))
