"""Watches a simulated world and makes its RunRecord, for the commands and the plugin."""
