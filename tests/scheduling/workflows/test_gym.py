import importlib
import runpy
import sys
import warnings
from pathlib import Path

import pytest

from fakecluster.scheduling.workflows import (
    Arrival,
    Centre,
    Job,
    Study,
    System,
    Vm,
    Workload,
    compare,
)
from fakecluster.scheduling.workflows.baselines import cheapest_on_time
from fakecluster.scheduling.workflows.learned import read_policy

gymnasium = pytest.importorskip("gymnasium")

ID = "fakecluster.gym:WorkflowScheduling-v0"
PAIR = Workload("pair", (Job("a", duration_s=3600), Job("b", duration_s=7200, needs=("a",))))
UNEVEN = System([Centre("x", [Vm(1, 1), Vm(2, 4)], [0.1, 0.3]), Centre("y", [Vm(3, 9)], [0.2])])


def pair_env(**settings):
    return gymnasium.make(ID, system=UNEVEN, arrivals=[Arrival(PAIR, rho=1)], **settings)


def trajectory(env, seed):
    env.action_space.seed(0)
    steps, done = [env.reset(seed=seed)[0].tolist()], False
    while not done:
        observation, reward, done, _, info = env.step(env.action_space.sample())
        assert observation in env.observation_space
        steps.append((observation.tolist(), reward, info))
    return steps


@pytest.mark.parametrize(
    "settings", [{}, {"arrivals": []}, {"system": UNEVEN}, {"encoder": lambda d: d.cost_usd}]
)
def test_check_env_passes_without_warnings(settings):
    from gymnasium.utils.env_checker import check_env

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gymnasium.make(ID, **settings))


def test_a_seed_repeats_exactly_even_in_a_used_environment():
    env = gymnasium.make(ID, duration_s=7200)
    first, other, again = (trajectory(env, seed) for seed in (1, 2, 1))

    assert first == again != other


def test_resets_without_a_seed_go_on_to_new_days_in_a_fixed_order():
    def days():
        env = gymnasium.make(ID, duration_s=14400)
        return [env.reset(seed=seed)[0].tolist() for seed in (5, None, None)]

    first = days()

    assert first == days()
    assert len(set(map(tuple, first))) == 3


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_vector_env_runs_across_episodes(mode):
    envs = gymnasium.make_vec(
        ID,
        num_envs=2,
        vectorization_mode=mode,
        vector_kwargs={"context": "spawn"} if mode == "async" else {},
        duration_s=1800,
    )
    try:
        envs.reset(seed=0)
        envs.action_space.seed(0)
        steps = [envs.step(envs.action_space.sample()) for _ in range(200)]
    finally:
        envs.close()

    assert all(step[0] in envs.observation_space for step in steps)
    assert min(sum(step[2].astype(int) for step in steps)) >= 2


def test_the_observation_has_its_documented_layout():
    env = pair_env(alphas=(0.2, 0.5, 0.3), beta=1, task_order="earliest-start")
    env.reset(seed=0)

    observation = env.step((0, 1))[0]

    task, waits, durations, costs = [2, 3, 0.5], [0.5] * 3, [2, 1, 2 / 3], [0.4, 0.8, 1.2]
    prices, method = [0, 1] * 3 + [0.5] * 6, [0.2, 0.5, 0.3, 1, 0, 1, 0]
    expected = [*task, *waits, *durations, *costs, *prices, *method]
    assert observation.tolist() == pytest.approx(expected)


def test_the_last_step_has_its_own_reward_and_ends_the_episode():
    env = pair_env(reward=lambda placement: placement.finish_s)
    env.reset(seed=0)

    assert env.step((0, 1))[1:4] == (1800, False, False)
    assert env.step((1, 1))[1:4] == (4200, True, False)  # the only VM of centre 1
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step((0, 0))


def test_an_encoder_may_bring_any_space():
    space = gymnasium.spaces.Dict({"hours": gymnasium.spaces.Discrete(3)})
    env = pair_env(encoder=lambda d: {"hours": int(d.work_s // 3600)}, observation_space=space)

    assert env.observation_space is space
    assert [env.reset(seed=0)[0], env.step((0, 0))[0]] == [{"hours": 1}, {"hours": 2}]


def test_centres_past_the_tenth_are_observed():
    system = System([Centre(str(n), [Vm(1, 1)], [n]) for n in range(12)])
    observation, _ = gymnasium.make(ID, system=system).reset(seed=0)

    assert observation[-13:-7].tolist() == [1] * 6


def test_an_episode_without_workflows_has_one_free_step():
    env = gymnasium.make(ID, arrivals_per_hour=0)

    assert [step[1] for step in trajectory(env, 0)[1:]] == [0]


@pytest.mark.parametrize("action", [(2, 0), (0, 2), (-1, 0), (0.5, 0), 1, (0, 0, 0)])
def test_an_action_outside_the_space_is_refused(action):
    env = pair_env()
    env.reset(seed=0)
    with pytest.raises(ValueError, match="is no"):
        env.step(action)


def test_the_environment_and_the_comparison_meet_the_same_day():
    env = gymnasium.make(ID, duration_s=14400)
    env.reset(seed=4)
    total, done = 0, False
    while not done:
        action = env.decision.system.addresses[cheapest_on_time(env.decision)]
        _, reward, done, _, info = env.step(action)
        total += reward

    (row,) = compare(Study(duration_s=14400), ["cheapest-on-time"], seeds=[4])["policies"]
    assert (info["cost_usd"], total) == (row["cost_usd"], row["reward"])
    assert total < 0


def test_a_missing_gymnasium_gives_an_install_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    monkeypatch.delitem(sys.modules, "fakecluster.gym", raising=False)
    with pytest.raises(ImportError, match=r"pip install 'fakecluster\[gym\]'"):
        importlib.import_module("fakecluster.gym")


def test_the_training_example_writes_weights_that_can_be_scored(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "train_scheduler.py"))
    trained = example["train"](rounds=1, candidates=3, episodes=1, usd_per_miss=0.25)
    trained.save(tmp_path / "weights.json")

    policy = read_policy(tmp_path / "weights.json")

    assert list(policy.weights) == trained.weights
    assert policy.training_seeds == range(1_000_000, 1_000_001)
