"""Transformations of a function, while it is traced. Each becomes an op that a pass expands.

differentiation.py   `grad`: varies the arguments, calls the function, and emits `tenfold.grad`
variables.py         one array or number whose gradient is asked for
"""
