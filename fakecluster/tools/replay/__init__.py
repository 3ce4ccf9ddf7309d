"""Workloads played on a simulated cluster, alone or side by side."""
