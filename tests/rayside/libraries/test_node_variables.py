"""A pod's variables reach the processes on its node, and no others."""

import os

import pytest
import ray
import yaml

from fakecluster import FakeCluster
from fakecluster.formats.clusters import read_cluster


@pytest.fixture
def config(tmp_path):
    def write(head, worker=()):
        def template(variables):
            env = [{"name": name, "value": text} for name, text in dict(variables).items()]
            return {"spec": {"containers": [{"resources": {"limits": {"cpu": 1}}, "env": env}]}}

        group = {"groupName": "work", "replicas": 1, "template": template(worker)}
        spec = {
            "headGroupSpec": {"rayStartParams": {"num-cpus": "0"}, "template": template(head)},
            "workerGroupSpecs": [group],
        }
        (tmp_path / "ray.yaml").write_text(yaml.safe_dump({"kind": "RayCluster", "spec": spec}))
        return tmp_path / "ray.yaml"

    return write


def test_each_node_has_its_own(config):
    @ray.remote
    def look(*names):
        return [os.environ.get(name) for name in names]

    worker = {"ROLE": "worker", "DATA": "/$(ROLE)/$$(ROLE)", "PATH": "/opt/image/bin"}
    with FakeCluster(config=config({"ROLE": "head", "OF_HEAD": "1"}, worker)):
        task = look.options(runtime_env={"env_vars": {"COPY": "${ROLE}"}})
        found = ray.get(task.remote("ROLE", "DATA", "COPY", "OF_HEAD", "PATH"))
        assert found == ["worker", "/worker/$(ROLE)", "worker", None, os.environ["PATH"]]
        assert os.environ["ROLE"] == "head"
    assert "ROLE" not in os.environ


def test_a_launcher_file_gives_those_ahead_of_ray_start(launcher):
    commands = ["export A=1; B='x y' C=$HOME ray start"]
    file = read_cluster(launcher({"cpu": {}}, worker_start_ray_commands=commands))
    assert file.spec.worker_variables == {"cpu": {"A": "1", "B": "x y"}}
    assert file.notes[-1] == "not simulated: C."


def test_what_cannot_take_effect_is_named(config):
    names = (
        "RAY_ADDRESS",
        "RAY_TRAIN_V2_ENABLED",
        "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S",
    )
    file = read_cluster(config(dict.fromkeys(names, "1")))
    assert list(file.spec.head_variables) == [names[2]]
    assert file.notes[-1] == f"not simulated: {names[0]}, {names[1]}."
    with pytest.warns(UserWarning, match=r"ray.yaml:\d+:\d+: RAY_\w+ is not simulated"):
        FakeCluster(config=config({"RAY_ADDRESS": "auto"}))


def test_the_job_manager_has_the_heads_timeout(config):
    pytest.importorskip("aiohttp_cors")
    from ray.job_submission import JobSubmissionClient

    with FakeCluster(config=config({"RAY_JOB_START_TIMEOUT_SECONDS": "20"})) as cluster:
        client = JobSubmissionClient()
        name = client.submit_job(entrypoint="true", entrypoint_num_gpus=1)
        cluster.advance(30)
        assert client.get_job_status(name) == "FAILED"


def test_a_constant_that_serve_reads_at_import_follows_the_node(config, caplog):
    serve = pytest.importorskip("ray.serve", exc_type=ImportError)

    def interval_s():
        from ray.serve._private import controller

        return controller.CONTROL_LOOP_INTERVAL_S

    name, before_s = "RAY_SERVE_CONTROL_LOOP_INTERVAL_S", interval_s()
    with FakeCluster(config=config({name: "7"})):
        on_head = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.01})(interval_s)
        assert ray.get([on_head.remote(), ray.remote(interval_s).remote()]) == [7, before_s]
        serve.start(proxy_location="Disabled")
    assert interval_s() == before_s and "has no effect" not in caplog.text


def test_a_default_of_datas_context_holds_while_the_cluster_runs(config):
    context = pytest.importorskip("ray.data", exc_type=ImportError).DataContext

    def ratio():
        return context.get_current().op_resource_reservation_ratio

    name, before = "RAY_DATA_OP_RESERVATION_RATIO", ratio()
    with FakeCluster(config=config({name: "0.125"}, {name: "0.25"})):
        assert (ratio(), ray.get(ray.remote(ratio).remote())) == (0.125, 0.25)
    assert ratio() == context().op_resource_reservation_ratio == before
