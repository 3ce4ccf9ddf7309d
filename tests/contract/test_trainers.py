"""The rules of the trainers whose workers talk to each other: torch, XGBoost and LightGBM."""

import datetime
import json
import os
import pathlib
import socket
import sys
import tempfile
import time

import pytest
import ray

from .support import Runner, error_of, get, remove

train = pytest.importorskip("ray.train", exc_type=ImportError)
pytestmark = pytest.mark.trainers
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture
def two_nodes():
    """For each test: real Ray has hung on a cluster that had lost an earlier run's node."""
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    cluster.add_node(num_cpus=0)
    for _ in range(2):
        cluster.add_node(num_cpus=1)
    ray.init(address=cluster.address)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


def fit(trainer, loop, folder, max_failures=0):
    failures = train.FailureConfig(max_failures=max_failures)
    return trainer(
        loop,
        scaling_config=train.ScalingConfig(num_workers=2),
        run_config=train.RunConfig(storage_path=str(folder / "runs"), failure_config=failures),
    ).fit()


def rank():
    return train.get_context().get_world_rank()


def tell(folder, value):
    (folder / f"rank {rank()}").write_text(json.dumps(value))


def told(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("rank *"))]


def descend(before_step):
    """Four steps of DDP, from the last checkpoint. The ranks' gradients are 1 and 2."""
    import ray.train.torch
    import torch

    model, first = torch.nn.Linear(1, 1, bias=False), 0
    torch.nn.init.constant_(model.weight, 10 * rank())  # DDP starts from the weights of rank 0
    if checkpoint := train.get_checkpoint():
        weights, first = torch.load(pathlib.Path(checkpoint.path, "state"))
        model.load_state_dict(weights)
    shared = ray.train.torch.prepare_model(model)
    optimizer = torch.optim.SGD(shared.parameters(), lr=1)
    for step in range(first, 4):
        before_step(step, first)
        optimizer.zero_grad()
        shared(torch.tensor([[rank() + 1.0]])).sum().backward()
        optimizer.step()
        with tempfile.TemporaryDirectory() as folder:
            torch.save((model.state_dict(), step + 1), pathlib.Path(folder, "state"))
            train.report({"first": first}, None if rank() else train.Checkpoint(folder))
    return [first, model.weight.item()]


def test_ddp_averages_the_gradients_of_a_slow_and_a_quick_worker(two_nodes, tmp_path):
    from ray.train.torch import TorchTrainer

    def loop():
        tell(tmp_path, descend(lambda *_: time.sleep(rank())))

    fit(TorchTrainer, loop, tmp_path)
    assert told(tmp_path) == [[0, -6], [0, -6]]


def test_ddp_goes_on_from_its_checkpoint_after_a_lost_node(two_nodes, tmp_path, gate):
    from concurrent.futures import ThreadPoolExecutor

    from ray.train.torch import TorchTrainer

    def wait_to_be_lost(step, first):
        if (step, first) == (2, 0):
            train.get_all_reported_checkpoints()
            if rank() == 1:
                (tmp_path / "node").write_text(ray.get_runtime_context().get_node_id())
                gate.wait()

    def replace_its_node():
        while not gate.arrivals():
            time.sleep(1)
        lost = (tmp_path / "node").read_text()
        [node] = [each for each in two_nodes.worker_nodes if each.node_id == lost]
        remove(two_nodes, node, graceful=False)
        two_nodes.add_node(num_cpus=1)

    with ThreadPoolExecutor() as pool:
        replaced = pool.submit(replace_its_node)
        fit(TorchTrainer, lambda: tell(tmp_path, descend(wait_to_be_lost)), tmp_path, 1)
        replaced.result()
    assert told(tmp_path) == [[2, -6], [2, -6]]


def join_group(address, own_rank):
    import torch.distributed as dist

    dist.init_process_group("gloo", f"tcp://{address}", datetime.timedelta(0, 600), 2, own_rank)


def add_up(number):
    import torch

    total = torch.tensor(number)
    torch.distributed.all_reduce(total)
    return total.item()


def group_of(*members):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"{get(members[0].run.remote(ray.util.get_node_ip_address))}:{port}"
    get([member.run.remote(join_group, address, index) for index, member in enumerate(members)])
    return members


def test_plain_actors_form_groups_of_their_own(two_nodes):
    import torch

    actors = [Runner.options(num_cpus=0).remote() for _ in range(4)]
    group_of(*actors[:2]), group_of(*actors[2:])
    assert get([each.run.remote(add_up, 10**n) for n, each in enumerate(actors)]) == [
        *(11, 11),
        *(1100, 1100),
    ]
    assert not torch.distributed.is_initialized()


def test_actors_add_up_through_rays_own_collectives(two_nodes):
    def add_up_ranks(own_rank):
        import numpy
        from ray.util import collective

        collective.init_collective_group(2, own_rank, "gloo")
        total = numpy.array([own_rank + 1])
        collective.allreduce(total)
        return collective.get_rank(), total[0]

    actors = [Runner.remote(), Runner.remote()]
    totals = [actor.run.remote(add_up_ranks, index) for index, actor in enumerate(actors)]
    assert get(totals) == [(0, 3), (1, 3)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which sockets are gloo's")
def test_a_collective_fails_when_its_peer_dies(two_nodes):
    survivor, peer = group_of(Runner.remote(), Runner.remote())
    total = survivor.run.remote(add_up, 1)
    ray.kill(peer)
    assert "by peer" in str(error_of(total))


def boost_with_xgboost():
    import xgboost

    rows = xgboost.DMatrix([[0.0]] * 8, label=[rank() + 1.0] * 8)
    return float(xgboost.train({"nthread": 1}, rows, num_boost_round=2).predict(rows)[0])


def boost_with_lightgbm():
    import lightgbm
    import numpy
    from ray.train.lightgbm import get_network_params

    features = numpy.arange(64.0).reshape(-1, 1)
    settings = {"tree_learner": "data", "num_threads": 1, "verbose": -1, **get_network_params()}
    rows = lightgbm.Dataset(features, [rank() + 1.0] * 64, params={"pre_partition": True})
    return float(lightgbm.train(settings, rows, num_boost_round=2).predict(features)[0])


@pytest.fixture(params=["xgboost", "lightgbm"])
def booster(request):
    from ray.train.lightgbm import LightGBMTrainer
    from ray.train.xgboost import XGBoostTrainer

    if request.param == "xgboost":
        return XGBoostTrainer, boost_with_xgboost
    return LightGBMTrainer, boost_with_lightgbm


def test_boosters_learn_from_the_rows_of_a_slow_and_a_quick_worker(two_nodes, booster, tmp_path):
    trainer, boost = booster

    def loop():
        time.sleep(3 * rank())
        tell(tmp_path, boost())

    fit(trainer, loop, tmp_path)
    assert told(tmp_path) == pytest.approx([1.5, 1.5], abs=0.01)


def test_boosters_start_again_after_a_worker_dies(two_nodes, booster, tmp_path):
    trainer, boost = booster

    def loop():
        if rank() == 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            time.sleep(1)
            os._exit(1)
        tell(tmp_path, boost())

    fit(trainer, loop, tmp_path, max_failures=1)
    assert told(tmp_path) == pytest.approx([1.5, 1.5], abs=0.01)
