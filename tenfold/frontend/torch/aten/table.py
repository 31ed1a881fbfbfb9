"""The table of rules, each of which translates one ATen op.

A rule is a function `(out, *args, **kwargs)` with the arguments of its op.
`out` is the result that PyTorch gives on fake tensors, which has checked the arguments and has
the right shape, strides and dtype. Tensors arrive as `Value`s. For each result the rule returns
a `Value`, or just a term, which is then converted and broadcast to fit.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.fx import Node

from tenfold.frontend.torch.values import Value
from tenfold.frontend.tracer.ir.terms import Term

aten, prims = torch.ops.aten, torch.ops.prims

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rule:
    """The translation of one ATen op, and the condition on the nodes that it can take."""

    function: Callable[..., Any]
    condition: Callable[[Node], bool] | None

    def takes(self, node: Node) -> bool:
        try:
            inspect.signature(self.function).bind(None, *node.args, **node.kwargs)
        except TypeError:
            return False
        is_real = not any(isinstance(a, complex) for a in (*node.args, *node.kwargs.values()))
        return is_real and (self.condition is None or self.condition(node))

    def apply(self, out: Any, args: Any, kwargs: Any) -> Any:
        results = self.function(out, *args, **kwargs)
        if isinstance(out, torch.Tensor):
            return _as_value(out, results)
        return [_as_value(*pair) for pair in zip(out, results, strict=True)]


def _as_value(fake: torch.Tensor, result: Term | Value) -> Value:
    return result if isinstance(result, Value) else Value.new(fake, result)


# By overload, such as `aten.max.dim`, or for all the overloads of an op, such as `aten.add`.
RULES: dict[Any, Rule] = {}


def rule(*ops: Any, when: Callable[[Node], bool] | None = None) -> Callable[[F], F]:
    """A call that `when` turns down is left to PyTorch, as is one with an unknown argument."""

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(ops, Rule(function, when)))
        return function

    return register


def packet_of(op: Any) -> Any:
    """`aten.add` for `aten.add.Tensor`. Anything that is no overload stands for itself."""
    return getattr(op, "overloadpacket", op)


def rule_for(op: Any) -> Rule | None:
    return RULES.get(op) or RULES.get(packet_of(op))
