"""Random scenarios, run on real Ray and on the simulator, and compared step by step.

Real Ray goes first, and each step is drawn from what it showed after the last. A cluster that does
not come to rest ends its scenario (`observer.py`). The simulator then looks for one run that shows
the same (`matching_run.py`). If there is none, real Ray plays a second, slower take (`verdict.py`).

Launch faults take minutes, so `tests/backends/real` has fixed cases for them. Nested tasks,
`ray.put`, node affinity, `SPREAD` and unequal bundles are left to `tests/contract`.
`tests/tools/diff/test_runs.py` shows that the comparison catches broken simulators.
"""

from fakecluster.sim.kernel import frames

frames.simulate(f"{__name__}.ray_work")
