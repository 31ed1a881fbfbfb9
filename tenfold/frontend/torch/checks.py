"""The checks that PyTorch makes in its kernels, which fake tensors and decompositions leave out.

Those of dtypes and numbers come from running the real op on a few elements. Those of the data
become part of the graph.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import no_python_dispatcher
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from tenfold.frontend.torch.dtypes import NUMPY_DTYPES

aten = torch.ops.aten

# These convert a number to their result's dtype, in the same way on every device.
_FILLS = (
    *(aten.fill, aten.full_like, aten.scalar_tensor, aten.full, aten.new_full),
    *(aten.masked_fill, aten.index_fill, aten.scatter),
)
# Like those and the pointwise ops, they take operands that are cut to two elements along each axis.
_SHRINKABLE = (
    *(aten._softmax, aten._log_softmax, aten.argmax, aten.argmin, aten.heaviside),
    *(aten.gelu, aten.silu, aten.celu, aten.elu, aten.softplus, aten.hardtanh, aten.threshold),
    *(aten.binary_cross_entropy, aten.smooth_l1_loss, aten.huber_loss, aten.mse_loss),
    *(aten.dot, aten.mv, aten.mm, aten.bmm, aten.addmv),
)
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_STATE = threading.local()


def can_rehearse(op: Any) -> bool:
    if op._schema.is_mutable or torch.Tag.nondeterministic_seeded in op.tags:
        return False
    return op.overloadpacket in (*_FILLS, *_SHRINKABLE) or torch.Tag.pointwise in op.tags


def rehearse(op: Any, /, *args: Any, **kwargs: Any) -> None:
    """Run the real op on small tensors of the same dtypes, and raise what it raises."""
    leaves = tree_leaves((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    is_fill = op.overloadpacket in _FILLS
    if any(isinstance(leaf, _SYMBOLS) for leaf in leaves) or not all(
        t.dtype in NUMPY_DTYPES and t.layout == torch.strided and (is_fill or t.is_cpu)
        for t in tensors
    ):
        return

    def shrunk(shape: Any) -> list[int]:
        return [min(n, 2) if isinstance(n, int) else 2 for n in shape]

    def sample(tensor: Tensor) -> Tensor:  # 0 is an index, and 1 a divisor
        return torch.full(shrunk(tensor.shape), not is_fill, dtype=tensor.dtype, device="cpu")

    if op.overloadpacket in (aten.full, aten.new_full):
        args = tuple(shrunk(arg) if isinstance(arg, list | tuple) else arg for arg in args)
    kwargs |= {"device": torch.device("cpu"), "pin_memory": False} if "device" in kwargs else {}
    with _disable_current_modes(), no_python_dispatcher(), torch._C._DisableAutocast():
        args, kwargs = tree_map_only(Tensor, sample, (args, kwargs))
        try:
            op(*args, **kwargs)
        except RuntimeError as error:
            if str(error) != "ZeroDivisionError":  # the program raises that, with the user's line
                raise


def require_fit(number: Any, like: Tensor) -> None:
    """Raise as PyTorch does where a tensor of this dtype cannot be filled with the number."""
    if isinstance(number, int | float):
        rehearse(aten.full_like.default, like, number)


@torch.library.custom_op("tenfold::checked", mutates_args=())
def checked(x: Tensor, condition: Tensor, message: str) -> Tensor:
    """`x`, if the condition holds everywhere. An assertion with no result could be dropped."""
    if not condition.all():
        raise RuntimeError(message)
    return x.clone()


checked.register_fake(lambda x, condition, message: torch.empty_like(x))
CHECKED = torch.ops.tenfold.checked.default


def _probabilities(x: Tensor, target: Tensor, *rest: Any) -> tuple[Any, ...]:
    message = "all elements of {} should be between 0 and 1"
    pairs = (("input", x), ("target", target))
    return *(checked(p, (p >= 0) & (p <= 1), message.format(name)) for name, p in pairs), *rest


def _pooled_places(x: Tensor, places: Tensor, size: list[int], *rest: Any) -> tuple[Any, ...]:
    is_inside = (places >= 0) & (places < math.prod(size))
    return x, checked(places, is_inside, "Found an invalid max index"), size, *rest


# Each gives its op's arguments back, checked.
_DATA_CHECKS: dict[Any, Callable[..., tuple[Any, ...]]] = {
    aten.binary_cross_entropy.default: _probabilities,
    aten.max_unpool2d.default: _pooled_places,
    aten.max_unpool3d.default: _pooled_places,
}


def with_checks(op: Any, decomposition: Callable[..., Any] | None) -> Callable[..., Any]:
    """The decomposition, after eager mode's checks. With none, the op stays as it is."""
    is_rehearsed = can_rehearse(op)

    def decompose(*args: Any, **kwargs: Any) -> Any:
        # Eager mode never runs the ops that another is broken into.
        is_inner, _STATE.is_inner = getattr(_STATE, "is_inner", False), True
        try:
            if is_rehearsed and not is_inner:
                rehearse(op, *args, **kwargs)
            if op in _DATA_CHECKS:
                args = _DATA_CHECKS[op](*args)
            return NotImplemented if decomposition is None else decomposition(*args, **kwargs)
        finally:
            _STATE.is_inner = is_inner

    return decompose
