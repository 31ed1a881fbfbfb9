"""The commands `tenfold` and `tenfold-opt`."""
