"""The measurements behind speed.py. Each runs in a process of its own, and prints JSON."""

import contextlib
import gc
import json
import os
import resource
import sys
import time
from time import perf_counter as wall_s
from time import process_time as cpu_s

import psutil

from fakecluster import FakeCluster, Pool, faults

WINDOW_S = 300
NO_LAUNCH_LIMITS = {
    "upscaling_speed": 10**6,
    "autoscaler_env": {
        "AUTOSCALER_MAX_CONCURRENT_LAUNCHES": 10**4,
        "AUTOSCALER_MAX_LAUNCH_BATCH": 10**4,
    },
}


def run_one_task():
    import ray

    assert ray.get(ray.remote(lambda: 1).remote()) == 1


def warm_test(autoscaler):
    """Mean seconds of a whole scale-up test, each on a pool of another size."""
    times = []
    for cpus in range(1, 22):
        began = wall_s()
        with FakeCluster([Pool("cpu", cpus=cpus, boot_s=1)], autoscaler=autoscaler):
            run_one_task()
        times.append(wall_s() - began)
    return sum(times[1:]) / len(times[1:])


@contextlib.contextmanager
def rays_tool(workers):
    import ray
    from ray.cluster_utils import AutoscalingCluster
    from rays_tool import supply_missing_config

    supply_missing_config()
    pools = {
        "cpu": {
            "resources": {"CPU": 1},
            "node_config": {},
            "min_workers": workers,
            "max_workers": 4,
        }
    }
    cluster = AutoscalingCluster({"CPU": 0}, pools, autoscaler_v2=True)
    cluster.start()
    try:
        ray.init(address="auto")
        yield
    finally:
        ray.shutdown()
        cluster.shutdown()


def warm_test_on_rays_tool():
    import ray  # noqa: F401  (so that importing it is not timed)

    began = wall_s()
    with rays_tool(workers=0):
        run_one_task()
    return wall_s() - began


def memory_per_node(autoscaler):
    """Bytes of resident memory for each of 1,000 idle nodes, with Ray's autoscaler's records."""
    pools = [Pool("cpu", max_workers=1000)]
    with FakeCluster(pools, autoscaler=autoscaler, **NO_LAUNCH_LIMITS) as cluster:
        run_one_task()
        gc.collect()
        before = psutil.Process().memory_info().rss
        cluster.inject(faults.ConfigChange({"cpu": {"min_workers": 1000}}))
        cluster.advance(30)
        assert len(cluster.nodes()) == 1000
        gc.collect()
        return (psutil.Process().memory_info().rss - before) / 999


def memory_per_node_on_rays_tool():
    """The proportional set size that four idle workers add to a head."""
    import ray

    def settled_bytes(workers):
        began_at = time.time()
        with rays_tool(workers):
            while sum(node["Alive"] for node in ray.nodes()) <= workers:
                time.sleep(1)
            time.sleep(10)
            total = 0
            for process in psutil.process_iter():
                with contextlib.suppress(psutil.Error):
                    if process.create_time() >= began_at - 1 and process.pid != os.getpid():
                        total += process.memory_full_info().pss
            return total

    return (settled_bytes(4) - settled_bytes(0)) / 4


def run_tasks(cluster, count, duration_s):
    import ray

    nap = ray.remote(lambda: time.sleep(duration_s))
    ray.get([nap.remote() for _ in range(count)])


def run_jobs(cluster, count, duration_s):
    """The same demand without Python bodies or threads, as `fakecluster run` makes it."""
    from fakecluster.sim.world.leases import Lease, Request

    world = cluster._cluster.world

    def start(lease):
        world.kernel.clock.after(duration_s, lambda: world.scheduler.release(lease))

    for _ in range(count):
        world.scheduler.request(Lease("job", Request.of({"CPU": 1}), start, sys.exit))
    cluster.advance(duration_s)


def thousand_nodes(autoscaler, work):
    """CPU seconds inside Ray's autoscaler and outside it, for work on each of 1,000 nodes."""
    from fakecluster.rayside.autoscaler.provider import SimulatedProvider
    from fakecluster.rayside.core.gcs import GcsClient

    ours_in_ticks_s = 0

    def timed(method):
        def call(*args, **kwargs):
            nonlocal ours_in_ticks_s
            began = cpu_s()
            try:
                return method(*args, **kwargs)
            finally:
                ours_in_ticks_s += cpu_s() - began

        return call

    gcs_calls = ("get_cluster_resource_state", "get_all_resource_usage", "report_autoscaling_state")
    for owner, names in {
        GcsClient: (*gcs_calls, "drain_node", "drain_nodes"),
        SimulatedProvider: ("create_node_with_resources_and_labels", "terminate_node"),
    }.items():
        for name in names:
            setattr(owner, name, timed(getattr(owner, name)))

    pools = [Pool("cpu", max_workers=1000, boot_s=60)]
    with FakeCluster(
        pools, autoscaler=autoscaler, idle_timeout_s=60, **NO_LAUNCH_LIMITS
    ) as cluster:
        ticker = cluster._cluster.session.autoscaler
        began, in_ticks_s, ours_in_ticks_s = cpu_s(), ticker.cpu_s, 0
        {"tasks": run_tasks, "jobs": run_jobs}[work](cluster, 1000, 300)
        cluster.advance(600)
        assert len(cluster.events("node_terminated")) == 1000
        assert cluster.nodes() == []
        rays_s = ticker.cpu_s - in_ticks_s - ours_in_ticks_s
        return {"ray_s": rays_s, "ours_s": cpu_s() - began - rays_s}


def requested_nodes(count):
    from ray.autoscaler.sdk import request_resources

    with FakeCluster([Pool("cpu", cpus=16, max_workers=int(count), boot_s=60)]) as cluster:
        began = cpu_s()
        request_resources(num_cpus=16 * int(count))
        cluster.advance(1200)
        assert len(cluster.nodes()) == int(count)
        return cpu_s() - began


def actions(events):
    return [str(event) for event in events if event.kind != "autoscaler_said"]


def quiet_day(autoscaler, mode):
    with FakeCluster(
        [Pool("cpu", boot_s=60)], autoscaler=autoscaler, exact=mode == "exact"
    ) as cluster:
        began = cpu_s()
        run_tasks(cluster, 10, 86400)
        cluster.advance(600)
        return {"cpu_s": cpu_s() - began, "actions": actions(cluster.events())}


def trace(folder, mode):
    """In mode "sampled", every tick runs during 100 windows of five minutes, and is timed.

    The time between the windows gives the cost with skipping. So both costs come from one process,
    and a machine that is faster at one moment than at another favours neither.
    """
    from fakecluster.backends.active import on_simulated_start, open_backend
    from fakecluster.cli.main import main

    worlds, samples, windows_cpu_s = [], [], []

    def sample_every(world, period_s):
        ticker = open_backend().current().session.autoscaler
        marks = ticker.ticks, ticker.cpu_s, cpu_s()

        def end():
            samples.append((ticker.cpu_s - marks[1]) / (ticker.ticks - marks[0]))
            windows_cpu_s.append(cpu_s() - marks[2])
            ticker._exact = False

        ticker._exact = True
        world.changed()
        world.kernel.clock.after(WINDOW_S, end, background=True)
        world.kernel.clock.after(period_s, lambda: sample_every(world, period_s), background=True)

    def watch(world):
        worlds.append(world)
        if mode == "sampled":
            period_s = 35 * 86400 / 100
            world.kernel.clock.after(period_s / 2, lambda: sample_every(world, period_s))

    on_simulated_start.append(watch)
    files = [os.path.join(folder, name) for name in ("cluster.yaml", "openb_pod_list_default.csv")]
    began = cpu_s()
    with contextlib.redirect_stdout(sys.stderr):
        flags = ["--autoscaler", "v2", "--boot", "90s", "--from", "114d"]
        main(["run", *files, *flags], standalone_mode=False)
    [world] = worlds
    ticks = world.now / world.spec.update_interval_s
    share_skipping = 1 - len(samples) * WINDOW_S / world.now
    return {
        "cpu_s": (cpu_s() - began - sum(windows_cpu_s)) / share_skipping,
        "exact_cpu_s": samples and ticks * sum(samples) / len(samples),
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "actions": actions(world.events),
    }


def no_op_tasks(backend, count, workers=0):
    import ray

    head, size = {"CPU": os.cpu_count()}, int(workers)
    pools = [Pool("cpu", min_workers=size, max_workers=size)] if size else []
    with FakeCluster(pools, head_resources=head, autoscaler=None, backend=backend):
        nothing = ray.remote(lambda: None)
        ray.get([nothing.remote() for _ in range(100)])
        began = os.times().elapsed  # inside a cluster, perf_counter is virtual
        ray.get([nothing.remote() for _ in range(int(count))])
        return os.times().elapsed - began


def actors(count, imports=False):
    """Seconds to start actors and to call each. With `imports`, each loads a module of ours."""
    import busy
    import ray

    module = busy if imports else os

    class Member:
        def name(self):
            return module.__name__

    with FakeCluster(head_resources={"CPU": os.cpu_count()}, autoscaler=None):
        kind = ray.remote(Member)
        began = os.times().elapsed
        members = [kind.remote() for _ in range(int(count))]
        ray.get([member.name.remote() for member in members])
        return os.times().elapsed - began


def queued_groups(count):
    from ray.util.placement_group import placement_group, remove_placement_group

    for group in [placement_group([{"CPU": 1}]) for _ in range(count)]:
        group.wait(1000)
        remove_placement_group(group)


def own_memory(count):
    import ray

    nap = ray.remote(lambda seconds: time.sleep(seconds))
    ray.get([nap.options(memory=2**20 + i).remote(1 + i % 7 / 10) for i in range(count)])


def wait_loop(count):
    import ray

    nap = ray.remote(lambda seconds: time.sleep(seconds))
    refs = [nap.remote(1 + i % 7 / 10) for i in range(count)]
    while refs:
        _, refs = ray.wait(refs)


def growth(work, count):
    """CPU seconds for some work and for ten times as much, without the start-up."""

    def seconds(size):
        with FakeCluster([Pool("cpu", cpus=4, memory="64GiB", min_workers=2, max_workers=2)]):
            began = cpu_s()
            globals()[work](size)
            return cpu_s() - began

    seconds(10)
    return [min(seconds(size) for _ in range(3)) for size in (int(count), 10 * int(count))]


if __name__ == "__main__":
    result_file, case, *arguments = sys.argv[1:]
    result = globals()[case](*arguments)
    with open(result_file, "w") as file:
        json.dump(result, file)
