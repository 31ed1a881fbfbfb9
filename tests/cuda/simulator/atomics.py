"""The meaning of `tenfold.atomic`."""

import numpy as np

from simulator.memory import View
from simulator.threads import meaning
from simulator.values import Fault
from tenfold.dialect.kernel.atomic import AtomicOp


@meaning(AtomicOp)
def _atomic(launch, op, value, buffer, *rest):
    is_made = op.condition is None or rest[0].trusted(launch.active, "an atomic")
    with launch.only(is_made):
        if launch.active.any():
            _write(launch, op, value, buffer)


def _write(launch, op, value, buffer):
    terms = op.address.terms
    strides = [s if isinstance(s, int) else launch.values[s].data for s, _ in terms]
    indices = [launch.values[index] for _, index in terms]
    # An address has no extents, so only the buffer bounds it.
    name, sizes = f"%{op.buffer.name_hint or 'buffer'}", [np.inf] * len(terms)
    view = View(name, buffer, np.array([op.address.constant]), sizes, strides)
    if op.combiner is None:
        launch.store(view, indices, value, _one_for_each_element(launch, view, indices, value))
    else:
        launch.store(view, indices, value, combine=getattr(np, op.combiner))


def _one_for_each_element(launch, view, indices, value):
    """A mask of threads. Those that it leaves out must agree with them, to the bit."""
    threads = launch.numbers[launch.active]
    positions, data = (
        np.broadcast_to(array, launch.numbers.shape)[threads]
        for array in (view.locate([index.data for index in indices], launch.active), value.data)
    )
    _, firsts, groups = np.unique(positions, return_index=True, return_inverse=True)
    if data[firsts][groups].tobytes() != data.tobytes():
        raise Fault(f"two threads store different values to one element of {view.name}")
    return np.isin(launch.numbers, threads[firsts])
