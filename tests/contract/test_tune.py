"""The rules of Ray Tune."""

import time

import pytest

tune = pytest.importorskip("ray.tune", exc_type=ImportError)


def test_asha_stops_the_trials_that_do_worse(add_node, tmp_path):
    add_node(num_cpus=1)

    def trial(config):
        while True:
            time.sleep(0.05)
            tune.report({"score": config["quality"]})

    asha = tune.schedulers.ASHAScheduler(max_t=4, grace_period=1, reduction_factor=2)
    results = tune.Tuner(
        trial,
        param_space={"quality": tune.grid_search([3, 2, 1])},
        tune_config=tune.TuneConfig(
            metric="score", mode="max", scheduler=asha, max_concurrent_trials=1
        ),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()
    steps = {each.config["quality"]: each.metrics["training_iteration"] for each in results}
    assert steps == {3: 4, 2: 1, 1: 1}
