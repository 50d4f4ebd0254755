"""Stores the code that has run, in which a later question looks for the line that made a store."""
