"""Measures where the process's resident memory is."""
