"""The rules of Ray Train."""

import os
import pathlib
import tempfile

import pytest
import ray

from fakecluster.rayside.versions import release

train = pytest.importorskip("ray.train", exc_type=ImportError)
trainers = pytest.importorskip("ray.train.v2.api.data_parallel_trainer", exc_type=ImportError)


@pytest.fixture(autouse=True)
def two_cpus():
    """For each test: real Ray has hung on a cluster that had lost an earlier run's node."""
    ray.init(num_cpus=2)
    yield
    ray.shutdown()


def test_workers_restart_together_from_their_checkpoint(tmp_path):
    def loop():
        first, rank = 0, train.get_context().get_world_rank()
        if checkpoint := train.get_checkpoint():
            first = int(pathlib.Path(checkpoint.path, "step").read_text()) + 1
        for step in range(first, 3):
            if (step, first, rank) == (2, 0, 1):
                train.get_all_reported_checkpoints()
                os._exit(1)
            with tempfile.TemporaryDirectory() as folder:
                pathlib.Path(folder, "step").write_text(str(step))
                train.report({"step": step, "first": first}, train.Checkpoint(folder))

    once = train.FailureConfig(max_failures=1)
    result = trainers.DataParallelTrainer(
        loop,
        scaling_config=train.ScalingConfig(num_workers=2),
        run_config=train.RunConfig(storage_path=str(tmp_path), failure_config=once),
    ).fit()
    assert result.metrics == {"step": 2, "first": 2}


@pytest.mark.skipif(release() < (2, 55), reason="elastic training came with Ray 2.55")
def test_elastic_training_starts_with_the_workers_that_fit(tmp_path):
    def loop():
        context = train.get_context()
        (tmp_path / f"rank {context.get_world_rank()} of {context.get_world_size()}").touch()

    trainers.DataParallelTrainer(
        loop,
        scaling_config=train.ScalingConfig(num_workers=(1, 4)),
        run_config=train.RunConfig(storage_path=str(tmp_path / "runs")),
    ).fit()
    assert sorted(path.name for path in tmp_path.glob("rank*")) == ["rank 0 of 2", "rank 1 of 2"]
