"""A service's minimums and a job's entry point, tried on the simulator."""

import pytest
import yaml

from fakecluster.formats.clusters import read_cluster
from fakecluster.formats.source import Source
from fakecluster.rayside import versions
from fakecluster.tools.check.service import check_entry_point, check_service

ONE_GPU = {"ray_actor_options": {"num_gpus": 1}}
H100 = {"ray_actor_options": {"num_gpus": 1, "accelerator_type": "H100"}}


def spec(selector=None, scaling=True, **group):
    """A head without CPUs, and up to two pods of 4 CPUs and a GPU."""

    def template(limits):
        return {
            "spec": {"containers": [{"resources": {"limits": limits}}], "nodeSelector": selector}
        }

    workers = {"groupName": "gpu", "template": template({"cpu": 4, "nvidia.com/gpu": 1})}
    return {
        "enableInTreeAutoscaling": scaling,
        "headGroupSpec": {"rayStartParams": {"num-cpus": "0"}, "template": template({"cpu": 1})},
        "workerGroupSpecs": [{**workers, "maxReplicas": 2, **group}],
    }


def read(kind, body):
    return read_cluster(Source("ray.yaml", yaml.safe_dump({"kind": kind, "spec": body})))


def service(*deployments, cluster=None, top=(), **application):
    named = [{"name": name, **each} for name, each in zip("AB", deployments, strict=False)]
    config = {"applications": [{"import_path": "main:app", "deployments": named, **application}]}
    text = yaml.safe_dump(config | dict(top))
    return read("RayService", {"serveConfigV2": text, "rayClusterConfig": cluster or spec()})


def llm(builder="build_openai_app", **engine):
    model = {"model_loading_config": {"model_id": "org/chat-1.5"}, "engine_kwargs": engine}
    args = {"llm_configs": [model]} if builder == "build_openai_app" else {"llm_config": model}
    return service(import_path=f"ray.serve.llm:{builder}", args=args)


@pytest.fixture
def remarks(monkeypatch):
    """What `check` says without Serve's schema, which is slow to import."""
    monkeypatch.setattr(versions, "has_serve", lambda: False)

    def of(file):
        first, *others = check_service(file, seed=0)
        assert "ray[serve] is not installed" in first.problem.cause
        return [f"{each.level} {each.code} {each.problem.cause}" for each in others]

    return of


@pytest.mark.parametrize(
    ("deployments", "expected"),
    [
        (
            [{"num_replicas": 3, **ONE_GPU}],
            'finding unfit-service "A" needs 3 replicas, and only 2',
        ),
        ([{"autoscaling_config": {"min_replicas": "2"}, **ONE_GPU}, ONE_GPU], "finding unfit-r"),
        ([{"num_replicas": 3, "max_replicas_per_node": 1}], "finding unfit-service"),
        ([{"ray_actor_options": {"label_selector": {"tier": "gold"}}}], "finding unfit-replica"),
        ([H100], "finding unfit-replica"),  # the autoscaler is told of no model
        ([{"num_replicas": 9}], 'finding unfit-service "A" needs 9 replicas, and only 8'),
        (
            [
                {
                    "placement_group_bundles": [{"CPU": 3}] * 2,
                    "placement_group_strategy": "STRICT_PACK",
                }
            ],
            'finding unfit-replica no replica of "A" ever starts',
        ),
    ],
)
def test_a_service_that_never_comes_up_is_found(remarks, deployments, expected):
    [remark] = remarks(service(*deployments))
    assert remark.startswith(expected)


def test_a_service_that_just_fits_is_not(remarks):
    filler = {"num_replicas": 6, "ray_actor_options": {"num_cpus": 1}}
    assert remarks(service(filler, {"num_replicas": 2, **ONE_GPU})) == []
    assert remarks(service({"num_replicas": 4, **ONE_GPU}, top={"target_capacity": 50})) == []


def test_a_running_gpu_is_of_any_model_unless_the_file_tells(remarks):
    assert remarks(service(H100, cluster=spec(replicas=1))) == []
    l4 = spec({"cloud.google.com/gke-accelerator": "nvidia-l4"}, scaling=False, replicas=1)
    assert len(remarks(service(H100, cluster=l4))) == 1


def test_a_model_has_a_gpu_for_each_rank(remarks):
    model, ingress = llm(tensor_parallel_size=2).service.deployments
    assert (model.key, ingress.key) == ("LLMServer:org--chat-1_5", "OpenAiIngress")
    assert model.needs() == [{"GPU": 1, "CPU": 1}, {"GPU": 1}]
    assert remarks(llm(tensor_parallel_size=2)) == []
    assert len(remarks(llm(tensor_parallel_size=2, pipeline_parallel_size=2))) == 1
    assert len(remarks(llm("build_dp_openai_app", data_parallel_size=3))) == 1


def test_an_entry_point_must_fit_a_pod():
    def codes(**asked):
        file = read("RayJob", {"rayClusterSpec": spec(), **asked})
        return [remark.code for remark in check_entry_point(file, seed=0)]

    assert codes(entrypointNumCpus=4, entrypointNumGpus=1) == []
    assert codes(entrypointResources='{"licence": 1}') == ["unfit-entrypoint"]


def test_serves_own_schema_judges_the_config():
    pytest.importorskip("ray.serve", exc_type=ImportError)

    def causes(file):
        return [each.problem.cause for each in check_service(file, seed=0)]

    [cause] = causes(service(top={"proxy_location": "everynode"}))
    assert cause.startswith("Serve refuses proxy_location: ")
    [cause] = causes(service({"autoscaling_config": {"min_replicas": 2, "max_replicas": 1}}))
    assert cause.startswith("Serve cannot run this deployment: ")
    lenient = {"max_concurrent_queries": 9, "ray_actor_options": {"num_cpus": "1"}}
    assert causes(service(lenient, runtime_env={"working_dir": "${CODE}"})) == []
    assert causes(llm(tensor_parallel_size=2)) == []
