"""With Ray's libraries too, a seed gives one run, and a finished cluster stays finished."""

import gc
import time

import pytest
import ray

from fakecluster import FakeCluster

np = pytest.importorskip("numpy")
tune = pytest.importorskip("ray.tune", exc_type=ImportError)


def cluster(seed=0):
    return FakeCluster(head_resources={"CPU": 2}, seed=seed)


@pytest.fixture
def draws(tmp_path):
    def fit(seed, space=None, searcher=lambda: None):
        with cluster(seed):
            results = tune.Tuner(
                lambda _: {"loss": 1},
                param_space=space or {"x": tune.uniform(0, 1)},
                tune_config=tune.TuneConfig(metric="loss", mode="min", search_alg=searcher()),
                run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
            ).fit()
            return results[0].config["x"]

    return fit


def test_the_seed_reaches_tunes_samplers(draws):
    assert draws(1) == draws(1) != draws(2)


def test_the_seed_reaches_a_function_that_draws_with_numpy(draws):
    space = {"x": tune.sample_from(lambda _: np.random.normal())}
    assert draws(1, space) == draws(1, space)


def test_the_users_own_seed_wins_for_one_cluster(draws):
    ours = draws(1)
    np.random.seed(5)
    assert draws(1) == np.random.RandomState(5).uniform(0, 1)
    assert draws(1) == ours


def test_the_seed_reaches_optuna(draws):
    pytest.importorskip("optuna")
    from ray.tune.search.optuna import OptunaSearch

    first, again, other = (draws(seed, searcher=OptunaSearch) for seed in (1, 1, 2))
    assert first == again != other


def test_tune_ends_at_the_same_time_though_its_loggers_use_real_queues(tmp_path):
    def objective(_):
        for step in range(3):
            time.sleep(1)
            tune.report({"step": step})

    def ended_s():
        with cluster() as running:
            tune.Tuner(
                objective,
                tune_config=tune.TuneConfig(num_samples=3),
                run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
            ).fit()
            return running.now

    assert len({ended_s() for _ in range(3)}) == 1


def unfinished_iterator():
    data = pytest.importorskip("ray.data")
    batches = iter(data.range(1000, override_num_blocks=20).iter_batches(batch_size=10))
    next(batches)
    return batches


def test_an_unfinished_iterator_starts_no_actor_in_a_later_cluster():
    with cluster():
        batches = unfinished_iterator()
    with cluster():
        del batches
        gc.collect()
        assert ray.util.list_named_actors(all_namespaces=True) == []


def test_an_iterator_does_not_end_in_silence_with_its_cluster():
    with cluster():
        batches = unfinished_iterator()
    with pytest.raises(ConnectionError, match="has been stopped"):
        next(batches)
