"""Snapshots that a running job saves by itself."""
