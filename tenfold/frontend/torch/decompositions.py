"""The ops that AOTAutograd breaks into simpler ones, before it splits forward from backward.

Most of these decompositions are PyTorch's. Ours are for where those would not fuse.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._inductor import inductor_prims

from tenfold.frontend.torch import attention
from tenfold.frontend.torch.aten.table import RULES, rule_for
from tenfold.frontend.torch.checks import can_rehearse, with_checks
from tenfold.frontend.torch.memory import memory_order

aten = torch.ops.aten

# Beyond those that lead to PyTorch's "core" set of ops.
_ALSO_DECOMPOSED = (
    *(aten._softmax, aten._log_softmax, aten.gelu, aten.elu, aten.hardtanh, aten.leaky_relu),
    *(aten.native_layer_norm, aten.native_group_norm, aten.native_batch_norm),
    *(aten._native_batch_norm_legit, aten._native_batch_norm_legit_functional),
    *(aten._native_batch_norm_legit_no_training, aten._batch_norm_no_update),
    *(aten._batch_norm_with_update_functional, aten.batch_norm_backward),
    *(aten.linalg_vector_norm, aten.dist, aten.permute_copy, aten.unbind_copy),
)
# PyTorch has one good kernel for each, and the decomposition would be a slow scatter.
_KEPT_WHOLE = (
    *(aten.avg_pool2d_backward, aten.upsample_nearest2d_backward, aten._embedding_bag),
    *(aten.col2im, aten.bernoulli, aten.isin),
)
_ADDMV = get_decompositions([aten.addmv])[aten.addmv.default]
_NONE, _MEAN = 0, 1  # a loss's `reduction`


def _class_axis(scores: Tensor) -> int:
    return min(scores.ndim - 1, 1)


def _picked(
    scores: Tensor, target: Tensor, weight: Tensor | None, ignored: int
) -> tuple[Tensor, Tensor]:
    """Whether each score is its sample's target, and each sample's weight.

    Comparing where PyTorch gathers and scatters lets a loss fuse with the softmax before it.
    """
    axis = _class_axis(scores)
    count, is_kept = scores.shape[axis], target != ignored
    weights = scores.new_ones(count) if weight is None else weight
    # This lookup also raises the IndexError for a target that is no class.
    chosen = weights.index_select(0, torch.where(is_kept, target, 0).flatten().long())
    classes = torch.arange(count, device=scores.device).view(count, *[1] * (scores.ndim - axis - 1))
    is_target = torch.where(is_kept, target.long(), -1).unsqueeze(axis) == classes
    return is_target, torch.where(is_kept, chosen.view(target.shape), 0)


def nll_loss_forward(
    scores: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    if scores.ndim == 1:
        target = target.reshape(())
    is_target, weights = _picked(scores, target, weight, ignore_index)
    losses = torch.where(is_target, -scores, 0).sum(_class_axis(scores)) * weights
    if reduction == _NONE and scores.ndim > 1:
        return losses, scores.new_zeros(())
    total = weights.sum()
    return losses.sum() / total if reduction == _MEAN else losses.sum(), total


def nll_loss_backward(
    grad: Tensor,
    scores: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    if scores.ndim == 1:
        target = target.reshape(())
    is_target, weights = _picked(scores, target, weight, ignore_index)
    slopes = -weights * (grad / total_weight if reduction == _MEAN else grad)
    return torch.where(is_target, slopes.unsqueeze(_class_axis(scores)), 0)


def addmv(x: Tensor, matrix: Tensor, vector: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """With an `alpha` of zero, even a NaN in the product is ignored."""
    if isinstance(alpha, int | float) and not alpha:
        matrix, vector = matrix[:, :0], vector[:0]
    return _ADDMV(x, matrix, vector, beta=beta, alpha=alpha)


def native_dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """PyTorch draws the mask, which depends on no values and so does not end a region."""
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    blank = torch.empty_permuted(x.shape, memory_order(x), dtype=torch.bool, device=x.device)
    mask = aten.bernoulli.p(blank, 1 - p)
    return x * mask * (0 if p == 1 else 1 / (1 - p)), mask


def _for_each(function: Callable[..., Tensor], /, *args: Any, **kwargs: Any) -> list[Tensor]:
    """Optimisers use `_foreach` ops to save launches, as one compiled program does anyway."""
    count = next(len(arg) for arg in args if isinstance(arg, list | tuple))
    lists = [arg if isinstance(arg, list | tuple) else [arg] * count for arg in args]
    return [function(*operands, **kwargs) for operands in zip(*lists, strict=True)]


_SAME_NAME = (
    *("add", "sub", "mul", "div", "pow", "lerp"),
    *("neg", "abs", "sign", "sqrt", "rsqrt", "reciprocal"),
)
_FOR_EACH: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME},
    **dict.fromkeys(("maximum", "clamp_min"), torch.clamp_min),
    **dict.fromkeys(("minimum", "clamp_max"), torch.clamp_max),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "copy": aten.copy.default,
}


def _for_each_decompositions() -> Iterator[tuple[Any, Callable[..., Any]]]:
    for name, function in _FOR_EACH.items():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in packet.overloads():
            # This overload of `addcmul` and `addcdiv` has a number for each tensor, in a tensor.
            if not overload.endswith("out") and (overload != "Tensor" or "addc" not in name):
                yield getattr(packet, overload), partial(_for_each, function)


_OURS: dict[Any, Callable[..., Any]] = {
    aten.nll_loss_forward.default: nll_loss_forward,
    aten.nll_loss2d_forward.default: nll_loss_forward,
    aten.nll_loss_backward.default: nll_loss_backward,
    aten.nll_loss2d_backward.default: nll_loss_backward,
    inductor_prims.fma: lambda a, b, c: a * b + c,  # Dynamo writes `addcmul_` with it
    aten.addmv.default: addmv,
    aten.native_dropout.default: native_dropout,
    aten._scaled_dot_product_flash_attention_for_cpu.default: attention.forward,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: attention.backward,
    aten._safe_softmax.default: attention.safe_softmax,
    aten._native_multi_head_attention.default: attention.multi_head,
    aten._transformer_encoder_layer_fwd.default: attention.encoder_layer,
}

# The min-cut partitioner only knows that it may repeat these under their core names.
_RENAMED = (aten.transpose, aten.t, aten._unsafe_view, aten.detach, aten.unbind)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    offered = {**dict(core_aten_decompositions().items()), **get_decompositions(_ALSO_DECOMPOSED)}
    wanted = {
        op: function
        for op, function in offered.items()
        if op.overloadpacket in _RENAMED
        or (rule_for(op) is None and op.overloadpacket not in _KEPT_WHOLE)
    }
    table = wanted | _OURS | dict(_for_each_decompositions())
    compiled = filter(can_rehearse, _overloads_with_rules())
    return {op: with_checks(op, table.get(op)) for op in (*table, *compiled)}


def _overloads_with_rules() -> Iterator[Any]:
    for op in RULES:
        is_packet = hasattr(op, "overloads")
        yield from (getattr(op, name) for name in op.overloads()) if is_packet else [op]
