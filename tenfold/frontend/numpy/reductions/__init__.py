"""Reductions and scans: the shared framework, the ufuncs' methods, and the named functions."""
