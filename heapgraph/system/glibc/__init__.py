"""Reads the private data of glibc: malloc's arenas and blocks, and the records of threads."""
