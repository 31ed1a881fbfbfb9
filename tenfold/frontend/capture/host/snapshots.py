"""Snapshots: the state of Python objects, saved to be compared or put back."""

import pickle
import random
import types
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfold.frontend.capture.inputs.kinds import attributes_of
from tenfold.runtime.arrays.tensor_data import TensorData
from tenfold.runtime.cuda.arrays import DeviceArray

GENERATORS = (
    *(np.random.Generator, np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence),
    random.Random,
)
CONTAINERS = (list, dict, set, deque, bytearray)
GLOBAL_GENERATORS = (np.random.rand.__self__, random.seed.__self__)  # type: ignore[attr-defined]

_LEAVES = (type, types.ModuleType, types.FunctionType, *GENERATORS)


@dataclass(frozen=True)
class Remade:
    """A record that a restart may make anew. Only a new one needs the old one's attributes."""

    record: Any


def state_of(holder: Any) -> Any:
    """A copy of what an array, a generator or a container holds itself. None for any other."""
    if isinstance(holder, np.ndarray):
        return np.array(holder, subok=False)
    if type(holder) is Remade:
        return holder.record, attributes_of(holder.record)
    if isinstance(holder, DeviceArray):
        return holder.to_host()
    if isinstance(holder, np.random.RandomState):
        return holder.get_state(legacy=False)
    if isinstance(holder, np.random.Generator | np.random.BitGenerator):
        return _bits_of(holder).state, state_of(_bits_of(holder).seed_seq)
    if isinstance(holder, np.random.SeedSequence):  # it counts what it has spawned
        return holder.state
    if isinstance(holder, random.Random) and not isinstance(holder, random.SystemRandom):
        return holder.getstate()
    if isinstance(holder, dict):
        return list(holder.items())
    return list(holder) if isinstance(holder, CONTAINERS) else None


def restore(holder: Any, state: Any) -> None:
    """The reverse of `state_of`."""
    if type(holder) is Remade:
        for name, value in state[1] if holder.record is not state[0] else ():
            object.__setattr__(holder.record, name, value)
        return
    if state is None or is_in_state(holder, state):  # it may be read-only
        return
    if isinstance(holder, np.ndarray):
        np.ndarray.view(holder, np.ndarray)[...] = state
    elif isinstance(holder, DeviceArray):
        holder.copy_from_host(state)
    elif isinstance(holder, np.random.RandomState):
        holder.set_state(state)
    elif isinstance(holder, np.random.Generator | np.random.BitGenerator):
        _bits_of(holder).state = state[0]
        restore(_bits_of(holder).seed_seq, state[1])
    elif isinstance(holder, np.random.SeedSequence):
        np.random.SeedSequence.__init__(holder, **state)
    elif isinstance(holder, random.Random):
        holder.setstate(state)
    else:
        holder.clear()
        is_keyed = isinstance(holder, dict | set)
        (holder.update if is_keyed else holder.extend)(
            dict(state) if isinstance(holder, dict) else state
        )


def is_in_state(holder: Any, state: Any) -> bool:
    now = (
        np.ndarray.view(holder, np.ndarray) if isinstance(holder, np.ndarray) else state_of(holder)
    )
    if isinstance(now, np.ndarray):
        return now.tobytes() == state.tobytes()
    if isinstance(holder, dict):
        return [*map(_ids, now)] == [*map(_ids, state)]
    return (
        _ids(now) == _ids(state) if type(now) is list else pickle.dumps(now) == pickle.dumps(state)
    )


def _bits_of(generator: Any) -> Any:
    return getattr(generator, "bit_generator", generator)


def _ids(items: Any) -> list[int]:
    return list(map(id, items))


def reachable(root: Any) -> Iterator[Any]:
    """A value, and all that its items and attributes lead to."""
    pending, seen = [root], {id(root)}
    for value in pending:
        yield value
        if isinstance(value, TensorData):
            parts: list[Any] = [value._memory]
        elif isinstance(value, dict):
            parts = list(value.values())
        elif isinstance(value, list | tuple | deque):
            parts = list(value)
        elif isinstance(value, np.ndarray) and value.dtype == object:
            parts = list(value.flat)
        else:
            parts = []
        if type(value).__dictoffset__ and not isinstance(value, _LEAVES):
            parts.append(object.__getattribute__(value, "__dict__"))
        for part in parts:
            if id(part) not in seen and type(part) not in (int, float, str):
                seen.add(id(part))
                pending.append(part)


class Snapshot:
    """The state of all that a value leads to, of the kinds that `wanted` accepts."""

    def __init__(self, root: Any, wanted: Callable[[Any], bool] = lambda _: True) -> None:
        states = ((holder, state_of(holder)) for holder in filter(wanted, reachable(root)))
        self._states = [pair for pair in states if pair[1] is not None]

    @property
    def has_changed(self) -> bool:
        return not all(is_in_state(*pair) for pair in self._states)

    def restore(self) -> None:
        for pair in self._states:
            restore(*pair)
