"""Serve and the Jobs API recover from the GCS's tables when the head is replaced."""

import json
import os

import pytest

from fakecluster import FakeCluster, faults

serve = pytest.importorskip("ray.serve", exc_type=ImportError)


@pytest.fixture
def cluster(tmp_path):
    def group(cpus, **fields):
        pod = {"containers": [{"name": "ray", "resources": {"limits": {"cpu": 2}}}]}
        return {"rayStartParams": {"num-cpus": cpus}, "template": {"spec": pod}, **fields}

    spec = {
        "gcsFaultToleranceOptions": {"redisAddress": "redis:6379"},
        "headGroupSpec": group("0"),
        "workerGroupSpecs": [group("2", groupName="cpu", replicas=1)],
    }
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps({"apiVersion": "ray.io/v1", "kind": "RayCluster", "spec": spec}))
    with FakeCluster(config=path, boot_s=3) as cluster:
        yield cluster


def test_a_replica_outlives_the_head_and_its_controller(cluster):
    handle = serve.run(serve.deployment(name="pid")(lambda: os.getpid()).bind())
    pid = handle.remote().result()
    cluster.inject(faults.Crash("head"))
    cluster.advance(5)
    assert serve.status().applications["default"].status == "RUNNING"
    assert handle.remote().result() == pid


def test_a_submitted_job_fails_with_the_head(cluster, tmp_path):
    from ray.job_submission import JobSubmissionClient

    (tmp_path / "job.py").write_text("import ray, time\nray.init()\ntime.sleep(500)")
    client = JobSubmissionClient()
    job = client.submit_job(entrypoint=f"python {tmp_path}/job.py")
    cluster.advance(5)
    assert client.get_job_status(job) == "RUNNING"
    cluster.inject(faults.Crash("head"))
    cluster.advance(10)
    assert client.get_job_status(job) == "FAILED"
