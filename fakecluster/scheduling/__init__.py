"""Policies that decide which job runs next, and where."""
