"""Passes on the tensor stage, which settle what goes through memory before any kernel is formed.

localize.py        no tensor crosses from one block to another
forward_copies.py  copy propagation
materialize.py     which values are stored, and which are computed where they are used
check_bounds.py    checks that make IR from a file safe to run; not in any pipeline
"""
