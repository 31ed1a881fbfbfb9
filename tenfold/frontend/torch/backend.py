"""The Dynamo back end, which PyTorch finds through the `torch_dynamo_backends` entry point."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule
from torch.utils.weak import WeakIdKeyDictionary

from tenfold.frontend.interface import is_disabled
from tenfold.frontend.torch.channels_last import use_channels_last
from tenfold.frontend.torch.decompositions import decompositions
from tenfold.frontend.torch.partition import left_to_pytorch, partitioned


class TorchBackend:
    """A Dynamo back end, which compiles the forward and backward graphs from AOTAutograd."""

    __name__ = "tenfold"

    def __init__(self) -> None:
        self._reported: WeakIdKeyDictionary = WeakIdKeyDictionary()

    def __call__(self, module: GraphModule, inputs: Sequence[Any], **settings: Any) -> Any:
        if settings:
            raise TypeError(f"tenfold has no modes or options: leave out {' and '.join(settings)}")
        if is_disabled():
            return module.forward
        report = partial(self._report, _model_behind(module, inputs))

        def split(joint: GraphModule, *args: Any, **kwargs: Any) -> tuple[GraphModule, ...]:
            # The backward graph is only compiled when it first runs, but is known from here on.
            forward, backward = min_cut_rematerialization_partition(joint, *args, **kwargs)
            report(forward, backward)
            return forward, backward

        def compile_inference(module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
            use_channels_last(module.graph)
            report(module)
            return _compile(module, inputs)

        return aot_autograd(
            fw_compiler=_compile,
            inference_compiler=compile_inference,
            partition_fn=split,
            decompositions=decompositions(),
            keep_inference_input_mutations=True,  # so that an update in place needs no copy
        )(module, inputs)

    def reset(self) -> None:
        """`torch.compiler.reset()` calls this."""
        self._reported.clear()

    def _report(self, model: object, *modules: GraphModule) -> None:
        """A model is compiled again for new sizes and modes, which is no reason to warn again."""
        ops = {op for module in modules for op in left_to_pytorch(module.graph)}
        reported = self._reported.setdefault(model, set())
        if new := ops - reported:
            reported |= new
            listed = ", ".join(sorted(new))
            warnings.warn(f"tenfold leaves these ops to PyTorch: {listed}", stacklevel=1)


def _model_behind(module: GraphModule, inputs: Sequence[Any]) -> object:
    """Dynamo does not say. A parameter stands for a module, and its code for a function."""
    parameters = [input for input in inputs if isinstance(input, torch.nn.Parameter)]
    return (parameters or TracingContext.get_traced_code() or [module])[0]


def _compile(module: GraphModule, inputs: Sequence[Any]) -> Callable[[list[Any]], Any]:
    forward = partitioned(module).forward

    def run(arguments: list[Any]) -> Any:  # a bound method could not take the mark below
        return forward(arguments)

    # AOTAutograd then hands over a list for us to empty, so that saved tensors die when used.
    run._boxed_call = True  # type: ignore[attr-defined]
    return run


BACKEND = TorchBackend()
