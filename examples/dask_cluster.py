"""Compiled functions on Dask's distributed scheduler, checked against NumPy.

    pip install 'dask[array,distributed]'
    python examples/dask_cluster.py [SCHEDULER_ADDRESS]

With no address it starts two workers on this machine. A cluster's workers need tenfold installed,
but not this file.
"""

import sys

import dask.array as da
import numpy as np
from dask.distributed import Client

import tenfold

RATE, STEPS = 0.2, 8


@tenfold.compile
def softmax(x):
    """A block holds whole rows, so it needs nothing from the others."""
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@tenfold.compile
def diffuse(heat):
    """Heat moves one cell in each step, so a block needs a border of STEPS cells."""
    heat = heat.copy()  # other tasks share the block
    for _ in range(STEPS):
        around = heat[:-2, 1:-1] + heat[2:, 1:-1] + heat[1:-1, :-2] + heat[1:-1, 2:]
        heat[1:-1, 1:-1] += RATE * (around - 4 * heat[1:-1, 1:-1])
    return heat


def connect(address=None):
    if address is not None:
        return Client(address)
    # tenfold has threads of its own, so one task at a time keeps a worker's cores busy.
    return Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


def main(address=None):
    with connect(address):
        # The workers make the blocks. With `meta`, Dask need not try each function on empty arrays.
        grid = da.random.default_rng(0).random((1000, 1200), chunks=(250, 400)).persist()
        meta = np.empty((0, 0))
        weights = grid.rechunk({1: -1}).map_blocks(softmax, meta=meta)
        heat = grid.map_overlap(diffuse, depth=STEPS, boundary="none", meta=meta)
        # This grid is small enough to fetch. A large one would go to a file, as with `to_zarr`.
        whole, weights, heat = da.compute(grid, weights, heat)

    np.testing.assert_allclose(weights, softmax.__wrapped__(whole), rtol=1e-13)
    print(f"map_blocks: the softmax of {grid.npartitions} blocks matches NumPy's")
    np.testing.assert_array_equal(heat, diffuse.__wrapped__(whole))
    print(f"map_overlap: {STEPS} steps of diffusion match NumPy's, bit for bit")


if __name__ == "__main__":
    main(*sys.argv[1:])
