"""The meaning of the ops of a single-pass scan. Their terms are combined in order."""

import numpy as np

from simulator.threads import meaning
from simulator.values import Fault, Value, refuse_poison
from tenfold.dialect.target.gpu import WARP
from tenfold.dialect.target.scans import LookBackOp, TicketOp, WarpScanOp, state_per_tile
from tenfold.lowering.transforms.loops import running_start


def _require_zeros(state, count):
    refuse_poison(state.poison[:count], "the state of a scan")
    if state.length < count or state.elements[:count].any():
        raise Fault(f"the state of a scan must start as {count} zeros")


def _by_warp(launch, value):
    """A row for each warp, with its threads' lanes one after another."""
    data = value.trusted(launch.active, "a scan")
    lanes = np.broadcast_to(data, (*data.shape[:-1], len(launch.numbers)))
    return lanes.T.reshape(len(launch.numbers) // WARP, -1)


def _running(op, terms):
    """Along the last axis. Floats are widened, since the real grouping is a tree."""
    wide = terms.astype(np.float64) if terms.dtype.kind in "fV" else terms
    ufunc = getattr(np, op.combiner.data)
    return ufunc.accumulate(wide, axis=-1, dtype=wide.dtype).astype(terms.dtype)


@meaning(TicketOp)
def _ticket(launch, op, state):
    """Blocks may start in any order, so here the last is first."""
    launch.require_together(op, launch.block_size)
    _require_zeros(state, 1)
    return Value(launch.blocks - 1 - launch.block)


@meaning(LookBackOp)
def _look_back(launch, op, value, state, row, tile, tiles):
    launch.require_together(op, launch.block_size)
    dtype, warps = value.data.dtype, launch.block_size // WARP
    _require_zeros(state, 1 + launch.blocks * state_per_tile(dtype))
    own = (row.data * tiles.data + tile.data) * warps + launch.thread // WARP
    if sorted(own[::WARP]) != list(range(launch.blocks * warps)):
        raise Fault("the blocks of a scan must take each tile once")
    totals = np.empty(launch.blocks * warps, dtype)
    totals[own[::WARP]] = _running(op, _by_warp(launch, value))[:, -1]
    totals = totals.reshape(-1, tiles.data.item() * warps)
    start = np.full((len(totals), 1), running_start(op.combiner.data, dtype))
    return Value(_running(op, np.hstack([start, totals[:, :-1]])).ravel()[own])


@meaning(WarpScanOp)
def _warp_scan(launch, op, start, terms):
    launch.require_together(op, WARP)
    running = _running(op, np.hstack([_by_warp(launch, start)[:, :1], _by_warp(launch, terms)]))
    by_thread = running[:, 1:].reshape(len(launch.numbers), *terms.data.shape[:-1]).T
    return [Value(by_thread), Value(running[:, -1].repeat(WARP))]
