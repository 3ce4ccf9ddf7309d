"""Policies side by side, each on the same scenarios."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fakecluster.errors import InputError, Problem, unknown_name
from fakecluster.scheduling.workflows.baselines import (
    BUILT_IN,
    Policy,
    cheapest_on_time,
    earliest_finish,
    random_policy,
)
from fakecluster.scheduling.workflows.episode import Episode, default_reward
from fakecluster.scheduling.workflows.learned import LearnedPolicy, read_policy
from fakecluster.scheduling.workflows.study import Draw, Study

_AVERAGED = ("cost_usd", "missed_deadlines", "late_s", "reward")


def compare(
    study: Study,
    policies: Iterable[str] = BUILT_IN,
    seeds: Iterable[int] = range(5),
    *,
    own: Mapping[str, Policy] | None = None,
    on_seed: Callable[[], object] = lambda: None,
) -> dict[str, Any]:
    """What `fakecluster schedule --json` prints: each figure is a mean over the seeds.

    `own` adds policies by name, or replaces those that are built in.
    """
    own, seeds = dict(own or {}), list(seeds)
    names = list(dict.fromkeys([*policies, *own]))
    for name in names:
        if name not in own and name not in BUILT_IN:
            raise unknown_name("policy", name, BUILT_IN)
    if "learned" in names and "learned" not in own:
        own["learned"] = read_policy()
    _check(names, seeds, own)
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
    facts = []
    for seed in seeds:
        scenario = study.draw(seed)
        for name in names:
            episode, policy = _set_up(name, own, scenario, seed)
            runs[name].append({"seed": seed, **_play(episode, policy)})
        facts.append((episode.workflows, episode.tasks, episode.hopeless_deadlines))
        on_seed()
    workflows, tasks, hopeless = map(statistics.fmean, zip(*facts, strict=True))
    rows = [_row(name, own_runs) for name, own_runs in runs.items()]
    for row in rows:
        row["beaten_by"] = [other["policy"] for other in rows if _beats(other, row)]
    return {
        "seeds": seeds,
        "workflows": workflows,
        "tasks": tasks,
        "hopeless_deadlines": hopeless,
        "policies": rows,
    }


def _check(names: list[str], seeds: list[int], own: Mapping[str, Policy]) -> None:
    for source, given in {"policies": names, "seeds": seeds}.items():
        if not given:
            raise InputError(Problem(source, "there are none.", "Give at least one."))
    for name, policy in own.items():
        if isinstance(policy, LearnedPolicy):
            seen = policy.training_seeds
            if any(seen.start <= seed < seen.stop for seed in seeds):
                cause = f'"{name}" was trained on seeds {seen.start} to {seen.stop - 1}.'
                raise InputError(Problem("seeds", cause, "Score it on others."))


def _set_up(
    name: str, own: Mapping[str, Policy], scenario: Draw, seed: int
) -> tuple[Episode, Policy]:
    if name in own:
        return Episode(scenario), own[name]
    policy = {
        "random": random_policy(seed),
        "earliest-finish": earliest_finish,
        "heft": earliest_finish,
        "cheapest-on-time": cheapest_on_time,
    }[name]
    return Episode(scenario, as_heft=name == "heft"), policy


def _play(episode: Episode, policy: Policy) -> dict[str, Any]:
    reward = 0.0
    while not episode.done:
        reward += default_reward(episode.place(policy(episode.decision)))
    centres = [centre.name for centre in episode.scenario.system.centres]
    return {
        "workflows": episode.workflows,
        "cost_usd": episode.cost_usd,
        "missed_deadlines": episode.missed_deadlines,
        "late_s": episode.late_s,
        "reward": reward,
        "energy_kwh": dict(zip(centres, episode.energy_kwh, strict=True)),
    }


def _row(name: str, runs: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "policy": name,
        **{key: statistics.fmean(run[key] for run in runs) for key in _AVERAGED},
        "energy_kwh": {
            centre: statistics.fmean(run["energy_kwh"][centre] for run in runs)
            for centre in runs[0]["energy_kwh"]
        },
        "runs": runs,
    }


def _beats(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether `one` is better in cost or in missed deadlines, and worse in neither."""
    mine, theirs = ((round(row["cost_usd"], 9), row["missed_deadlines"]) for row in (one, other))
    return mine != theirs and mine[0] <= theirs[0] and mine[1] <= theirs[1]
