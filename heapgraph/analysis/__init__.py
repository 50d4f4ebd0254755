"""Answers questions about a snapshot's graph. Nothing here touches a live object.

`index`, `source`, `paths` and `cuts` are shared. Each other folder answers one question. docs/how-
it-works.md has the glossary.
"""
