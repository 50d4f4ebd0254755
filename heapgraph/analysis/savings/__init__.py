"""Finds memory that a job holds for no purpose, in one snapshot."""
