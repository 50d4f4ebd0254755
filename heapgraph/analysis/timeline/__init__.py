"""Follows memory through a series of snapshots."""
