"""Reads 64-bit ELF programs and libraries, in this process and in others."""
