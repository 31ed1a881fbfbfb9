"""Layout propagation: keep images channels-last from one convolution to the next.

Tensor cores need that order, so cuDNN would transpose the operands and the result of each call.
A change of order is a `clone` here, which fuses into the kernel that computes the tensor.
"""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.node import map_arg

from tenfold.frontend.torch.aten.table import aten, packet_of, prims
from tenfold.frontend.torch.support import is_mutation, likely_size, tensors_of

# If more than this share of the results must be put back in order, cuDNN may as well do that.
MOST_RESTORED = 0.5

# With the pointwise ones, these give the same elements whatever their operands' strides.
_TAKE_ANY_ORDER = (
    *(operator.getitem, aten._to_copy, prims.convert_element_type, aten.cat, aten.constant_pad_nd),
    *(aten.mean, aten.sum, aten.amax, aten.var_mean),
    *(aten.max_pool2d_with_indices, aten.avg_pool2d, aten._adaptive_avg_pool2d),
)


def gains_from_channels_last(convolution: Node) -> bool:
    """Whether cuDNN runs it on tensor cores. float32 does so under PyTorch's own default."""
    (result,), (*_, is_transposed, _, groups) = tensors_of(convolution), convolution.args
    if not result.is_cuda or result.ndim != 4 or is_transposed or groups != 1:
        return False
    if result.dtype == torch.float32:
        return torch.backends.cudnn.conv.fp32_precision == "tf32"
    return result.dtype in (torch.float16, torch.bfloat16)


def use_channels_last(graph: Graph) -> None:
    """Reorder the operands of an inference graph's convolutions, and what flows between those.

    Any other op, and the caller, still get each tensor with the strides of eager mode.
    """
    convolutions = graph.find_nodes(op="call_function", target=aten.convolution.default)
    if not convolutions or not all(map(gains_from_channels_last, convolutions)):
        return

    reordered = _reachable(graph)
    restored = {
        n for n in reordered if any(u not in reordered and u.op != "output" for u in n.users)
    }
    if _size(restored) > MOST_RESTORED * _size(convolutions):
        return

    for node in list(graph.nodes):
        if node not in reordered:
            continue
        result = _reorder_convolution(node, reordered) if node in convolutions else node
        if users := [user for user in result.users if user not in reordered]:
            copy = _insert(
                result, aten.clone.default, result, memory_format=torch.contiguous_format
            )
            for user in users:
                user.replace_input_with(result, copy)


def _reachable(graph: Graph) -> set[Node]:
    """The contiguous results of convolutions, and of the ops after them that take any order."""
    found: set[Node] = set()
    for node in graph.nodes:
        follows = not found.isdisjoint(node.all_input_nodes) and _takes_any_order(node)
        if follows or node.target is aten.convolution.default:
            found.update([node] if _is_in(node, torch.contiguous_format) else [])
    return found


def _size(nodes: Iterable[Node]) -> int:
    return sum(likely_size(tensor) for node in nodes for tensor in tensors_of(node))


def _is_in(node: Node, order: torch.memory_format) -> bool:
    """To the last stride: that of an axis of one element still steers the layouts of later ops."""
    return all(
        not free_unbacked_symbols(tensor)
        and tensor.stride() == torch.empty_like(tensor, memory_format=order).stride()
        for tensor in tensors_of(node)
    )


def _takes_any_order(node: Node) -> bool:
    tags = getattr(node.target, "tags", ())
    is_pointwise = torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags
    return (is_pointwise and not is_mutation(node)) or packet_of(node.target) in _TAKE_ANY_ORDER


def _reorder_convolution(node: Node, reordered: set[Node]) -> Node:
    """Gives the node of its result. The bias is added apart, as PyTorch does, and so fuses."""
    image, weight, bias = node.args[:3]
    assert isinstance(image, Node) and isinstance(weight, Node)
    # The copies join the region that computes the image, and need none of their own.
    place = max(image, weight, *node.graph.find_nodes(op="placeholder"))
    is_pointwise = all(n == 1 for n in weight.meta["val"].shape[2:])  # then the orders are alike
    for number, operand in enumerate([image] if is_pointwise else [image, weight]):
        if operand not in reordered and not _is_in(operand, torch.channels_last):
            copy = _insert(place, aten.clone.default, operand, memory_format=torch.channels_last)
            node.update_arg(number, copy)
    if not isinstance(bias, Node):
        return node
    node.update_arg(2, None)
    column = _insert(node, aten.view.default, bias, [-1, 1, 1])
    total = _insert(column, aten.add.Tensor, node, column)
    node.replace_all_uses_with(total, lambda user: user is not total)
    reordered.add(total)
    return total


def _insert(earlier: Node, op: Any, *args: Any, **kwargs: Any) -> Node:
    with earlier.graph.inserting_after(earlier):
        node = earlier.graph.call_function(op, args, kwargs)
    node.meta["val"] = op(*map_arg(args, lambda operand: operand.meta["val"]), **kwargs)
    node.stack_trace = earlier.stack_trace
    return node
