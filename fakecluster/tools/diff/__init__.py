"""Random scenarios, run on real Ray and on the simulator, and compared step by step."""

from fakecluster.sim.kernel import frames

frames.simulate(f"{__name__}.ray_work")
