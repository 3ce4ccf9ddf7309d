"""What only a simulation of Ray's libraries must do: repeat, stay apart, and never hang."""

import collections
import gc
import importlib
import logging
import re
import subprocess
import sys
import threading
import time

import psutil
import pytest
import ray

from fakecluster import Deadlock, FakeCluster, NotSimulated, Pool
from fakecluster.backends.active import open_backend
from fakecluster.rayside.libraries import data as data_patches

pytest.importorskip("ray.serve", exc_type=ImportError)
pytest.importorskip("ray.tune", exc_type=ImportError)

import ray.data
from ray import serve, train, tune
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

# Caches that every process would fill alike, usage counts, and what has been warned of.
SHARED_ON_PURPOSE = (
    r"CACHED_FUNCTIONS|MethodMetadata\._cache|SchemaManager|_signatures|cached_is_autoscaler_v2"
    r"|\.usage\.|_recorded_operators$"
    r"|ray\.util\.debug\.|_warned$|_abc_impl|\._runtime_context$"
    r"|protobuf_compat\.|\.bundle_reservation_check$|channel\.common\._default_context$"
)
POOLS = [Pool("cpu", cpus=2, memory="8GiB", max_workers=3, boot_s=5)]


def serving(folder, work_s=4, **resources):
    class Model:
        def __call__(self):
            time.sleep(work_s)

    scaling = {"max_replicas": 4, "upscale_delay_s": 1, "metrics_interval_s": 1}
    model = serve.deployment(Model, autoscaling_config=scaling, ray_actor_options=resources)
    handle = serve.run(model.bind())
    for response in [handle.remote() for _ in range(20)]:
        response.result()
    serve.shutdown()


def mapping(folder, work_s=4, **resources):
    def embed(batch):
        time.sleep(work_s)
        return batch

    ray.data.range(12, override_num_blocks=12).map_batches(
        embed, batch_size=1, **resources
    ).take_all()


def training(folder, work_s=4, num_gpus=0):
    DataParallelTrainer(
        lambda: time.sleep(work_s),
        scaling_config=train.ScalingConfig(num_workers=3, use_gpu=bool(num_gpus)),
        run_config=train.RunConfig(storage_path=str(folder)),
    ).fit()


def tuning(folder, work_s=4, num_gpus=0):
    def objective(config):
        time.sleep(work_s * config["x"])

    tune.Tuner(
        tune.with_resources(objective, {"cpu": 1, "gpu": num_gpus}),
        param_space={"x": tune.grid_search([3, 1, 2])},
        run_config=tune.RunConfig(storage_path=str(folder), verbose=0),
    ).fit()


@pytest.mark.parametrize("work", [serving, mapping, training, tuning])
def test_a_library_brings_up_nodes_in_the_same_way_each_time(work, tmp_path):
    def history():
        with FakeCluster(POOLS, seed=1) as cluster:
            work(tmp_path)
            return [(round(e.time_s, 2), e.kind, e.node) for e in cluster.events()], cluster.now

    (events, ended_s), (again, ended_again_s) = history(), history()
    assert events == again
    assert ended_s == pytest.approx(ended_again_s, abs=0.01)
    assert "cpu-1" in {node for _, kind, node in events if kind == "node_alive"}


@pytest.mark.parametrize(
    ("work", "name"),
    [
        (serving, "ServeReplica:default:Model, for Ray Serve"),
        (mapping, r"MapBatches\(embed\), for Ray Data"),
        (training, "workers of the training run ray_train_run[^\n]*, for Ray Train"),
        (tuning, "trial objective_[^\n]*, for Ray Tune"),
    ],
)
def test_work_that_no_pool_fits_is_a_deadlock_that_names_it(work, name, tmp_path):
    with FakeCluster(POOLS), pytest.raises(Deadlock, match=rf"(?s)only polled.*{name}.*GPU"):
        work(tmp_path, num_gpus=1)


def causes_during(cluster, work, at_s):
    """The texts of what keeps each node, at a moment in the middle of some work."""
    seen = []
    threading.Timer(at_s, lambda: seen.extend(cluster.explain().nodes)).start()
    work()
    return [cause.text for node in seen for cause in node.causes]


@pytest.mark.parametrize(
    ("work", "text"),
    [
        (training, r"actors? RayTrainWorker.*, for Ray Train \(workers of the training run ray_"),
        (tuning, r"actor \S+, for Ray Tune \(trial objective_"),
    ],
)
def test_what_holds_a_node_is_put_down_to_its_run_or_trial(work, text, tmp_path):
    with FakeCluster(POOLS) as cluster:
        causes = causes_during(cluster, lambda: work(tmp_path, work_s=15), at_s=20)
    assert any(re.match(text, cause) for cause in causes)


def test_a_request_is_put_down_to_the_dataset_and_then_to_the_user():
    def slow(row):
        time.sleep(10)
        return row

    def requests():
        causes = (cause for node in cluster.explain().nodes for cause in node.causes)
        return {cause.text for cause in causes if cause.code == "request_resources"}

    with FakeCluster([Pool("cpu", cpus=2, memory="4GiB", max_workers=8)]) as cluster:
        rows = ray.data.range(12, override_num_blocks=12).map(slow, concurrency=2)
        rows.set_name("photos")
        texts = set()
        for _ in rows.iter_batches(batch_size=None, prefetch_batches=0):
            texts |= requests()
        [text] = texts
        assert re.fullmatch(r"requested by Ray Data \(photos: .*Map\(slow\)\)", text)
        cluster.advance(1)
        ray.autoscaler.sdk.request_resources(num_cpus=2)
        assert requests() == {"request_resources counts on it"}


@pytest.mark.parametrize("work", [training, tuning])
def test_long_work_is_no_deadlock(work, tmp_path):
    with FakeCluster(POOLS) as cluster:
        work(tmp_path, work_s=150)
        assert cluster.now > 150


def library_state():
    state = {}
    for module in [m for name, m in list(sys.modules.items()) if name.startswith("ray.")]:
        classes = [v for v in vars(module).values() if issubclass(type(v), type)]
        for owner in (module, *(c for c in classes if c.__module__ == module.__name__)):
            for name, value in vars(owner).items():
                is_container = type(value) in (dict, list, set, collections.defaultdict)
                if not (name.startswith("__") or hasattr(type(value), "__get__")):
                    mark = value if type(value) in (str, int, float) else id(value)
                    state[f"{owner.__name__}.{name}"] = len(value) if is_container else mark
    return state


def run_in_a_task(work, folder):
    ray.get(ray.remote(num_cpus=0)(lambda: work(folder)).remote())


@pytest.fixture(scope="module")
def late_imports(tmp_path_factory):
    """Imports all that the libraries import as they work: only then can its state be compared.

    Another Python does the work to find them. Here that would change the names too early.
    """
    folder = tmp_path_factory.mktemp("imports")
    subprocess.run([sys.executable, __file__, folder], check=True)
    for name in (folder / "modules").read_text().split():
        importlib.import_module(name)


@pytest.mark.usefixtures("late_imports")
@pytest.mark.parametrize("work", [serving, mapping, training, tuning])
def test_a_library_in_one_process_changes_no_name_in_another(work, tmp_path):
    with FakeCluster(POOLS):
        before = library_state()
        run_in_a_task(work, tmp_path)
        after = library_state()
    changed = [name for name in before if after.get(name) != before[name]]
    assert [name for name in changed if not re.search(SHARED_ON_PURPOSE, name)] == []


def test_a_gap_that_the_controller_swallows_is_reported(monkeypatch):
    with FakeCluster(POOLS) as cluster:
        serve.start(proxy_location="Disabled")
        with monkeypatch.context() as patch:
            patch.setattr(type(ray._private.worker.global_worker.gcs_client), "_round_trip", None)
            cluster.advance(1)
        [error, *_] = open_backend().take_errors()
    assert "Ray Serve swallowed an exception that comes from the simulation" in str(error)


def assert_that_data_alone_is_refused(tmp_path, target):
    with FakeCluster(POOLS):
        tuning(tmp_path, work_s=0)
        with pytest.raises(NotSimulated) as refused:
            mapping(tmp_path)
    words = (
        f"Ray Data is not simulated on Ray {ray.__version__}: fakecluster must replace {target},"
    )
    assert words in str(refused.value)


def test_a_missing_name_refuses_that_library_alone(monkeypatch, tmp_path):
    target = "ray.data._internal.util.MemoryProfiler._can_estimate_uss"
    monkeypatch.delattr(target)
    assert_that_data_alone_is_refused(tmp_path, target)


def test_a_moved_module_refuses_that_library_alone(monkeypatch, tmp_path):
    monkeypatch.setattr(data_patches.PATCHES, "by_module", dict(data_patches.PATCHES.by_module))
    data_patches.PATCHES.silence("ray.data._internal.former_home:poll", "It has moved.")
    assert_that_data_alone_is_refused(tmp_path, "ray.data._internal.former_home.poll")


def test_a_process_group_is_refused(tmp_path):
    from ray.train.v2.jax.config import JaxConfig

    trainer = DataParallelTrainer(
        int, backend_config=JaxConfig(), run_config=train.RunConfig(storage_path=tmp_path)
    )
    with FakeCluster(POOLS), pytest.raises(NotSimulated, match="process group of JaxConfig"):
        trainer.fit()


def test_a_setting_that_comes_after_the_import_is_named_once(monkeypatch, caplog):
    monkeypatch.setenv("RAY_SERVE_CONTROL_LOOP_INTERVAL_S", "7")
    with FakeCluster(POOLS), caplog.at_level(logging.WARNING, "fakecluster"):
        serve.start()
    assert caplog.text.count("RAY_SERVE_CONTROL_LOOP_INTERVAL_S=7 has no effect") == 1


def test_train_leaves_no_log_file_open(tmp_path):
    gc.disable()  # it would close them, with a warning in whichever test then runs
    try:
        with FakeCluster(POOLS):
            training(tmp_path)
            logs = [each for each in gc.get_objects() if type(each) is logging.FileHandler]
    finally:
        gc.enable()
    logs = [each for each in logs if re.search("train-.*-(worker|controller)", each.baseFilename)]
    assert logs and not any(each.stream for each in logs)


def test_serve_leaves_no_file_or_thread_behind(tmp_path):
    def held_after_a_run():
        with FakeCluster(head_resources={"CPU": 1}):
            serve.run(serve.deployment(lambda: 1, name="one").bind()).remote().result()
        return psutil.Process().num_fds(), threading.active_count()

    first = held_after_a_run()
    assert all(later <= early for later, early in zip(held_after_a_run(), first, strict=True))


if __name__ == "__main__":  # for the fixture `late_imports`
    for each in (serving, mapping, training, tuning):
        with FakeCluster(POOLS):
            run_in_a_task(each, sys.argv[1])
    with open(f"{sys.argv[1]}/modules", "w") as file:
        print(*(name for name in sys.modules if name.startswith("ray.")), file=file)
