"""Each module's `cases()` yields a label, a plain NumPy function and its arguments."""
