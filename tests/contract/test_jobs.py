"""The Jobs API and `ray job`. Ray needs its `default` extra for them."""

import asyncio
import importlib.util
import os
import shlex
import subprocess
import sys

import pytest
import ray
import requests

from .support import demands, eventually, free

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("aiohttp_cors"), reason="needs ray[default]"
)
PYTHON = shlex.quote(sys.executable)
RAY = os.path.join(os.path.dirname(sys.executable), "ray")
WAITS = f"{PYTHON} -c 'import time; time.sleep(600)'"
DRIVER = """
import os, sys, ray
ray.init()
where = ray.get(ray.remote(lambda: open("data.txt").read()).remote())
print("read", where, os.environ["COLOUR"], sys.argv[1:], ray.cluster_resources()["disk"])
"""


@pytest.fixture(scope="module")
def address(backend):
    context = ray.init(num_cpus=2, resources={"disk": 4}, include_dashboard=True)
    yield f"http://{context.dashboard_url}"
    ray.shutdown()


@pytest.fixture(scope="module")
def client(address):
    from ray.job_submission import JobSubmissionClient

    return JobSubmissionClient(address)


@pytest.fixture
def project(tmp_path):
    (tmp_path / "main.py").write_text(DRIVER)
    (tmp_path / "data.txt").write_text("shipped")
    return tmp_path


def reaches(client, job, status):
    eventually(lambda: client.get_job_status(job).value, status)


def test_a_script_is_another_driver_of_the_cluster(client, project):
    runtime_env = {"working_dir": str(project), "env_vars": {"COLOUR": "red"}}
    job = client.submit_job(
        entrypoint=f"{PYTHON} main.py 'a b'", runtime_env=runtime_env, metadata={"team": "x"}
    )
    reaches(client, job, "SUCCEEDED")
    assert "read shipped red ['a b'] 4.0" in client.get_job_logs(job)
    info = client.get_job_info(job)
    assert (info.metadata, info.driver_exit_code) == ({"team": "x"}, 0)
    assert info.job_id not in (None, ray.get_runtime_context().get_job_id())


def test_a_failed_job_has_its_exit_code_and_last_words(client):
    job = client.submit_job(entrypoint="echo giving up && exit 3")
    reaches(client, job, "FAILED")
    info = client.get_job_info(job)
    assert info.driver_exit_code == 3
    assert "giving up" in info.message


def test_an_entry_point_holds_its_resources_and_the_next_is_demand(client):
    first = client.submit_job(entrypoint=WAITS, entrypoint_resources={"disk": 3})
    reaches(client, first, "RUNNING")
    eventually(lambda: free("disk"), 1)
    second = client.submit_job(entrypoint="echo done", entrypoint_resources={"disk": 2})
    eventually(demands, [([("disk", 2.0)], 1)])
    assert client.get_job_status(second).value == "PENDING"
    assert client.stop_job(first) is True
    reaches(client, first, "STOPPED")
    reaches(client, second, "SUCCEEDED")


def test_ids_are_unique_until_their_job_is_deleted(client):
    client.submit_job(entrypoint="echo one", submission_id="named")
    with pytest.raises(
        RuntimeError, match=r"(?s)^Request failed with status code 500.*already exists"
    ):
        client.submit_job(entrypoint="echo two", submission_id="named")
    reaches(client, "named", "SUCCEEDED")
    assert "named" in [job.submission_id for job in client.list_jobs()]
    assert client.delete_job("named") is True
    with pytest.raises(RuntimeError, match="404"):
        client.get_job_info("named")


def test_logs_can_be_followed(client):
    script = 'import time; print("first", flush=True); time.sleep(2); print("second")'
    job = client.submit_job(entrypoint=f"{PYTHON} -c '{script}'")

    async def follow():
        return "".join([text async for text in client.tail_job_logs(job)])

    assert asyncio.run(follow()).splitlines()[-2:] == ["first", "second"]


def test_the_rest_routes_run_a_job_through_its_life(address):
    jobs = f"{address}/api/jobs/"
    assert requests.get(f"{address}/api/version").json()["ray_version"] == ray.__version__
    submitted = requests.post(jobs, json={"entrypoint": "echo hi", "job_id": "rest"})
    assert submitted.json() == {"job_id": "rest", "submission_id": "rest"}
    eventually(lambda: requests.get(f"{jobs}rest").json()["status"], "SUCCEEDED")
    assert "rest" in [job["submission_id"] for job in requests.get(jobs).json()]
    assert "hi" in requests.get(f"{jobs}rest/logs").json()["logs"].splitlines()
    assert requests.post(f"{jobs}rest/stop").json() == {"stopped": False}
    assert requests.delete(f"{jobs}rest").json() == {"deleted": True}
    assert requests.get(f"{jobs}rest").status_code == 404


@pytest.mark.parametrize("body", [{}, {"entrypoint": 3}, {"entrypoint": "true", "colour": "red"}])
def test_a_malformed_job_is_a_bad_request(address, body):
    assert requests.post(f"{address}/api/jobs/", json=body).status_code == 400


def test_logs_can_be_followed_over_a_websocket(address, client):
    import aiohttp

    job = client.submit_job(entrypoint="echo first && sleep 2 && echo second")

    async def follow():
        url = f"{address}/api/jobs/{job}/logs/tail"
        async with aiohttp.ClientSession() as session, session.ws_connect(url) as websocket:
            return "".join([message.data async for message in websocket])

    assert {"first", "second"} <= set(asyncio.run(follow()).splitlines())


def test_the_command_line_runs_a_job_through_its_life(address, client, project):
    def job(verb, *words):
        command = [RAY, "job", verb, "--address", address, *words]
        return subprocess.check_output(command, text=True, cwd=project)

    shipped = ["--working-dir", ".", "--runtime-env-json", '{"env_vars": {"COLOUR": "blue"}}']
    printed = job("submit", "--submission-id", "cli", *shipped, "--", sys.executable, "main.py")
    assert "read shipped blue [] 4.0" in printed
    assert "succeeded" in job("status", "cli")
    assert "read shipped blue" in job("logs", "cli")
    assert "submission_id='cli'" in job("list")
    assert "deleted successfully" in job("delete", "cli")
    waiting = client.submit_job(entrypoint=WAITS)
    reaches(client, waiting, "RUNNING")
    job("stop", waiting)
    assert client.get_job_status(waiting).value == "STOPPED"
