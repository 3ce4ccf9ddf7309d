import os
import subprocess
import sys
import time

import pytest
import ray

from fakecluster import (
    Deadlock,
    FakeCluster,
    FakeClusterError,
    NotSimulated,
    Pool,
    UnknownName,
    WaitTimeout,
    faults,
)
from fakecluster.rayside.versions import release

both = pytest.mark.fakecluster([Pool("gpu", gpus=1, max_workers=2)], autoscaler=["v1", "v2"])


@ray.remote
def nap(seconds=0):
    time.sleep(seconds)


@both
@pytest.mark.parametrize(
    ("ask", "hint"),
    [
        (lambda cluster: cluster.nodes("gpus"), '"gpu"'),
        (lambda cluster: cluster.metric("autoscaler_pending_node"), '"autoscaler_pending_nodes"'),
        (lambda cluster: cluster.metric("autoscaler_active_nodes", NodeType="GPU"), '"gpu"'),
        (lambda cluster: cluster.metric("autoscaler_active_nodes", nodetype="gpu"), '"NodeType"'),
        (lambda cluster: cluster.events("node_died"), '"node_dead"'),
    ],
)
def test_an_unknown_name_gets_a_suggestion(fake_cluster, ask, hint):
    with pytest.raises(UnknownName, match=f"Did you mean {hint}"):
        ask(fake_cluster)


@both
def test_reading_the_cluster_takes_no_time(fake_cluster):
    fake_cluster.advance(30)
    fake_cluster.status(), fake_cluster.nodes(), fake_cluster.metric("autoscaler_active_nodes")
    assert fake_cluster.now == 30


@both
def test_a_loop_that_only_reads_still_ends(fake_cluster):
    ref = nap.remote()
    while not fake_cluster.nodes("gpu"):
        pass
    assert ray.get(ref) is None


@both
def test_wait_until_returns_the_value_or_says_what_it_wanted(fake_cluster):
    _busy = nap.remote(10_000)
    [node] = fake_cluster.wait_until(fake_cluster.nodes)
    assert node.name == "gpu-1"
    started_s = fake_cluster.now
    with pytest.raises(WaitTimeout, match=r"== 3.* was still False after 60 s"):
        fake_cluster.wait_until(lambda: len(fake_cluster.nodes()) == 3, timeout_s=60)
    assert fake_cluster.now == pytest.approx(started_s + 60)


@both
def test_a_wait_for_infeasible_work_fails_and_names_it(fake_cluster):
    with pytest.raises(Deadlock, match=r"(?s)driver waits for ray.get of nap.*GPU"):
        ray.get(nap.options(num_gpus=4).remote())
    assert fake_cluster.now < 60
    assert ray.get(nap.remote()) is None


@both
def test_a_wait_behind_an_endless_stockout_fails(fake_cluster):
    fake_cluster.inject(faults.Stockout("gpu"))
    with pytest.raises(Deadlock, match="keeps trying"):
        ray.get(nap.remote())


@pytest.mark.fakecluster(
    [Pool("gpu", gpus=1), Pool("slow", cpus=4, boot_s=300)], autoscaler=["v1", "v2"]
)
def test_a_stockout_elsewhere_does_not_end_the_wait_for_a_slow_boot(fake_cluster):
    fake_cluster.inject(faults.Stockout("gpu"))
    _stuck = nap.options(num_gpus=1).remote()
    ray.get(nap.options(num_cpus=4).remote())
    assert fake_cluster.now > 300


@pytest.mark.fakecluster([Pool("cpu")], autoscaler="v1", idle_timeout_s=10)
def test_a_wait_fails_while_v1_relaunches_for_a_selector_that_it_ignores(fake_cluster):
    with pytest.raises(Deadlock):
        ray.get(nap.options(label_selector={"zone": "nowhere"}).remote())


def test_the_factory_replaces_one_cluster_with_the_next(fake_cluster_factory):
    for cpus in (2, 4):
        cluster = fake_cluster_factory([Pool("cpu", cpus=cpus)])
        assert cluster.now == 0
        ray.get(nap.remote())
        assert ray.cluster_resources()["CPU"] == cpus


def test_a_second_cluster_is_refused_and_the_first_unharmed():
    with FakeCluster([Pool("cpu")]):
        with pytest.raises(FakeClusterError, match="only one connection"), FakeCluster():
            pass
        assert ray.get(nap.remote()) is None


def test_a_swallowed_refusal_is_raised_on_leaving():
    with pytest.raises(NotSimulated, match="Ray Client"), FakeCluster():
        try:
            ray.init("ray://127.0.0.1:1")
        except NotSimulated:
            time.sleep(1)


@pytest.mark.fakecluster()
@pytest.mark.parametrize("own_environment", [False, True])
def test_a_child_process_gets_a_simulation_of_its_own(fake_cluster, own_environment):
    # Should the guard fail, Ray still starts nothing: it refuses to have a resource of this name.
    program = """if True:
        import time, ray
        try:
            ray.init(address="local", resources={"node:__internal_head__": 1})
        except ValueError:
            print(time.strftime("%F", time.gmtime()))
    """
    env = {"LANG": "C"} if own_environment else None
    printed = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert printed == "2026-01-01\n"


@pytest.mark.fakecluster()
def test_a_real_child_process_cannot_join_the_cluster(fake_cluster):
    program = "import ray; join = ray.init; join('127.0.0.1:1')"
    child = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "NotSimulated: This process was started by a simulated test" in child.stderr


@pytest.mark.fakecluster()
def test_rays_own_command_is_answered_by_the_simulation(fake_cluster):
    command = os.path.join(os.path.dirname(sys.executable), "ray")
    assert subprocess.check_output([command, "status"], text=True) == fake_cluster.status().text


@pytest.mark.parametrize("autoscaler", ["v1", "v2"])
def test_a_seed_gives_the_same_events_whatever_the_hash_seed_and_time_zone(autoscaler):
    program = f"""if True:
        import time, ray
        from fakecluster import FakeCluster, Pool, faults
        pools = [Pool("a", cpus=2, resources=dict(x=1, y=1)), Pool("b", cpus=2), Pool("c", gpus=1)]
        with FakeCluster(pools, autoscaler="{autoscaler}", seed=3, idle_timeout_s=30) as cluster:
            cluster.inject(faults.BootJitter(None, 40))
            cluster.inject(faults.PreemptionRate(None, 10))
            nap = ray.remote(max_retries=-1)(lambda seconds: time.sleep(seconds))
            stuck = nap.options(num_gpus=1, resources=dict(x=1, y=1, z=1)).remote(1)
            ray.get([nap.options(num_gpus=n % 3 == 0 and 1 or 0).remote(20 * n) for n in range(9)])
            print(*[node.id for node in cluster.nodes()])
            cluster.advance(600)
            print(*map(repr, cluster.events()), sep="\\n")
    """
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", program], env={**os.environ, **env}, text=True
        )
        for env in (
            {"PYTHONHASHSEED": "1", "TZ": "UTC"},
            {"PYTHONHASHSEED": "2", "TZ": "Asia/Tokyo"},
        )
    ]
    assert outputs[0] == outputs[1]
    assert "preempted" in outputs[0]


@pytest.mark.parametrize("backend", ["simulated", pytest.param("real", marks=pytest.mark.real_ray)])
def test_with_none_of_rays_variables_no_token_is_needed_and_nothing_dials_out(backend):
    helpers = "ray._private.test_utils" if release() < (2, 55) else "ray._common.test_utils"
    program = f"""if True:
        import sys
        def only_loopback(event, args):
            if event == "socket.connect" and isinstance(args[1], tuple):
                assert args[1][0] == "127.0.0.1", args[1]
        sys.addaudithook(only_loopback)

        import ray
        from {helpers} import fetch_prometheus
        from fakecluster import FakeCluster, Pool
        with FakeCluster([Pool("cpu")], backend="{backend}", update_interval_s=1) as cluster:
            ray.get(ray.remote(lambda: ray.util.get_node_ip_address()).remote())
            print(fetch_prometheus([cluster.metrics_url.split("/")[2]]))
    """
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    output = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert "autoscaler_active_nodes" in output
