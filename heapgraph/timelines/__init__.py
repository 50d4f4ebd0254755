"""Reads the snapshots that a job has left in a directory, process by process."""
