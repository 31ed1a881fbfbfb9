"""The passes that `tenfold-opt` offers. Users' scripts and saved pipelines rely on these names."""

import dataclasses
import inspect
import re

import pytest

from tenfold.lowering.universe import UNIVERSE

PASSES = {name: factory() for name, factory in UNIVERSE.all_passes.items()}
# Each pass, with its options and their defaults.
PUBLIC = """
tenfold-assign-buffers
tenfold-block-sums
tenfold-contract-buffers
tenfold-cpu-jam-rows
tenfold-cpu-mark-empty
tenfold-cpu-mark-products
tenfold-cpu-mark-serial
tenfold-cpu-mark-short-folds
tenfold-cpu-mark-streams nest_bytes=50331648
tenfold-cpu-matmul vector_bits=256
tenfold-cpu-narrow-counts
tenfold-cpu-tile vector_bits=256
tenfold-cpu-vectorize
tenfold-cuda-blas sm=80
tenfold-cuda-carry-places
tenfold-cuda-chain-scans
tenfold-cuda-compact
tenfold-cuda-defer
tenfold-cuda-forward-pieces
tenfold-cuda-fuse-attention sm=80
tenfold-cuda-fuse-reductions
tenfold-cuda-hoist-loads
tenfold-cuda-hold-rows
tenfold-cuda-key-arg-reductions
tenfold-cuda-map-threads
tenfold-cuda-mark-independent
tenfold-cuda-mark-lone-folds
tenfold-cuda-mark-persistent
tenfold-cuda-mark-scans
tenfold-cuda-mark-serial
tenfold-cuda-mark-splits
tenfold-cuda-matmul sm=80
tenfold-cuda-outline-kernels
tenfold-cuda-outline-persistent
tenfold-cuda-recompute-rows
tenfold-cuda-scan-products
tenfold-cuda-scatters most_pairs=4194304
tenfold-cuda-schedule
tenfold-cuda-specialize
tenfold-cuda-split-folds
tenfold-cuda-split-readers
tenfold-cuda-split-scans
tenfold-cuda-stage-transposes
tenfold-cuda-stretch-loops
tenfold-cuda-tile-attention sm=80
tenfold-cuda-unmerge-rows
tenfold-cuda-unroll-components
tenfold-cuda-vectorize
tenfold-cuda-wrap-scalars
tenfold-form-kernels
tenfold-forward-copies
tenfold-generalize
tenfold-grad
tenfold-hoist
tenfold-hoist-buffers
tenfold-localize
tenfold-lower-kernels
tenfold-mark-splits
tenfold-merge-kernels
tenfold-order-axes
tenfold-split-folds
tenfold-store-values
"""


def test_names_and_options():
    lines = [
        " ".join([name, *(f"{field.name}={field.default!r}" for field in dataclasses.fields(kind))])
        for name, kind in sorted(PASSES.items())
    ]
    assert lines == PUBLIC.strip().split("\n")


@pytest.mark.parametrize("name", sorted(set(PASSES) - {"tenfold-grad"}))
def test_a_docstring_opens_with_the_technique(name):
    first, *_ = inspect.cleandoc(vars(PASSES[name])["__doc__"]).split("\n\n")
    assert re.fullmatch(r"[A-Z][^:\n]+: [^\n]+\.", first)
