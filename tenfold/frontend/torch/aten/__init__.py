"""The table from ATen ops to the dialect. Each file adds the rules for one family of ops."""

# ruff: noqa: F401
from tenfold.frontend.torch.aten import indexing, pointwise, products, reductions, views
