import subprocess
import time

import pytest
import ray
from ray import exceptions as errors
from ray.util import placement_group, placement_group_table, remove_placement_group

from .support import (
    LARGE,
    Runner,
    error_of,
    eventually,
    finish,
    free,
    gcs,
    get,
    here,
    inside,
    large,
    on,
    pending,
    remove,
    run,
)


def drain(node, reason, deadline_ms=0):
    from ray.core.generated.autoscaler_pb2 import DrainNodeReason

    code = DrainNodeReason.Value(f"DRAIN_NODE_REASON_{reason}")
    return gcs().drain_node(node.node_id, code, "for a test", deadline_ms)[0]


def is_alive(node):
    return next(row["Alive"] for row in ray.nodes() if row["NodeID"] == node.node_id)


def homes(group):
    row = placement_group_table(group)
    return row["state"], list(row["bundles_to_node_id"].values())


def test_lost_objects_are_made_again_if_their_lineage_allows(cluster, add_node, gate):
    doomed = add_node(num_cpus=1)
    first = run.remote(lambda: large(f"run {gate.arrive()}"))
    chained = run.remote(lambda data: data + b"%d" % gate.arrive(), first)
    unrepeatable = run.options(max_retries=0).remote(bytes, LARGE)
    built_on_it = run.remote(lambda data: data, unrepeatable)
    fetched = run.options(max_retries=0).remote(large, "fetched")
    owned_there = get(run.remote(lambda: ray.put("gone")))
    [streamed] = stream = ray.remote(lambda: (yield large("streamed"))).remote()
    finish(chained, built_on_it, stream.completed())
    get(fetched)
    del first

    remove(cluster, doomed)
    add_node(num_cpus=1)
    assert get(chained) == large("run 3") + b"4"
    assert get([fetched, streamed]) == [large("fetched"), large("streamed")]
    assert isinstance(error_of(unrepeatable), errors.ObjectLostError)
    assert isinstance(error_of(built_on_it), errors.ObjectLostError)
    assert type(error_of(owned_there)) is errors.OwnerDiedError


def test_actors_restart_to_make_lost_results_again_even_if_out_of_scope(cluster, add_node):
    doomed = add_node(num_cpus=2)
    restartable = Runner.options(num_cpus=1, max_restarts=1, max_task_retries=1)
    actors, mortal = [restartable.remote(), restartable.remote()], Runner.remote()
    results = [actor.run.remote(lambda: large(here())) for actor in actors]
    finish(*results, mortal.run.remote(int))
    actors.pop()
    eventually(free, 1)
    remove(cluster, doomed)
    spare = add_node(num_cpus=2)
    assert get(results) == [large(spare.node_id)] * 2
    assert "the actor's node was terminated" in str(error_of(mortal.run.remote(int)))
    eventually(free, 1)


def test_groups_keep_their_surviving_bundles_and_their_strategy(cluster, add_node):
    kept, doomed = add_node(num_cpus=4), add_node(num_cpus=2, resources={"here": 1})
    strict, loose = (placement_group([{"CPU": 1}] * 2, s) for s in ("STRICT_SPREAD", "SPREAD"))
    get([strict.ready(), loose.ready()])
    index = homes(strict)[1].index(doomed.node_id)
    member = Runner.options(max_restarts=1, max_task_retries=-1, **inside(strict, index)).remote()
    assert get(member.run.remote(here)) == doomed.node_id

    remove(cluster, doomed)
    eventually(lambda: homes(loose), ("CREATED", [kept.node_id] * 2))
    state, nodes = homes(strict)
    assert (state, sorted(nodes)) == ("RESCHEDULING", ["", kept.node_id])
    assert not strict.wait(1)
    assert get(run.options(**inside(strict, 1 - index)).remote(here)) == kept.node_id
    spare = add_node(num_cpus=1)
    assert get(member.run.remote(here)) == spare.node_id
    for group in (strict, loose):
        remove_placement_group(group)


def test_a_preemption_spends_no_retry_and_no_restart(cluster, add_node, gate):
    node = add_node(num_cpus=3)
    task = run.options(max_retries=1).remote(gate.wait)
    fragile = run.options(max_retries=0).remote(gate.wait)
    actor, mortal = Runner.options(max_restarts=1).remote(gate.arrive), Runner.remote()
    get(mortal.run.remote(int))
    for arrivals in (3, 5):
        gate.expect(arrivals)
        get(actor.run.options(max_task_retries=-1).remote(int))
        assert drain(node, "PREEMPTION", deadline_ms=1)
        remove(cluster, node)
        node = add_node(num_cpus=2)
    gate.open()
    assert get([task, actor.run.options(max_task_retries=-1).remote(here)]) == [node.node_id] * 2
    assert type(error_of(fragile)) is errors.NodeDiedError
    assert error_of(mortal.run.remote(int)).preempted


def test_a_draining_node_takes_no_new_work_and_leaves_when_idle(cluster, add_node, gate):
    node = add_node(num_cpus=2)
    running = run.remote(gate.wait)
    gate.expect(1)
    assert not drain(node, "IDLE_TERMINATION")
    command = ["ray", "drain-node", "--address", cluster.address, "--node-id", node.node_id]
    reason = ["--reason", "DRAIN_NODE_REASON_PREEMPTION", "--reason-message", "spot"]
    subprocess.run(command + reason, check=True)
    time.sleep(0.5)
    late, group = run.options(num_cpus=0.5).remote(here), placement_group([{"CPU": 1}])
    assert pending(late, group.ready())
    tied = run.options(**on(node)).remote(here)
    assert type(error_of(tied)) is errors.TaskUnschedulableError
    gate.open()
    assert get(running) == node.node_id
    eventually(lambda: is_alive(node), False)
    ray.cancel(late)
    remove_placement_group(group)


def test_a_group_keeps_a_draining_node_alive_but_starts_nothing_there(add_node):
    node = add_node(num_cpus=1)
    group = placement_group([{"CPU": 1}])
    get(group.ready())
    assert drain(node, "PREEMPTION")
    time.sleep(0.5)
    member = run.options(**inside(group)).remote(here)
    assert not ray.wait([member], timeout=3)[0] and is_alive(node)
    ray.cancel(member)
    remove_placement_group(group)
    eventually(lambda: is_alive(node), False)


@pytest.mark.parametrize(
    ("deadline_ms", "graceful", "reason"),
    [
        (None, True, "EXPECTED_TERMINATION"),
        (None, False, "UNEXPECTED_TERMINATION"),
        (0, False, "UNEXPECTED_TERMINATION"),
        (2**60, False, "UNEXPECTED_TERMINATION"),
        (1, False, "AUTOSCALER_DRAIN_PREEMPTED"),
    ],
)
def test_a_crash_is_a_preemption_only_past_the_deadline(
    cluster, add_node, deadline_ms, graceful, reason
):
    from ray.core.generated.common_pb2 import NodeDeathInfo

    node = add_node(num_cpus=1)
    group = placement_group([{"CPU": 1}])  # keeps a draining node alive
    get(group.ready())
    assert deadline_ms is None or drain(node, "PREEMPTION", deadline_ms)
    remove(cluster, node, graceful)
    remove_placement_group(group)
    [row] = (row for row in ray.nodes() if row["NodeID"] == node.node_id)
    assert (row["Resources"], NodeDeathInfo.Reason.Name(row["DeathReason"])) == ({}, reason)


def test_an_actor_that_waits_for_room_spends_a_restart_when_that_node_dies(cluster, add_node):
    doomed = add_node(num_cpus=1, resources={"seat": 1})
    seated = Runner.options(num_cpus=0, resources={"seat": 1})
    holder = seated.remote()
    finish(holder.run.remote(int))
    call = seated.remote().run.remote(here)
    assert pending(call)
    remove(cluster, doomed)
    assert isinstance(error_of(call), errors.ActorDiedError)
