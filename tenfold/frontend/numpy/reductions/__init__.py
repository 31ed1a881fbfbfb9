"""Reductions and scans.

statistics.py         means, variances and covariances
functions.py          the ufuncs' methods, and `sum`, `argmax`, `cumsum` and their like
framework.py          what they share: `axis`, `keepdims`, `where` and `out`
ordered_products.py   `prod` and `cumprod` of floats, which overflow where NumPy's do
"""
