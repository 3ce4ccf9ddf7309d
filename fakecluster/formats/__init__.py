"""Readers that turn files into specs."""
