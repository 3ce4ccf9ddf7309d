"""Draws a small cluster from a seed, and then one step after another."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from fakecluster.rayside import versions
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.spec.pools import AUTOSCALERS, ClusterSpec, Pool
from fakecluster.spec.training import STRATEGIES
from fakecluster.tools.diff.observations import READY, RUNNING, Observation
from fakecluster.tools.diff.scenario_steps import (
    BatchSpec,
    End,
    FinishOne,
    Lose,
    Read,
    RequestResources,
    Shape,
    Step,
    Submit,
    submitted,
)

STEPS = 7  # and one more to read the objects that are left
_IDLE_TIMEOUT_S = 3  # long enough for work to reach a node that was launched for it
_ENDINGS = {
    "task": ("finish", "fail", "cancel"),
    "actor": ("finish", "kill"),
    "object": ("free",),
    "group": ("remove",),
}
_LABEL_SOURCES = {
    "RAY_NODE_MARKET_TYPE": "spot",
    "RAY_NODE_REGION": "north",
    "RAY_NODE_ZONE": "north-2",
}
# A few steps drawn evenly would seldom build on each other. So a scenario has a theme, which makes
# some moves likelier. Its first move opens the scenario.
_THEMES: dict[str, dict[str, int]] = {
    "contention": {"rivals": 5, "calls": 7, "finish_one": 9, "end": 10, "lose": 3},
    "objects": {"objects": 5, "consumer": 12, "lose": 12, "end": 5, "read": 2},
    "groups": {"group": 3, "tenant": 20, "lose": 4, "end": 4, "finish_one": 3},
    "requests": {"request": 10, "calls": 4, "lose": 3, "end": 3},
    "GPU fractions": {"calls": 11, "rivals": 3, "finish_one": 8, "end": 7, "lose": 2},
}


def theme_of(seed: int) -> str:
    return list(_THEMES)[seed % len(_THEMES)]


def draw_cluster(seed: int) -> ClusterSpec:
    dice = stream(seed, "differential cluster")
    extras: list[dict[str, float]] = [{}, {}, {"GPU": 1}, {"GPU": 2}, {"ssd": 2}]
    sizes = [1, 2, 3, 4]
    if theme_of(seed) == "GPU fractions":
        extras, sizes = [{"GPU": 1}, {"GPU": 2}, {"GPU": 2}], [2, 3, 4]
    is_crowded = theme_of(seed) in ("contention", "GPU fractions")
    count = dice.choice([1, 1, 2] if is_crowded else [1, 2, 2, 3])
    pools = tuple(
        Pool.from_ray(
            name,
            {"CPU": cpus, **dice.choice(extras)},
            labels={"pool": name},
            min_workers=int(dice.random() < 0.25),
            max_workers=dice.randint(1, 2),
        )
        for name, cpus in zip("abc", dice.sample(sizes, count), strict=False)
    )
    return ClusterSpec(
        pools=pools,
        autoscaler=AUTOSCALERS[seed % 2],
        idle_timeout_s=_IDLE_TIMEOUT_S,
        update_interval_s=1,
    )


def draw_environment(seed: int) -> dict[str, str]:
    """Variables from which Ray derives labels for every node."""
    dice = stream(seed, "differential environment")
    return {name: value for name, value in _LABEL_SOURCES.items() if dice.random() < 0.3}


def describe(seed: int) -> str:
    spec = draw_cluster(seed)
    pools = [
        f"{pool.name} {pool.ray_resources} x {pool.min_workers}-{pool.max_workers}"
        for pool in spec.pools
    ]
    variables = [f"{name}={value}" for name, value in draw_environment(seed).items()]
    return "; ".join([f"autoscaler {spec.autoscaler}", *pools, *variables])


def draw_step(seed: int, done: Sequence[Step], seen: Observation) -> Step | None:
    """The next step, given what was seen after the last. No step is refused for its result."""
    if len(done) > STEPS or not seen.at_rest:
        return None
    moves = _Moves(seed, done, seen)
    return moves.read() if len(done) == STEPS else moves.draw()


class _Moves:
    """The kinds of step. Each gives None if there is nothing for it to act on."""

    def __init__(self, seed: int, done: Sequence[Step], seen: Observation) -> None:
        self._dice = stream(seed, f"differential step {len(done)}")
        self._spec = draw_cluster(seed)
        self._theme = theme_of(seed)
        self._number = len(done) + 1
        self._seen = seen
        self._live = [work for work in submitted(done) if seen.is_live(work.name)]

    def draw(self) -> Step:
        moves: list[Callable[[], Step | None]] = [
            *(self.calls, self.rivals, self.objects, self.consumer, self.group, self.tenant),
            *(self.request, self.finish_one, self.end, self.read, self.lose),
        ]
        favoured = _THEMES[self._theme]
        if self._number == 1:
            moves = [move for move in moves if move.__name__ == next(iter(favoured))]
        weights = [favoured.get(move.__name__, 1) for move in moves]
        while (step := self._dice.choices(moves, weights)[0]()) is None:
            pass
        return step

    def calls(self) -> Step:
        return Submit((self._work(self._dice.choice(["task", "task", "actor"])),))

    def rivals(self) -> Step:
        first = self._work(self._dice.choice(["task", "task", "actor"]))
        second = self._work(self._dice.choice(["task", "task", "actor", "group"]))
        return Submit((first, dataclasses.replace(second, name=f"{second.name}b")))

    def objects(self) -> Step:
        return Submit((self._work("object"),))

    def consumer(self) -> Step | None:
        if not (objects := self._live_of("object")):
            return None
        work = self._work(self._dice.choice(["task", "task", "object"]))
        return Submit((dataclasses.replace(work, argument=self._dice.choice(objects).name),))

    def group(self) -> Step:
        return Submit((self._work("group"),))

    def tenant(self) -> Step | None:
        """Work inside a group, which takes all or half of a bundle."""
        if not (groups := self._live_of("group")):
            return None
        dice = self._dice
        group, share = self._mostly_one_that_runs(groups), dice.choice([0.5, 1])
        shape = {
            name: amount * share
            for name, amount in group.shape.items()
            if name == "CPU" or dice.random() < 0.7
        }
        work = dataclasses.replace(
            self._work(dice.choice(["task", "task", "actor", "actor", "object"])),
            shape=shape,
            pool="",
            group=group.name,
            bundle=dice.choice([-1, dice.randrange(group.count)]),
        )
        return Submit((work,))

    def request(self) -> Step:
        if not versions.takes_requests(self._spec.autoscaler):
            return self.calls()
        dice = self._dice
        if self._seen.requests and dice.random() < 0.3:
            return RequestResources()
        if dice.random() < 0.35:
            return RequestResources(cpus=dice.randint(1, 6))
        shapes = [self._shape(dice.choice(self._spec.pools)) for _ in range(dice.randint(1, 2))]
        return RequestResources(tuple(shape for shape in shapes for _ in range(dice.randint(1, 2))))

    def finish_one(self) -> Step | None:
        batches = [work for work in self._live_of("task", "actor") if work.count > 1]
        places = [
            FinishOne(work.name, node)
            for work in batches
            for node in self._seen.nodes
            if work.name in node.work
        ]
        return self._dice.choice(places) if places else None

    def end(self) -> Step | None:
        if not self._live or self._number <= 2:
            return None
        work = self._mostly_one_that_runs(self._live)
        return End(work.name, self._dice.choice(_ENDINGS[work.kind]))

    def read(self) -> Step | None:
        names = [work.name for work in self._live_of("object") if self._seen.has(work.name, READY)]
        return Read(tuple(names)) if names else None

    def lose(self) -> Step | None:
        if not self._seen.nodes:
            return None
        weights = [1 + 2 * len(node.objects) for node in self._seen.nodes]
        (node,) = self._dice.choices(self._seen.nodes, weights)
        return Lose(node, self._dice.choice(["crash", "crash", "preempt"]))

    def _live_of(self, *kinds: str) -> list[BatchSpec]:
        return [work for work in self._live if work.kind in kinds]

    def _mostly_one_that_runs(self, choices: Sequence[BatchSpec]) -> BatchSpec:
        weights = [4 if self._seen.has(work.name, RUNNING, READY) else 1 for work in choices]
        return self._dice.choices(choices, weights)[0]

    def _work(self, kind: str) -> BatchSpec:
        dice = self._dice
        pool = dice.choice(self._spec.pools)
        work = BatchSpec(f"{kind}{self._number}", kind, self._shape(pool))
        if kind == "group":
            strategy, count = dice.choice(STRATEGIES), dice.choice([1, 2, 2, 3])
            if dice.random() < 0.8:  # in a group that never fits, nothing ever runs
                count = max(1, min(count, _most_bundles(pool, work.shape, strategy)))
            return dataclasses.replace(work, count=count, strategy=strategy)
        # v1 ignores selectors, and launches the wrong node for ever.
        selects = self._spec.autoscaler == "v2" and dice.random() < 0.2
        return dataclasses.replace(
            work,
            count=dice.choice([1, 1, 2] if kind == "object" else [1, 2, 2, 3, 4]),
            retries=dice.choice([0, 1, 1, 2] if kind == "object" else [0, 1]),
            pool=pool.name if selects else "",
        )

    def _shape(self, pool: Pool) -> Shape:
        """Draw a request that the pool can usually hold, and that sometimes fits no pool."""
        dice = self._dice
        if self._theme == "GPU fractions":
            return {
                "CPU": dice.choice([0.5, 0.5, 1]),
                "GPU": dice.choice([0.25, 0.5, 0.6, 0.75, 1]),
            }
        amounts = [cpus for cpus in (0.5, 1, 1, 2, 3, 4) if cpus <= pool.cpus]
        shape: dict[str, float] = {"CPU": dice.choice(amounts) if dice.random() < 0.96 else 5}
        for name, choices in (("GPU", [0.5, 1, 1]), ("ssd", [1])):
            if dice.random() < (0.5 if name in pool.ray_resources else 0.02):
                shape[name] = dice.choice(choices)
        return shape


def _most_bundles(pool: Pool, shape: Shape, strategy: str) -> int:
    per_node = int(min(pool.ray_resources.get(name, 0) // need for name, need in shape.items()))
    if strategy == "STRICT_SPREAD":
        per_node = min(per_node, 1)
    return per_node * (1 if strategy == "STRICT_PACK" else pool.max_workers)
