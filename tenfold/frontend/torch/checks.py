"""The checks that PyTorch makes in its kernels, which fake tensors and decompositions leave out.

Those of dtypes and numbers come from running the real op on a few elements. Those of the data
become part of the graph.
"""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import no_python_dispatcher
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from tenfold.frontend.torch.memory import NUMPY_DTYPES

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
# Cut operands may not suit these ops' other arguments, so only an error about dtypes counts.
_TYPED = (
    *(aten.native_layer_norm, aten.native_group_norm, aten.native_batch_norm),
    *(aten._native_batch_norm_legit, aten._native_batch_norm_legit_functional),
    *(aten._native_batch_norm_legit_no_training, aten._batch_norm_no_update),
    *(aten.nll_loss_forward, aten.nll_loss2d_forward, aten.soft_margin_loss),
    *(aten.index_add, aten.index_copy, aten.linalg_cross, aten.trace),
    *(aten.var, aten.std, aten.var_mean, aten.std_mean, aten.cumsum, aten.cumprod),
    *(aten.glu, aten.hardswish, aten.log_sigmoid_forward, aten.max_pool2d_with_indices),
    *(aten.reflection_pad1d, aten.reflection_pad2d, aten.replication_pad1d, aten.replication_pad2d),
)
_ABOUT_DTYPES = re.compile("not implemented for|dtype|scalar type|result type")
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_STATE = threading.local()


def can_rehearse(op: Any) -> bool:
    if op._schema.is_mutable or torch.Tag.nondeterministic_seeded in op.tags:
        return False
    return op.overloadpacket in (*_FILLS, *_SHRINKABLE, *_TYPED) or torch.Tag.pointwise in op.tags


def rehearse(op: Any, /, *args: Any, **kwargs: Any) -> None:
    """Run the real op on small tensors of the same dtypes, and raise what it raises."""
    leaves = tree_leaves((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    is_fill, is_typed = op.overloadpacket in _FILLS, op.overloadpacket in _TYPED
    if any(isinstance(leaf, _SYMBOLS) for leaf in leaves) or not all(
        t.dtype in NUMPY_DTYPES and t.layout == torch.strided and (is_fill or t.is_cpu)
        for t in tensors
    ):
        return

    def shrunk(shape: Any) -> list[int]:
        most = 4 if is_typed else 2  # `cross` takes three components, and `glu` an even number
        return [min(n, most) if isinstance(n, int) else most for n in shape]

    def sample(tensor: Tensor) -> Tensor:  # 0 is an index, and 1 a divisor
        number = not (is_fill or is_typed)
        return torch.full(shrunk(tensor.shape), number, dtype=tensor.dtype, device="cpu")

    if op.overloadpacket in (aten.full, aten.new_full, aten.native_layer_norm):
        args = tuple(shrunk(arg) if isinstance(arg, list | tuple) else arg for arg in args)
    if op.overloadpacket is aten.native_group_norm:
        batch, channels, *image = shrunk(args[0].shape)
        args = (*args[:3], batch, channels, math.prod(image), 1, *args[7:])
    kwargs |= {"device": torch.device("cpu"), "pin_memory": False} if "device" in kwargs else {}
    with _disable_current_modes(), no_python_dispatcher(), torch._C._DisableAutocast():
        args, kwargs = tree_map_only(Tensor, sample, (args, kwargs))
        try:
            op(*args, **kwargs)
        except (RuntimeError, IndexError, ValueError) as error:
            # The program raises for a division by zero, with the user's line.
            if _ABOUT_DTYPES.search(str(error)) if is_typed else str(error) != "ZeroDivisionError":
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


def _pooled_indices(x: Tensor, indices: Tensor, size: list[int], *rest: Any) -> tuple[Any, ...]:
    is_inside = (indices >= 0) & (indices < math.prod(size))
    return x, checked(indices, is_inside, "Found an invalid max index"), size, *rest


def _fitting_value(x: Tensor, *rest: Any) -> tuple[Any, ...]:
    """The last argument is a fill value in a tensor, which PyTorch converts as it does a number."""
    *others, value = rest
    if x.dtype in (value.dtype, torch.bool) or not NUMPY_DTYPES.keys() >= {x.dtype, value.dtype}:
        return x, *rest
    if x.is_floating_point():
        size = value.double().abs()
        fits = ~((size > torch.finfo(x.dtype).max) & (size < math.inf))
    else:
        low, high = torch.iinfo(x.dtype).min, min(torch.iinfo(x.dtype).max, 2**63 - 1)
        number = value.double() if value.is_floating_point() else value.long()
        wraps = low == 0 and not value.is_floating_point()  # as -1 does to 255
        fits = (number >= (-high if wraps else low)) & (number <= high)
    message = f"value cannot be converted to type {x.dtype} without overflow"
    return x, *others, checked(value, fits, message)


# Each gives its op's arguments back, checked.
_DATA_CHECKS: dict[Any, Callable[..., tuple[Any, ...]]] = {
    aten.binary_cross_entropy.default: _probabilities,
    aten.masked_fill.Tensor: _fitting_value,
    aten.index_fill.int_Tensor: _fitting_value,
    aten.max_unpool2d.default: _pooled_indices,
    aten.max_unpool3d.default: _pooled_indices,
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
            if op in _DATA_CHECKS and not is_inner:
                return (decomposition or op)(*_DATA_CHECKS[op](*args), **kwargs)
            return NotImplemented if decomposition is None else decomposition(*args, **kwargs)
        finally:
            _STATE.is_inner = is_inner

    return decompose
