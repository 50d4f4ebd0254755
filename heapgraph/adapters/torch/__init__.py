"""Reads torch's live objects. Nothing here imports torch before the program has."""
