"""Reversible patches that put Python's time, threads and event loops on the kernel."""
