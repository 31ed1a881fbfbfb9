"""The table from ATen ops to the dialect. Each file adds the rules for one family of ops."""

from tenfold.frontend.torch.aten import (
    creation,
    indexing,
    pointwise,
    pooling,
    products,
    reductions,
    views,
)
from tenfold.frontend.torch.aten.table import RULES, rule_for

__all__ = [
    "RULES",
    "creation",
    "indexing",
    "pointwise",
    "pooling",
    "products",
    "reductions",
    "rule_for",
    "views",
]
