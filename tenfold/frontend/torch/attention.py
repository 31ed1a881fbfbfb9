"""PyTorch's fused attention kernels, written out in ops that tenfold can fuse for itself."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from tenfold.frontend.torch.memory import memory_order

# The fast path's `mask_type` for a mask of shape (batch, keys).
_KEY_PADDING = 1


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _for_each_head(x: Tensor, query: Tensor) -> Tensor:
    """In grouped-query attention, several heads share their keys and values."""
    group = query.shape[1] // x.shape[1]
    return _widened(x if group == 1 else x.repeat_interleave(group, 1))


def _scale(query: Tensor, scale: float | None) -> float:
    return 1 / torch.sym_sqrt(query.shape[-1]) if scale is None else scale


def _weights(
    query: Tensor, key: Tensor, is_causal: bool, mask: Tensor | None, scale: float | None
) -> tuple[Tensor, Tensor]:
    """The softmax of the scores, and the logarithm of its denominator."""
    scores = _widened(query) @ _for_each_head(key, query).mT * _scale(query, scale)
    if mask is not None:
        scores = scores + mask
    if is_causal:
        rows, columns = (torch.arange(n, device=query.device) for n in scores.shape[-2:])
        scores = torch.where(columns <= rows.unsqueeze(1), scores, -math.inf)
    return _softmax_and_log_total(scores, -1)


def _softmax_and_log_total(scores: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """A query whose keys are all masked gives zeros, and not NaN."""
    highest = scores.amax(dim, keepdim=True)
    is_blind = highest == -math.inf
    highest = torch.where(is_blind, 0, highest)
    powers = (scores - highest).exp()
    total = torch.where(is_blind, 1, powers.sum(dim, keepdim=True))
    return powers * total.reciprocal(), (highest + total.log()).squeeze(dim)


def safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """PyTorch's own decomposition reads the scores once more, which would keep them in memory."""
    x = x.to(dtype or x.dtype)
    return _softmax_and_log_total(_widened(x), dim)[0].to(x.dtype) if x.numel() else x.clone()


def _in_order(x: Tensor, order: list[int]) -> Tensor:
    """The kernels lay out their results so that joining the heads afterwards is a view."""
    inverse = [order.index(axis) for axis in range(x.ndim)]
    return x.permute(order).contiguous().permute(inverse)


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """All have the axes (batch, head, position, feature). This kernel never has dropout."""
    weights, logsumexp = _weights(query, key, is_causal, attn_mask, scale)
    weights = _widened(weights.to(value.dtype))  # as PyTorch rounds them, and tensor cores must
    result = (weights @ _for_each_head(value, query)).to(query.dtype)
    return _in_order(result, memory_order(query)), _in_order(logsumexp, [0, 2, 1])


def backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    # The partitioner finds that these are the forward pass's weights, and saves them.
    weights, _ = _weights(query, key, is_causal, attn_mask, scale)
    grad = _widened(grad)
    expected = (grad * result).sum(-1, keepdim=True)
    grad_weights = grad @ _for_each_head(value, query).mT
    grad_scores = weights * (grad_weights - expected) * _scale(query, scale)

    def gradient_of(x: Tensor, by_head: Tensor) -> Tensor:
        if by_head.shape[1] != x.shape[1]:
            by_head = by_head.unflatten(1, (x.shape[1], -1)).sum(2)
        return _in_order(by_head.to(x.dtype), [0, 2, 1, 3])

    return (
        gradient_of(query, grad_scores @ _for_each_head(key, query)),
        gradient_of(key, grad_scores.mT @ _widened(query)),
        gradient_of(value, weights.mT @ grad),
    )


def multi_head(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The fast path of `nn.MultiheadAttention`. To it, a mask hides wherever it is not zero."""
    projections = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*p).unflatten(2, (heads, -1)).transpose(1, 2) for p in projections)
    scores = q @ k.mT * _scale(q, None)
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _KEY_PADDING else mask
        scores = torch.where(hidden.bool(), -math.inf, scores)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, query.new_empty(0)
    return result, weights.mean(1) if average_attn_weights else weights


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    """The fast path of `nn.TransformerEncoderLayer`, which it takes when it needs no gradients."""

    def attend(x: Tensor) -> Tensor:
        parameters = in_weight, in_bias, out_weight, out_bias
        return multi_head(x, x, x, width, heads, *parameters, mask, False, mask_type=mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.linear(x, up_weight, up_bias)
        hidden = functional.gelu(hidden) if use_gelu else hidden.relu()
        return functional.linear(hidden, down_weight, down_bias)

    blocks = (attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2)
    for block, weight, bias in blocks:
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], weight, bias, eps)
    return x
