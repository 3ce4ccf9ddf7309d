"""Where a cluster runs: simulated or on real Ray, behind one protocol."""
