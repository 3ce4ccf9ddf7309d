"""Starts many clusters in one process, and prints what the process holds as it goes."""

import argparse
import gc
import threading
import time

import psutil
import ray

from fakecluster import FakeCluster, Pool


@ray.remote
class Resident:
    async def ready(self):
        return True


def use_a_cluster(number):
    pools = [Pool(f"pool{number}", cpus=2)]
    with FakeCluster(pools, autoscaler=("v1", "v2")[number % 2], seed=number):
        _running = ray.remote(lambda: time.sleep(3600)).remote()
        ray.get(Resident.remote().ready.remote())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", type=int, default=2000)
    count, process = parser.parse_args().clusters, psutil.Process()
    print("clusters  threads  descriptors  objects     MiB")
    for number in range(1, count + 1):
        use_a_cluster(number)
        if number % max(1, count // 10) == 0:
            gc.collect()
            mib = process.memory_info().rss / 2**20
            held = f"{threading.active_count():8} {process.num_fds():12} {len(gc.get_objects()):8}"
            print(f"{number:8} {held} {mib:7.1f}", flush=True)
