"""Completes the walk's picture of Python objects: roots, namespaces, finalizers and counts."""
