"""Subscripts, read and written, and the functions that take or count elements."""
