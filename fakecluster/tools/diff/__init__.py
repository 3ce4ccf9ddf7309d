"""Random scenarios, run on real Ray and on the simulator, and compared step by step."""
