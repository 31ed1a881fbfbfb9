"""Scans (prefix sums) that many blocks share. A short one is left to one thread group.

look_back.py      long rows, in one pass, by decoupled look-back
split_scans.py    columns and small arrays, in two passes: reduce, then scan
compaction.py     `nonzero`, as a scan and predicated stores
scan_products.py  a product that must keep its order, taken from a scan
"""
