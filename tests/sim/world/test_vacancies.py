import random

import pytest

from fakecluster import Pool
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.world.cloud import CRASHED
from fakecluster.sim.world.leases import Lease, Request
from fakecluster.sim.world.nodes import Departure, Exit
from fakecluster.sim.world.vacancies import Vacancy
from fakecluster.sim.world.world import World
from fakecluster.spec.pools import ClusterSpec

REQUESTS = [
    Request.of({"CPU": 1}),
    Request.of({"CPU": 3}),
    Request.of({"GPU": 0.6}),
    Request.of({"CPU": 1}, {"zone": "b"}),
]
PREEMPTION = Departure(Exit.AUTOSCALER_DRAIN_PREEMPTED, "preempted")


def ignore(_):
    pass


@pytest.mark.parametrize("seed", range(5))
def test_the_remembered_vacancies_are_those_of_a_fresh_look(seed):
    rng, kernel = random.Random(seed), Kernel()
    world = World(kernel, ClusterSpec(head=Pool("head"), autoscaler=None), seed)
    scheduler, held, groups = world.scheduler, [], []

    def add_node():
        world.cloud.add("w", {"CPU": 4, "GPU": rng.randrange(3)}, {"zone": rng.choice("ab")})

    def take():
        scheduler.request(Lease("job", rng.choice(REQUESTS), held.append, ignore))

    def on_any(things, act):
        return lambda: things and act(rng.choice(list(things)))

    nodes = world.nodes.values()
    steps = [
        *[add_node, take, take, on_any(held, scheduler.release)] * 2,
        on_any(held, scheduler.lend_cpu),
        on_any(held, scheduler.reclaim_cpu),
        on_any(nodes, lambda node: world.drain(node, PREEMPTION)),
        on_any(nodes, lambda node: world.remove(node, CRASHED)),
        lambda: groups.append(world.groups.create([{"CPU": 2}])),
        on_any(groups, world.groups.remove),
    ]
    sizes = set()
    for _ in range(600):
        rng.choice(steps)()
        kernel.settle()
        request = rng.choice(REQUESTS)
        vacancy = Vacancy(request.hold, request.need, request.selectors[0], ())
        found = scheduler._vacancies.nodes_with(vacancy)
        assert found == sorted(filter(vacancy.is_on, nodes), key=lambda node: node.rank)
        sizes.add(len(found))
    kernel.close()
    assert len(sizes) > 3
