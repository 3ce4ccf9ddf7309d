"""On the PYTHONPATH of child processes, so its modules have names that shadow nothing else."""
