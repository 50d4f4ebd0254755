"""Reads torch's objects through its Python API, where they cannot be read from memory."""
