"""Indexing: subscripts, read and written, and the functions that take or count elements.

taking.py       `take`, `put`, `flat` and other functions that are written as subscripts
subscripts.py   `array[key]` and `ufunc.at`, as views, gathers and scatters
keys.py         splits a key into a view and index arrays
selections.py   `x[mask]`, which is not compacted until its length is needed
nonzero.py      `nonzero` and `bincount`, whose lengths are run-time extents
"""
