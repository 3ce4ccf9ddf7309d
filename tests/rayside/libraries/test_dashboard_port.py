"""Where the simulated dashboard listens, and what it refuses."""

import select
import socket
import subprocess

import pytest
import ray
import requests

from fakecluster import FakeCluster, NotSimulated, Pool

pytest.importorskip("aiohttp_cors")


def test_the_jobs_routes_are_at_rays_usual_port(fake_cluster):
    jobs = requests.get("http://localhost:8265/api/jobs/").json()
    assert [job["type"] for job in jobs] == ["DRIVER"]


def test_each_cluster_has_a_job_server_of_its_own():
    for _ in range(2):
        with FakeCluster([Pool("cpu")]) as cluster:
            job = {"entrypoint": "sleep 1", "submission_id": "nap"}
            requests.post("http://localhost:8265/api/jobs/", json=job).raise_for_status()
            cluster.advance(30)
            job = requests.get("http://localhost:8265/api/jobs/nap").json()
            assert job["status"] == "SUCCEEDED", job["message"]


def test_the_head_may_choose_another_port(shutdown_only):
    ray.init(num_cpus=1, dashboard_port=3)
    assert requests.get("http://localhost:3/api/version").json()["ray_version"] == ray.__version__


def test_any_other_route_is_refused_by_name(fake_cluster):
    with pytest.raises(NotSimulated, match="The dashboard's GET /api/serve/applications/"):
        requests.get("http://localhost:8265/api/serve/applications/")


def test_a_real_child_that_is_given_its_url_is_refused(fake_cluster):
    with pytest.raises(NotSimulated, match="http://localhost:8265 from a real child"):
        subprocess.run(["curl", "http://localhost:8265/api/jobs/"], check=True)


def test_a_port_that_the_user_listens_at_stays_theirs(shutdown_only):
    with socket.create_server(("127.0.0.1", 0)) as server:
        ray.init(num_cpus=1, dashboard_port=server.getsockname()[1])
        with socket.create_connection(server.getsockname()) as line, server.accept()[0] as accepted:
            accepted.sendall(b"mine")
            assert line.recv(4) == b"mine"


def test_waiting_on_a_connections_descriptor_is_refused(fake_cluster):
    line = socket.create_connection(("localhost", 8265))
    with line, pytest.raises(NotSimulated, match="descriptor"):
        select.select([line], [], [], 1)
