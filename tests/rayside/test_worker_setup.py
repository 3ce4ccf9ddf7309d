"""What a worker's start and its runtime_env cost, and what is refused."""

import shutil
import time

import pytest
import ray

from fakecluster import FakeCluster, NotSimulated, Pool

INSTALLED = {"pip": ["pytest", "click>=8"]}


def seconds_for(function):
    started_s = time.monotonic()
    ray.get(function.remote())
    return round(time.monotonic() - started_s, 1)


def test_only_a_new_worker_takes_time_to_start():
    with FakeCluster(head_resources={"CPU": 1}, worker_start_s=1.5):
        last_call, nothing = ray.remote(max_calls=1)(lambda: None), ray.remote(lambda: None)
        assert seconds_for(last_call) == 0  # its worker was started ahead
        assert [seconds_for(nothing), seconds_for(nothing)] == [1.5, 0]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_each_node_installs_once(installer):
    pools = [Pool(name, resources={name: 1}, min_workers=1) for name in "ab"]
    with FakeCluster(pools, install_s=40) as cluster:
        cluster.advance(30)
        task = ray.remote(runtime_env={installer: INSTALLED["pip"]}, max_calls=1)(lambda: None)
        times = [seconds_for(task.options(resources={name: 1})) for name in "aaba"]
        assert times == [40, 0, 40, 0]


def test_an_install_may_time_out():
    with FakeCluster(head_resources={"CPU": 1}, install_s=40):
        hurried = {**INSTALLED, "config": {"setup_timeout_seconds": 5}}
        with pytest.raises(ray.exceptions.RuntimeEnvSetupError, match="timeout of 5 seconds"):
            ray.get(ray.remote(runtime_env=hurried)(lambda: None).remote())


@pytest.mark.parametrize(
    ("runtime_env", "words"),
    [
        ({"pip": ["no-such-package"]}, 'Installing "no-such-package".*lacks it'),
        ({"uv": ["pytest<1"]}, 'Installing "pytest<1".*this Python has pytest'),
        ({"conda": "science"}, "conda"),
        ({"image_uri": "example/image"}, "image_uri"),
        ({"py_executable": "other-python"}, "py_executable"),
        ({"working_dir": "s3://bucket/code.zip"}, "Downloading s3://bucket/code.zip"),
    ],
)
def test_what_cannot_be_simulated_is_refused_by_name(local_ray, runtime_env, words):
    with pytest.raises(NotSimulated, match=words):
        ray.remote(runtime_env=runtime_env)(lambda: None).remote()


def test_a_zip_that_unpacks_to_far_more_than_its_size_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("fakecluster.rayside.core.archives._HARMLESS_BYTES", 1000)
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "zeros").write_bytes(bytes(10**6))
    archive = shutil.make_archive(str(tmp_path / "code"), "zip", tmp_path, "code")
    task = ray.remote(runtime_env={"working_dir": f"file://{archive}"})(lambda: None)
    with pytest.raises(Exception, match="100 times its"), FakeCluster(head_resources={"CPU": 1}):
        ray.get(task.remote())


def test_a_requirements_file_finds_another_beside_it(fake_cluster, tmp_path):
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists" / "all.txt").write_text("-r base.txt\n")
    (tmp_path / "lists" / "base.txt").write_text("no-such-package\n")
    runtime_env = {"pip": [f"-r {tmp_path}/lists/all.txt"]}
    with pytest.raises(NotSimulated, match='Installing "no-such-package"'):
        ray.remote(runtime_env=runtime_env)(lambda: None).remote()
