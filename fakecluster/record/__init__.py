"""Immutable accounts of what happened: events, nodes and status."""
