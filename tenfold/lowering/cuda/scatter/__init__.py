"""Scatters in parallel, with the results that NumPy's order gives, the same on every run.

parallelize.py  the pass, and an algorithm for each combiner and size
fixed_point.py  sums of floats, added as integers
steps.py        a scatter's parts, and building the kernels that replace it
"""
