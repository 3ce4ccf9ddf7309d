"""What only a simulation of torch's trainer must do: use no GPU or network, and refuse by name."""

import importlib
import sys
import time

import psutil
import pytest
import ray

from fakecluster import Deadlock, FakeCluster, NotSimulated, Pool

train = pytest.importorskip("ray.train", exc_type=ImportError)
pytestmark = pytest.mark.trainers
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture
def cluster():
    with FakeCluster([Pool("gpu", cpus=2, gpus=1, max_workers=2, boot_s=90)]) as cluster:
        yield cluster


def fit(loop, folder, backend=None, max_failures=0):
    from ray.train.torch import TorchConfig, TorchTrainer

    failures = train.FailureConfig(max_failures=max_failures)
    TorchTrainer(
        loop,
        torch_config=TorchConfig(backend),
        scaling_config=train.ScalingConfig(num_workers=2, use_gpu=True),
        run_config=train.RunConfig(storage_path=str(folder), failure_config=failures),
    ).fit()


def torch(part=""):
    return importlib.import_module(f"torch.{part}".rstrip("."))


def prepared(**options):
    return train.torch.prepare_model(torch().nn.Linear(1, 1, bias=False), **options)


def test_workers_with_gpus_get_their_nodes_and_compute_on_the_cpu(cluster, tmp_path):
    def loop():
        rank, model = train.get_context().get_world_rank(), prepared()
        rows = torch().tensor([[rank + 1.0]]).to(train.torch.get_device())
        model(rows).sum().backward()
        gradient = next(model.parameters()).grad.item()
        (tmp_path / str(rank)).write_text(f"{gradient} {rows.device} {ray.get_gpu_ids()}")

    fit(loop, tmp_path)
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["1.5 cpu [0]"] * 2
    assert len(cluster.nodes("gpu")) == 2
    assert cluster.now > 90


def test_a_group_listens_on_loopback_alone(cluster, tmp_path):
    def listening():
        sockets = psutil.Process().net_connections()
        return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}

    older = listening()
    fit(lambda: (tmp_path / "ips").write_text(str({a.ip for a in listening() - older})), tmp_path)
    assert (tmp_path / "ips").read_text() == "{'127.0.0.1'}"


def test_a_rank_waits_for_its_peer_on_the_virtual_clock(cluster, tmp_path):
    def loop():
        for _ in range(4):
            time.sleep(60 * train.get_context().get_world_rank())
            torch().distributed.barrier()

    fit(loop, tmp_path)
    assert 240 + 90 < cluster.now < 240 + 120


def test_a_collective_that_one_rank_leaves_out_is_a_deadlock(cluster, tmp_path):
    def loop():
        if train.get_context().get_world_rank() == 0:
            torch().distributed.barrier()

    with pytest.raises(Deadlock):
        fit(loop, tmp_path)


def test_a_group_that_never_fills_times_out_on_the_virtual_clock(cluster):
    @ray.remote(num_cpus=0)
    def join():
        torch().distributed.init_process_group("gloo", "tcp://localhost:9", rank=0, world_size=2)

    with pytest.raises(torch().distributed.DistStoreError, match="2 ranks"):
        ray.get(join.remote())
    assert cluster.now == pytest.approx(1800, abs=5)


def sum_functionally():
    collectives = torch("distributed._functional_collectives")
    collectives.all_reduce(torch().ones(1), "sum", torch().distributed.group.WORLD)


REFUSED = {
    "CUDA": lambda: torch().ones(1).cuda(),
    "FSDP is": lambda: prepared(parallel_strategy="fsdp"),
    "FSDP is not": lambda: torch("distributed.fsdp").FullyShardedDataParallel(prepared()),
    "as for FSDP": lambda: torch("distributed.fsdp").fully_shard(torch().nn.Linear(2, 2)),
    "functional collective": sum_functionally,
    "NCCL": lambda: torch().distributed.new_group(backend="cpu:gloo,cuda:nccl"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_in_the_loop_ends_the_run_at_once(cluster, tmp_path, name):
    with pytest.raises(NotSimulated, match=name):
        fit(REFUSED[name], tmp_path, max_failures=-1)


def test_another_backend_is_refused_once_the_nodes_are_up(cluster, tmp_path):
    with pytest.raises(NotSimulated, match="MPI backend is not simulated, only gloo"):
        fit(lambda: None, tmp_path, backend="mpi", max_failures=-1)
    assert len(cluster.nodes("gpu")) == 2
