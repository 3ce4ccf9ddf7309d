"""Print arrivals.csv: a made-up day of jobs, busiest in the early afternoon."""

import math
import random

DAY_S = 86400
PEAK_JOBS_PER_HOUR = 24
# kind: share of the jobs, median seconds, CPUs, GPUs, memory
KINDS = {
    "query": (0.5, 90, 4, 0, "8GB"),
    "etl": (0.25, 420, 16, 0, "48GB"),
    "tune": (0.25, 600, 4, 1, "16GB"),
}


def arrival_times_s(dice):
    """A Poisson process whose rate falls from its peak at 14:00 to a tenth of that at 02:00."""
    time_s = 0
    while (time_s := time_s + dice.expovariate(PEAK_JOBS_PER_HOUR / 3600)) < DAY_S:
        if dice.random() < 0.55 + 0.45 * math.cos(2 * math.pi * (time_s / DAY_S - 14 / 24)):
            yield time_s


def main():
    dice = random.Random(1)
    print("name,submit_s,duration_s,cpus,gpus,memory")
    for number, time_s in enumerate(arrival_times_s(dice), start=1):
        [kind] = dice.choices(list(KINDS), [share for share, *_ in KINDS.values()])
        _, median_s, cpus, gpus, memory = KINDS[kind]
        duration_s = dice.lognormvariate(math.log(median_s), 0.6)
        print(f"{kind}-{number},{time_s:.0f},{duration_s:.0f},{cpus},{gpus},{memory}")


if __name__ == "__main__":
    main()
