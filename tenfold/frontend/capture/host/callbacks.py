"""`tenfold.callback`, while it is traced: a host call whose result the user has declared."""

from typing import Any

import numpy as np

from tenfold.dialect.sizes import is_static
from tenfold.frontend.capture.host.calls import Options
from tenfold.frontend.capture.host.effects import Effect
from tenfold.frontend.capture.host.predictions import Array, Number, Prediction, Record
from tenfold.frontend.numpy.sizing import as_numbers
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import compacted, name_of
from tenfold.pytree import leaves_of, map_leaves
from tenfold.runtime.callbacks import Model, conformed


def trace_callback(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], returns: Any
) -> Any:
    host, label = current().host, name_of(function).strip("`").rpartition(".")[2]
    if not host.is_callable(function):
        raise TypeError(f"tenfold.callback takes a function, not {function.__class__.__name__}")
    if returns is None:
        host.call(function, args, kwargs, Options(Effect.OPAQUE, label=label))
        return None
    expected = map_leaves(lambda leaf: Model.of(compacted(leaf)), returns)
    models: list[Model] = leaves_of(expected)
    predictions = tuple(map(_prediction, models))
    convert: Any
    if type(expected) is Model:
        (result,), convert = predictions, conformed
    else:
        result, convert = Record(tuple, predictions), _leaves
    # A run-time extent is an operand. The usual result needs no conversion.
    is_exact = all(is_static(model.shape) for model in models)
    described = expected if is_exact else map_leaves(_with_numbers, expected)
    options = Options(
        Effect.OPAQUE,
        result,
        label,
        convert=(convert, described),
        is_model_traced=not is_exact,
        may_fit=is_exact and type(expected) is Model,
    )
    leaves = iter(leaves_of(host.call(function, args, kwargs, options)))
    return map_leaves(lambda _: next(leaves), returns)


def _prediction(model: Model) -> Prediction:
    if model.kind is not np.ndarray:
        return Number(model.kind)
    return Array(model.dtype, model.shape, tuple(range(len(model.shape))))


def _with_numbers(model: Model) -> Model:
    return Model(model.kind, model.dtype, as_numbers(model.shape))


def _leaves(result: Any, expected: Any) -> tuple[Any, ...]:
    return tuple(leaves_of(conformed(result, expected)))
