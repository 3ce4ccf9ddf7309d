"""Steps a second of the Gymnasium environment on one core, with CartPole for scale.

    python benchmarks/gym_steps.py [--steps N]

Actions are random and drawn beforehand. Resets are included, and the time is CPU time.
"""

import argparse
import time

import gymnasium

ENVIRONMENTS = ("fakecluster.gym:WorkflowScheduling-v0", "CartPole-v1")


def steps_per_second(name, steps):
    env = gymnasium.make(name)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    began = time.process_time()
    env.reset(seed=0)
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return steps / (time.process_time() - began)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=50_000)
    steps = parser.parse_args().steps
    for name in ENVIRONMENTS:
        print(f"{name:40} {steps_per_second(name, steps):9,.0f} steps a second")
