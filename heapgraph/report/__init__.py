"""Answers as pages, drawings and the files of other tools."""
