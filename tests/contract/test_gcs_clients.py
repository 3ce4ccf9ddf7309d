"""The GCS and the raylets, as Ray's other clients and its test helpers reach them."""

import os
import time

import psutil
import pytest
import ray
from ray._private import test_utils
from ray.core.generated import autoscaler_pb2, gcs_pb2

from fakecluster.rayside.versions import release

from .support import Runner, error_of, eventually, finish, get, on, run

pytestmark = pytest.mark.usefixtures("cluster")


@ray.remote(num_cpus=0)
def anywhere(function, *args):
    return function(*args)


@pytest.fixture
def errors():
    subscriber = test_utils.init_error_pubsub()
    yield lambda kind: test_utils.get_error_message(subscriber, 1, kind, timeout=40)
    subscriber.close()


def is_alive(node_id):
    return next(row["Alive"] for row in ray.nodes() if row["NodeID"] == node_id)


def test_the_autoscalers_grpc_service_takes_a_request_and_reports_it():
    grpc = pytest.importorskip("grpc")
    from ray.core.generated.autoscaler_pb2_grpc import AutoscalerStateServiceStub

    stub = AutoscalerStateServiceStub(grpc.insecure_channel(ray.get_runtime_context().gcs_address))
    request = autoscaler_pb2.RequestClusterResourceConstraintRequest()
    wish = request.cluster_resource_constraint.resource_requests.add(count=3)
    wish.request.resources_bundle["GPU"] = 2
    term = wish.request.label_selectors.add().label_constraints
    term.add(label_key="zone", operator="LABEL_OPERATOR_NOT_IN", label_values=["a"])
    stub.RequestClusterResourceConstraint(request)
    reply = stub.GetClusterResourceState(autoscaler_pb2.GetClusterResourceStateRequest())
    [constraint] = reply.cluster_resource_state.cluster_resource_constraints
    assert constraint == request.cluster_resource_constraint


def test_a_second_state_accessor_splits_demand_into_leases_and_backlog(cluster):
    def load():
        usage = gcs_pb2.ResourceUsageBatchData.FromString(accessor.get_all_resource_usage())
        return [
            (
                dict(d.shape),
                d.num_ready_requests_queued,
                d.num_infeasible_requests_queued + d.backlog_size,
            )
            for d in usage.resource_load_by_shape.resource_demands
        ]

    accessor = test_utils.make_global_state_accessor(cluster.head_node)
    assert cluster.head_node.node_id in [row["NodeID"] for row in accessor.get_node_table()]
    refs = [run.options(num_cpus=64).remote(int) for _ in range(25)]
    eventually(load, [({"CPU": 64}, 0, 25)])
    for ref in refs:
        ray.cancel(ref)


def test_a_workers_death_is_published_to_its_job(errors):
    error_of(anywhere.options(max_retries=0).remote(lambda: os._exit(3)))
    [error] = errors("worker_died")
    assert error["error_message"].startswith("A worker died or was killed while executing a task")
    assert error["job_id"].hex() == ray.get_runtime_context().get_job_id()


def test_a_subscriber_hears_what_a_worker_prints():
    subscriber = test_utils.init_log_pubsub()
    pid = get(anywhere.remote(lambda: print("seven geese") or os.getpid()))
    [batch] = test_utils.get_log_data(subscriber, 1, 40, matcher=lambda line: "geese" in line)
    subscriber.close()
    assert (batch["pid"], batch["is_err"], batch["lines"][-1]) == (str(pid), False, "seven geese")


def test_the_chaos_helper_kills_the_raylet_that_it_names(add_node):
    pytest.importorskip("grpc")
    workers = [add_node(num_cpus=1).node_id for _ in range(2)]
    killer = test_utils.get_and_run_resource_killer(test_utils.RayletKiller, 1, max_to_kill=1)
    if release() < (2, 55):
        [victim] = get(killer.get_total_killed.remote())
    else:
        [(victim, *_)] = get(killer.get_killed_nodes.remote())
    eventually(lambda: [node_id for node_id in workers if not is_alive(node_id)], [victim])


def test_psutil_finds_and_kills_another_worker():
    actor = Runner.options(num_cpus=0).remote()
    process = psutil.Process(get(actor.run.remote(lambda: os.getpid())))
    assert process.is_running() and psutil.pid_exists(process.pid)
    process.kill()
    assert isinstance(error_of(actor.run.remote(int)), ray.exceptions.RayActorError)
    eventually(process.is_running, False)


def test_reference_counts_are_those_of_the_calling_process(cluster, gate):
    def counts():
        return ray._private.worker.global_worker.core_worker.get_all_reference_counts().get(key)

    ref = ray.put("counted")
    key = ref.hex().encode()
    assert counts() == {"local": 1, "submitted": 0}
    reader = anywhere.options(**on(cluster.head_node)).remote(lambda _: gate.wait(), ref)
    gate.expect(1)
    del ref
    assert counts() == {"local": 0, "submitted": 1}
    gate.open()
    finish(reader)
    eventually(counts, None)


def test_an_error_is_reported_only_if_nobody_has_fetched_or_cancelled_it(monkeypatch, gate):
    seen = []
    monkeypatch.setattr(ray._private.worker, "_unhandled_error_handler", seen.append)
    error_of(anywhere.remote(lambda: 1 / 0))
    cancelled = anywhere.remote(gate.wait)
    gate.expect(1)
    ray.cancel(cancelled)
    time.sleep(1)
    del cancelled
    anywhere.remote(lambda: {}["missing"])
    eventually(lambda: [type(error.cause) for error in seen], [KeyError])


def test_an_actors_row_says_when_it_started_and_ended():
    before_ms = int(time.time() * 1000)
    actor = Runner.options(num_cpus=0).remote()
    finish(actor.run.remote(time.sleep, 0.5))
    ray.kill(actor)
    row = lambda: ray._private.state.state.actor_table(actor._actor_id.hex())  # noqa: E731
    eventually(lambda: row()["State"], "DEAD")
    assert before_ms <= row()["StartTime"] <= row()["EndTime"] - 400 <= time.time() * 1000
