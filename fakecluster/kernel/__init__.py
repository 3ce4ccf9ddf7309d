"""The virtual clock, the strands that run on it, and seeded randomness."""
