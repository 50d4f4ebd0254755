"""Assertions that code does not leak."""
