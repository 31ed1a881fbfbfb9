"""The table from ATen ops to the dialect. Each file adds the rules for one family of ops.

table.py        what a rule is, and how one is registered
pointwise.py    elementwise ops
reductions.py   reductions, scans and pooling
products.py     matrix products
indexing.py     gathers and scatters
views.py        views, creation and concatenation
"""

# ruff: noqa: F401
from tenfold.frontend.torch.aten import indexing, pointwise, products, reductions, views
