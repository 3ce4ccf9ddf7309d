"""The only package that touches Ray's private API."""
