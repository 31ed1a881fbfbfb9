"""Captures Python's control flow: a function is rewritten to hand its bodies to a runtime."""
