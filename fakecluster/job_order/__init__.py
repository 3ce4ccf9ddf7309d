"""Which of a workload's jobs have to run, and which starts next."""
