"""Train the learned policy of `fakecluster schedule`, with NumPy alone.

    pip install 'fakecluster[gym]'
    python examples/train_scheduler.py weights.json
    fakecluster schedule --weights weights.json

The method is cross-entropy search: try weights drawn around a mean, and move the mean to the
best of them. With no options, this gives the weights that come with fakecluster.
"""

import argparse

import gymnasium
import numpy as np

from fakecluster.scheduling.workflows.learned import FEATURES, LearnedPolicy, features

FIRST_SEED = 1_000_000  # far from the seeds that policies are scored on


def episode_return(env, weights, seed):
    observation, _ = env.reset(seed=seed)
    total, done = 0.0, False
    while not done:
        vm = np.argmin(weights @ observation)
        observation, reward, done, _, _ = env.step(env.study.system.addresses[vm])
        total += reward
    return total


def train(rounds, candidates, episodes, usd_per_miss):
    env = gymnasium.make(
        "fakecluster.gym:WorkflowScheduling-v0",
        encoder=features,
        reward=lambda placed: -placed.cost_usd - usd_per_miss * placed.misses_deadline,
    )
    draws = np.random.default_rng(0)
    # Every feature is something to avoid, so search over the logarithms of positive weights.
    mean, spread = np.zeros(len(FEATURES)), np.full(len(FEATURES), 2.0)
    seeds = range(FIRST_SEED, FIRST_SEED + rounds * episodes)
    for round_ in range(rounds):
        # The candidates of a round meet the same days, so that luck does not rank them.
        days = seeds[round_ * episodes : (round_ + 1) * episodes]
        tried = draws.normal(mean, spread, (candidates, len(FEATURES)))
        returns = [
            np.mean([episode_return(env, np.exp(row), day) for day in days]) for row in tried
        ]
        best = tried[np.argsort(returns)[-max(2, candidates // 4) :]]
        mean, spread = best.mean(axis=0), (spread + best.std(axis=0)) / 2
        print(f"round {round_ + 1}: mean return {np.mean(returns):.2f}, best {max(returns):.2f}")
    return LearnedPolicy(np.exp(mean).round(4).tolist(), seeds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", help="the file to write the weights to")
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--candidates", type=int, default=20, help="weights tried in a round")
    parser.add_argument("--episodes", type=int, default=3, help="days that each one is tried on")
    parser.add_argument("--usd-per-miss", type=float, default=0.25, help="a deadline's worth")
    options = parser.parse_args()
    if min(options.rounds, options.candidates, options.episodes) < 1:
        parser.error("--rounds, --candidates and --episodes must be 1 or more")
    policy = train(options.rounds, options.candidates, options.episodes, options.usd_per_miss)
    policy.save(options.output)
