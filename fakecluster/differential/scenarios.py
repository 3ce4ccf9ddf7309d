"""Draws a small cluster from a seed, and then one step after another."""

from __future__ import annotations

import random
from collections.abc import Sequence

from fakecluster.differential.races import Position
from fakecluster.differential.steps import End, Lose, Observation, Step, Submit
from fakecluster.kernel.streams import stream
from fakecluster.spec.pools import AUTOSCALERS, ClusterSpec, Pool

STEPS = 6
_IDLE_TIMEOUT_S = 3  # long enough for work to reach a node that was launched for it
_DRAWS = 200
_STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")
_ENDINGS = {"task": ("finish", "fail", "cancel"), "actor": ("finish", "kill"), "group": ("remove",)}


def draw_cluster(seed: int) -> ClusterSpec:
    dice = stream(seed, "differential cluster")
    extras: list[dict[str, float]] = [{}, {}, {"GPU": 1}, {"GPU": 2}, {"ssd": 2}]
    pools = tuple(
        Pool.from_ray(
            name,
            {"CPU": cpus, **dice.choice(extras)},
            labels={"pool": name},
            min_workers=int(dice.random() < 0.25),
            max_workers=dice.randint(1, 2),
        )
        for name, cpus in zip("abc", dice.sample([1, 2, 3, 4], dice.randint(1, 3)), strict=False)
    )
    return ClusterSpec(
        pools=pools,
        autoscaler=AUTOSCALERS[seed % 2],
        idle_timeout_s=_IDLE_TIMEOUT_S,
        update_interval_s=1,
    )


def describe(spec: ClusterSpec) -> str:
    pools = [
        f"{pool.name} {pool.ray_resources} x {pool.min_workers}-{pool.max_workers}"
        for pool in spec.pools
    ]
    return f"autoscaler {spec.autoscaler}; " + "; ".join(pools)


def draw_step(seed: int, done: Sequence[Step], seen: Observation) -> Step | None:
    """The next step that has one possible result, given what was seen after the last."""
    if len(done) >= STEPS or not seen.at_rest:
        return None
    dice = stream(seed, f"differential step {len(done)}")
    spec = draw_cluster(seed)
    work = {step.name: step for step in done if isinstance(step, Submit)}
    live = [each for each in work.values() if seen.is_live(each.name)]
    position = Position(spec, work, seen)
    for _ in range(_DRAWS):
        step: Step
        roll = dice.random() if len(done) >= 2 else 1
        if roll < 0.25 and live:
            ended = dice.choice(live)
            step = End(ended.name, dice.choice(_ENDINGS[ended.kind]))
        elif roll < 0.55 and seen.nodes:
            step = Lose(dice.choice(seen.nodes), dice.choice(["crash", "crash", "preempt"]))
        else:
            step = _draw_work(dice, spec, len(done) + 1)
        if position.is_forced(step):
            return step
    return None


def _draw_work(dice: random.Random, spec: ClusterSpec, number: int) -> Submit:
    kind = dice.choice(["task", "actor", "group"])
    pool = dice.choice(spec.pools)
    # Mostly what that pool can hold; sometimes what perhaps none can.
    amounts = [cpus for cpus in (0.5, 1, 2, 3, 4) if cpus <= pool.cpus]
    shape: dict[str, float] = {"CPU": dice.choice(amounts) if dice.random() < 0.92 else 5}
    for name in ("GPU", "ssd"):
        if dice.random() < (0.5 if name in pool.ray_resources else 0.03):
            shape[name] = 1
    name = f"{kind}{number}"
    if kind == "group":
        return Submit(name, kind, shape, dice.randint(1, 3), strategy=dice.choice(_STRATEGIES))
    # v1 ignores selectors, and launches the wrong node for ever.
    selects = spec.autoscaler == "v2" and dice.random() < 0.2
    return Submit(
        name,
        kind,
        shape,
        count=dice.choice([1, 1, 2, 3, 4]),
        retries=dice.randint(0, 1),
        pool=pool.name if selects else "",
    )
