"""Finds a function's syntax tree, analyses it and rewrites it. Nothing here knows of arrays."""
