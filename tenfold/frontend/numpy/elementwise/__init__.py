"""The ufuncs: NumPy's rules for calling one (`ufuncs.py`), and each one's formula."""
