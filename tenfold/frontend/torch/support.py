"""What kind of work a node of an FX graph is, and whether tenfold can do it."""

import operator
from typing import Any

import torch
from torch._ops import OperatorBase, OpOverload
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from tenfold.frontend.torch.aten.table import packet_of, rule_for
from tenfold.frontend.torch.memory import NUMPY_DTYPES

aten = torch.ops.aten

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_SIZES = (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default)
_LAYOUT_QUERIES = (*_SIZES, aten.sym_storage_offset.default, aten._assert_tensor_metadata.default)
_ALLOCATIONS = (aten.empty, aten.empty_strided, aten.empty_permuted)
_WHOLE_COPIES = (aten.copy, aten.slice_scatter, aten.select_scatter, aten.diagonal_scatter)
_AS_STRIDED = (aten.as_strided, aten.as_strided_scatter)

# The elements that a tensor is taken to have, if their number depends on data.
UNKNOWN_SIZE = 8192


def likely_size(tensor: torch.Tensor) -> int:
    size = tensor.numel()
    return size if isinstance(size, int) else size.node.hint or UNKNOWN_SIZE


def tensors_of(*nodes: Node) -> list[torch.Tensor]:
    """The fake tensors that AOTAutograd noted as these nodes' results."""
    values = tree_leaves([node.meta.get("val") for node in nodes])
    return [value for value in values if isinstance(value, torch.Tensor)]


def device_of(node: Node) -> torch.device | None:
    """None for a number, which may go with the nodes of any device."""
    return next((tensor.device for tensor in tensors_of(node)), None)


def is_size(node: Node) -> bool:
    """Whether the node gives a number that follows from sizes and other numbers alone."""
    if isinstance(node.target, OperatorBase):
        return node.target in _SIZES
    return all(isinstance(n.meta.get("val"), _NUMBERS) for n in (node, *node.all_input_nodes))


def is_view(op: Any) -> bool:
    return isinstance(op, OpOverload) and (op.is_view or op is aten._unsafe_view.default)


def is_mutation(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def computes(node: Node) -> bool:
    """False for what touches no elements: views, allocations, sizes, and assertions on them."""
    op = node.target
    if op is operator.getitem or is_view(op) or packet_of(op) in _ALLOCATIONS:
        return False
    return op not in _LAYOUT_QUERIES and bool(tensors_of(node, *node.all_input_nodes))


def obstacle(node: Node) -> str | None:
    """None if tenfold can run this call. Otherwise the op's name, and why if that is not plain."""
    if is_size(node):
        return None
    name = str(getattr(node.target, "overloadpacket", None) or node.target.__name__)
    if (rule := rule_for(node.target)) is None:
        return name
    for tensor in tensors_of(node, *node.all_input_nodes):
        if reason := _unusable(tensor, device_of(node)):
            return f"{name} ({reason})"
    if _copies_storage(node) and _reaches_as_strided(node):
        return f"{name} (before as_strided)"
    return None if rule.takes(node) else f"{name} (with these arguments)"


def _copies_storage(node: Node) -> bool:
    """Whether PyTorch copies the input's whole storage, of which we keep only the elements."""
    return packet_of(node.target) in _WHOLE_COPIES


def _reaches_as_strided(node: Node) -> bool:
    nodes = [node]
    for source in nodes:
        for user in source.users:
            if packet_of(user.target) in _AS_STRIDED:
                return True
            passes_on = (
                _copies_storage(user) or is_view(user.target) or user.target is operator.getitem
            )
            if passes_on and user.args[0] is source:
                nodes.append(user)
    return False


def _unusable(tensor: torch.Tensor, device: torch.device | None) -> str | None:
    if tensor.dtype not in NUMPY_DTYPES:
        return f"on {tensor.dtype}"
    if tensor.layout != torch.strided:
        return f"on {tensor.layout}"
    if tensor.device.type not in ("cpu", "cuda"):
        return f"on {tensor.device.type}"
    if tensor.is_neg():
        return "on a lazily negated tensor"
    # As in PyTorch, a scalar on the CPU may join an op on a GPU.
    if tensor.device != device and (tensor.device.type != "cpu" or tensor.ndim):
        return "between devices"
    return None
