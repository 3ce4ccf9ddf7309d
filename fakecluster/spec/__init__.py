"""What users describe: pools, faults and workloads. Plain data, with no Ray."""
