"""Runs a hooked copy of a function, and guards everything that it reads from outside."""
