"""Arrays of other libraries, whose memory a Tensor can share."""

from typing import Any

import numpy as np

from tenfold.runtime.arrays import cuda_interface, dlpack
from tenfold.runtime.arrays.memory import Memory, as_dtype

_PLAIN = frozenset({np.ndarray, int, float, bool, complex, str, slice, tuple, list, type(None)})
_ARITHMETIC = ("__array_ufunc__", "__array_function__", "__add__", "__mul__", "__pow__")


def is_tensor_like(value: Any) -> bool:
    """A Tensor, or an array that is not NumPy's. Asking runs none of the value's own code."""
    kind = type(value)
    if kind in _PLAIN or issubclass(kind, np.ndarray | np.generic | type):
        return False
    return (
        hasattr(kind, "__dlpack__")
        or hasattr(kind, "__cuda_array_interface__")
        or "__cuda_array_interface__" in _own_attributes(value)
    )


def _own_attributes(value: Any) -> Any:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return ()


def changes_arithmetic(kind: type[np.ndarray]) -> bool:
    """Whether a subclass overrides arithmetic, as a masked array or `np.matrix` does."""
    subclasses = kind.__mro__[: kind.__mro__.index(np.ndarray)]
    return any(name in vars(base) for base in subclasses for name in _ARITHMETIC)


def shared_memory(source: Any) -> Memory:
    if isinstance(source, np.ndarray):  # DLPack could not carry every dtype and stride
        if changes_arithmetic(type(source)):
            raise TypeError(
                f"a {type(source).__name__} changes what arithmetic means, and cannot become a "
                "Tensor. Pass a plain ndarray, from np.asarray(...) or .filled(...)."
            )
        as_dtype(source.dtype)
        return source.view(np.ndarray)  # a new array, whose shape nobody else can set
    if hasattr(source, "__dlpack__") or dlpack.is_capsule(source):
        return dlpack.import_memory(source)
    if hasattr(source, "__cuda_array_interface__"):
        return cuda_interface.import_memory(source)
    raise TypeError(
        f"a {type(source).__name__} offers neither __dlpack__ nor __cuda_array_interface__. "
        "Copy it with tenfold.tensor(...)."
    )
