"""Where a cluster runs: simulated or on real Ray, behind one protocol."""

from fakecluster.sim.patching import callers

callers.keep_real_time(__name__)
