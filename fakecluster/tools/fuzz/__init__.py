"""Searches random scenarios for broken invariants."""
