import pytest
import ray
from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.exceptions import ActorUnschedulableError, GetTimeoutError, TaskUnschedulableError

from fakecluster import Pool

pytestmark = [
    pytest.mark.any_clock,
    pytest.mark.fakecluster(
        pools=[Pool("pair", cpus=2, max_workers=1)],
        autoscaler=["v1", "v2"],
        update_interval_s=1,
        system_config={"enable_infeasible_task_early_exit": True},
    ),
]


@ray.remote
def answer():
    return 42


@ray.remote
class Oracle:
    def answer(self):
        return 42


def ask(kind, cpus):
    """The call's ref, and whatever must stay alive for it."""
    if kind == "task":
        return answer.options(num_cpus=cpus).remote(), None
    oracle = Oracle.options(num_cpus=cpus).remote()
    return oracle.answer.remote(), oracle


@pytest.mark.parametrize(
    ("kind", "error"), [("task", TaskUnschedulableError), ("actor", ActorUnschedulableError)]
)
def test_only_the_newer_autoscaler_cancels_infeasible_work_and_the_rest_goes_on(
    fake_cluster, kind, error
):
    too_large, _large = ask(kind, cpus=9)
    feasible, _small = ask(kind, cpus=1)

    if fake_cluster.autoscaler == "v2":
        with pytest.raises(error, match=r"shapes \[\{CPU: 9\}\] failed to schedule"):
            ray.get(too_large, timeout=60)
    else:
        with pytest.raises(GetTimeoutError):
            ray.get(too_large, timeout=5)
    assert ray.get(feasible, timeout=60) == 42


def test_work_that_only_waits_behind_the_maximum_is_not_cancelled(fake_cluster):
    first, occupant = ask("actor", cpus=2)
    ray.get(first, timeout=60)
    waiting, _ = ask("task", cpus=2)
    assert ray.wait([waiting], timeout=5)[0] == []

    ray.kill(occupant)
    assert ray.get(waiting, timeout=60) == 42


def test_a_launch_exception_crosses_the_object_store_without_its_traceback(fake_cluster):
    cause = OSError("no capacity")
    sent = NodeLaunchException("Stockout", "try later", (OSError, cause, None))

    received = ray.get(ray.put(sent))

    assert (received.category, received.description) == ("Stockout", "try later")
    assert received.src_exc_info is None
