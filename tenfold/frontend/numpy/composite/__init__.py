"""Composite functions: those of NumPy and SciPy that are written in terms of the other families.

conveniences.py   elementwise functions that are not ufuncs
sampling.py       grids, and searching, interpolating and differentiating on them
special.py        `sinc`, `logsumexp` and the softmaxes
along_axis.py     `apply_along_axis`
"""
