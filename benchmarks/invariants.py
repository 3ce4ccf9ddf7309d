"""What the invariants cost, in CPU time: the best of two runs without them, and with them."""

import time

from fakecluster import FakeCluster, Pool
from fakecluster.backends.active import using_backend

TASKS, NODES = 100_000, 1_000
NO_LAUNCH_LIMITS = {
    "AUTOSCALER_MAX_LAUNCH_BATCH": NODES,
    "AUTOSCALER_MAX_CONCURRENT_LAUNCHES": NODES,
}


def many_tasks(invariants):
    import ray

    with FakeCluster([Pool("cpu", cpus=16, max_workers=4)], invariants=invariants):
        nothing = ray.remote(lambda: None)
        ray.get([nothing.remote() for _ in range(TASKS)])


def many_nodes(invariants):
    import ray

    with FakeCluster(
        [Pool("cpu", max_workers=NODES, boot_s=30)],
        autoscaler="v1",
        upscaling_speed=NODES,
        autoscaler_env=NO_LAUNCH_LIMITS,
        invariants=invariants,
    ) as cluster:
        sleep = ray.remote(lambda: time.sleep(100))
        ray.get([sleep.remote() for _ in range(NODES)])
        cluster.advance(600)


def cpu_s(run, invariants):
    started_s = time.process_time()
    run(invariants)
    return time.process_time() - started_s


if __name__ == "__main__":
    with using_backend("simulated"):
        with FakeCluster():
            pass  # imports
        for name, run in ((f"{TASKS:,} tasks", many_tasks), (f"{NODES:,} nodes", many_nodes)):
            pairs = [(cpu_s(run, False), cpu_s(run, True)) for _ in range(2)]
            off_s, on_s = map(min, zip(*pairs, strict=True))
            print(f"{name}: {off_s:.1f} s without, {on_s:.1f} s with ({on_s / off_s - 1:+.0%})")
