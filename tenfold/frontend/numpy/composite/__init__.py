"""NumPy's and SciPy's functions that are written in terms of the other families."""
