"""Traces random draws: the methods of `Generator`, `RandomState` and `random.Random`.

A draw is a host call whose result follows from its arguments. So it is declared, and needs no
probing run. Inside a loop it also gets a native sampler, if there is one for its method. Some draws
are written in terms of simpler ones, with the same stream and bits:

    rng.choice(a)           a[rng.choice(len(a))]
    random.gauss(m, s)      m + random.gauss() * s
    rng.normal(m, s)        m + s * rng.standard_normal()       under a gradient only

Any other call is left to `calls.py`, which learns its result.
"""

from __future__ import annotations

import inspect
import math
import operator
import random
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from tenfold.dialect.tensor import library
from tenfold.dialect.types import Shape
from tenfold.errors import TraceError
from tenfold.frontend.capture.host import effects
from tenfold.frontend.capture.host.calls import Options
from tenfold.frontend.capture.host.draw_results import (
    as_dtype,
    broadcast_result,
    fits,
    is_plain_doubles,
    is_python_number,
    is_word,
    predicted,
    shape_for,
    shape_of,
)
from tenfold.frontend.capture.host.predictions import Array, Constant, Number, Prediction
from tenfold.frontend.capture.host.sites import ForRestart, Native
from tenfold.frontend.capture.host.snapshots import GENERATORS, GLOBAL_GENERATORS
from tenfold.frontend.numpy.sizing import as_numbers, as_shape
from tenfold.frontend.tracer import scalar_kinds, tags
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.terms import check, term_of, with_slope_of
from tenfold.frontend.tracer.objects import Reach, TracedObject
from tenfold.frontend.tracer.scalar_kinds import FLOAT, INT
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.frontend.tracer.values import Method, Traced, as_number, compacted, dispatch
from tenfold.pytree import leaves_of
from tenfold.runtime.cpu.draws import is_plain, sampler_address, terms_of_lease
from tenfold.runtime.cpu.samplers import DOMAINS, SAMPLERS, sampler_name
from tenfold.runtime.guards import Call, Not

# NumPy's methods whose parameters broadcast, by what they give.
_REALS = """beta chisquare exponential f gamma gumbel laplace logistic lognormal normal pareto
noncentral_chisquare noncentral_f power random random_sample rayleigh standard_cauchy standard_t
standard_exponential standard_gamma standard_normal triangular uniform vonmises wald
weibull""".split()  # noqa: SIM905
_COUNTS = "binomial geometric hypergeometric logseries negative_binomial poisson zipf".split()  # noqa: SIM905
# Those that give vectors, with the parameter that has their length.
_VECTORS = {"dirichlet": "alpha", "multinomial": "pvals", "multivariate_normal": "mean"}
# The methods of `random.Random` that give a float for any of Python's numbers.
_PYTHON_REALS = "betavariate gammavariate lognormvariate paretovariate weibullvariate".split()  # noqa: SIM905

# Each has a standard draw, and the formula that moves and stretches that.
_LOCATION_SCALE: dict[str, tuple[str, Callable[..., Any]]] = {
    "normal": ("standard_normal", lambda z, mean, scale: mean + scale * z),
    "lognormal": ("standard_normal", lambda z, mean, scale: mean + scale * z),
    "exponential": ("standard_exponential", lambda z, scale: scale * z),
    "uniform": ("random", lambda z, low, high: low + (high - low) * z),
}
# Its `lognormal(x, 0)` is libm's `exp(x)`. Neither tenfold's `exp` nor NumPy's has just those bits.
_FOR_EXP = np.random.default_rng(0)
_MAX_OPTIONS, _MAX_SHUFFLED = 32, 256


def is_draw(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a host call is given a generator, or is SciPy's `rvs`."""
    name = function.name if isinstance(function, Method) else getattr(function, "__name__", "")
    return name == "rvs" or any(
        effects.is_instance(value, GENERATORS) for value in (*args, *kwargs.values())
    )


def is_seeded(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a call that makes or seeds a generator takes nothing from the system."""
    seeds = (*args[:1], *(kwargs.get(name) for name in ("seed", "entropy", "key", "bit_generator")))
    return any(seed is not None for seed in seeds)


def class_made_by(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> type | None:
    """The class of what a function of a random module is sure to give."""
    if function is not np.random.default_rng:
        return function if isinstance(function, type) else None
    seed = next(iter((*args, *kwargs.values())), None)
    cls = seed.known_class if type(seed) is TracedObject else object
    return cls if issubclass(cls, np.random.Generator) else np.random.Generator


def trace_function(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Trace a function of `np.random` that is no bound method, or give NotImplemented."""
    if function is np.random.seed:
        effect = effects.Effect.PURE if is_seeded(args, kwargs) else effects.Effect.OPAQUE
        options = Options(effect, Constant(None), "numpy.random.seed")
        return current().host.call(_seed, (_object(GLOBAL_GENERATORS[0]), *args), kwargs, options)
    if function is np.random.ranf or function is np.random.sample:
        return trace_method(Method("random"), (_object(GLOBAL_GENERATORS[0]), *args), kwargs)
    return NotImplemented


def trace_method(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Trace a method of a generator, or give NotImplemented for a call that must be learnt."""
    if not (isinstance(function, Method) and args and type(owner := args[0]) is TracedObject):
        return NotImplemented
    if (kind := _KINDS.get(owner.cls)) is None or not hasattr(owner.cls, function.name):
        return NotImplemented
    try:
        bound = _signature(owner.cls, function.name).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return NotImplemented
    bound.apply_defaults()
    _, *named = bound.arguments.items()
    given = {name: compacted(value) for name, value in named}
    if function.name == "seed" and not is_seeded(args[1:], {"seed": kwargs.get("a"), **kwargs}):
        return current().host.call(function, args, kwargs, Options(effects.Effect.OPAQUE))
    if any(type(leaf) is TracedObject for leaf in leaves_of(given)):
        return NotImplemented
    return kind(owner, function.name, args[1:], kwargs).trace(given)


@cache
def _signature(cls: type, method: str) -> inspect.Signature:
    return inspect.signature(getattr(cls, method))


def _object(generator: Any, reach: Reach = Reach.OUTSIDE) -> TracedObject:
    return TracedObject(current().guards.constant(generator), type(generator), reach)


class _Draw:
    """One call of a generator's method."""

    def __init__(
        self, owner: TracedObject, method: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        self.owner, self.method, self.args, self.kwargs = owner, method, args, kwargs
        self.cls, self.function = owner.known_class, Method(method)

    def another(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return current().host.operate(Method(method), (self.owner, *args), kwargs)

    def call(
        self,
        result: Prediction,
        parameters: Sequence[Any] | None = None,
        *options: str,
        function: Any = None,
    ) -> Any:
        """Make the host call. With the `parameters` of a sampler, it may be a native one."""
        host, name = current().host, sampler_name(self.cls, self.method, *options)
        native = None if parameters is None else self._native(name, parameters, result)
        declared = Options(result=result, label=name, convert=(_refuse_result, name), may_fit=True)
        with host.sites.drawing(native):
            arguments = (self.owner, *self.args)
            return host.call(function or self.function, arguments, self.kwargs, declared)

    def shuffle_list(self, items: list[Any]) -> Any:
        """Shuffle a list that the function has made, of which Python would only get a copy."""
        if (pick := _picker(items)) is None or len(items) > _MAX_SHUFFLED:
            return NotImplemented
        self.args, self.kwargs = [len(items)], {}
        function = partial(_shuffled_indices, self.function)
        order = self.call(predicted(int, INT, (len(items),)), function=function)
        items[:] = [pick(scalar_kinds.python_number(index.term.scalar())) for index in order]
        return None

    def _native(self, name: str, parameters: Sequence[Any], result: Prediction) -> Native | None:
        trace, owner = current(), self.owner
        is_wanted = trace.is_in_flow and trace.placement.device == "cpu"
        if not is_wanted or name not in SAMPLERS or owner.reach is Reach.VOLATILE:
            return None
        numbers, _, has_weights = SAMPLERS[name].domains.partition("w")
        dtypes = [FLOAT if DOMAINS[letter][0].kind == "float" else INT for letter in numbers]
        scalars, arrays = parameters[: len(dtypes)], parameters[len(dtypes) :]
        if len(arrays) != bool(has_weights) or not all(map(fits, scalars, dtypes)):
            return None
        with trace.hooks.watchdog.paused():  # type: ignore[union-attr]
            if sampler_address(name) is None:
                return None
        count = math.prod(result.shape) if isinstance(result, Array) else 1
        terms = [*map(scalar_kinds.scalar_term, scalars, dtypes), term_of(count)]
        lease = [ForRestart(f"run.save({owner.name})")] * (owner.reach is Reach.OUTSIDE)
        return Native(
            [*lease, f"return {trace.guards.constant(terms_of_lease)}({owner.name})"],
            [term.scalar().value for term in terms],
            [library.Array.of(array.readable(), array.layout) for array in arrays],
        )


class _NumpyDraw(_Draw):
    """A call on a `Generator` or a `RandomState`."""

    def trace(self, given: dict[str, Any]) -> Any:
        method, size = self.method, given.pop("size", None)
        if method == "shuffle" and type(given["x"]) is list and given.get("axis", 0) == 0:
            return self.shuffle_list(given["x"])
        if method in ("seed", "shuffle"):
            return self.call(Constant(None))
        if method in ("rand", "randn"):
            size = given.pop("args") or None
        elif method not in (*_REALS, *_COUNTS, *_VECTORS, *_SPECIAL):
            return NotImplemented
        if given.pop("out", None) is not None or (shape := shape_for(size)) is NotImplemented:
            return NotImplemented
        if method in _VECTORS:
            return self._vectors(shape, given)
        return getattr(self, _SPECIAL.get(method, "_elementwise"))(shape, **given)

    def _elementwise(
        self, size: Shape | None, dtype: Any = None, method: Any = "zig", **parameters: Any
    ) -> Any:
        kind = int if self.method in _COUNTS else float
        values, element = list(parameters.values()), as_dtype(dtype or kind)
        is_known = element is not None and element in (np.dtype(kind), np.float32)
        if not is_known or (result := broadcast_result(kind, element, size, values)) is None:
            return NotImplemented
        is_varied = current().open_gradients and any(
            isinstance(leaf, Traced) for leaf in leaves_of(values)
        )
        if is_varied and self.method in _LOCATION_SCALE and _keeps_bits(self.cls, self.method):
            return self._reparameterized(size, parameters)
        is_usual = type(method) is str and method == "zig"
        return self.call(
            result, values if is_usual else None, *["dtype"] * (element != np.dtype(kind))
        )

    def _reparameterized(self, size: Shape | None, parameters: dict[str, Any]) -> Any:
        arrays = [dispatch(np.asarray, value, FLOAT) for value in parameters.values()]
        if size is None:
            size = dispatch(np.broadcast_arrays, *arrays)[0].shape
        stretched = [np.broadcast_to(array, as_numbers(size)) for array in arrays]
        if self.method == "uniform":
            width = arrays[1] - arrays[0]
            _require(np.isfinite(width), OverflowError, "high - low range exceeds valid bounds")
            name, spread = "high - low", width if self.cls is np.random.Generator else abs(width)
        else:
            name, spread = [*parameters][-1], arrays[-1]
        _require(np.isnan(spread) | ~np.signbit(spread), ValueError, f"{name} < 0")
        standard, formula = _LOCATION_SCALE[self.method]
        value = formula(self.another(standard, as_numbers(size) or None), *stretched)
        term = value.term
        if self.method == "lognormal":
            exp = partial(_NumpyDraw, _object(_FOR_EXP, Reach.OWN), "lognormal")((value, 0.0), {})
            exact = exp.call(predicted(float, FLOAT, value.shape or None), (value, 0.0))
            term = with_slope_of(exact.term, lambda: np.exp(value).term)
        return TracedArray.of(term) if size else scalar_kinds.python_number(term.scalar())

    def _integers(
        self, size: Shape | None, low: Any, high: Any, dtype: Any, endpoint: Any = False
    ) -> Any:
        bounds = [0, low] if high is None else [low, high]
        if (element := as_dtype(dtype)) is None or type(endpoint) is not bool:
            return NotImplemented
        kind = dtype if dtype is int or dtype is bool else tags.type_of_kind(element)
        if (
            element.kind not in "biu"
            or (result := broadcast_result(kind, element, size, bounds)) is None
        ):
            return NotImplemented
        return self.call(result, bounds if element == INT else None, *["endpoint"] * endpoint)

    def _choice(
        self, size: Shape | None, a: Any, replace: Any, p: Any, axis: Any = 0, **options: Any
    ) -> Any:
        if (population := shape_of(a)) is None or type(axis) is not int or axis:
            return NotImplemented
        if len(population) > 1 and self.cls is np.random.RandomState:
            return NotImplemented
        parameters, weights = [as_number(population[0]) if population else a], []
        if size is None and len(shape_of(p) or ()) == 1:  # a sampler sums them at each draw
            weights = [array] if is_plain_doubles(array := dispatch(np.asarray, p)) else []
        is_native = replace is True and (p is None or bool(weights))
        if population:
            self.args, self.function = parameters, _choose_indices  # type: ignore[assignment]
            self.kwargs = {"size": size and as_numbers(size), "replace": replace, "p": p, **options}
        drawn = self.call(
            predicted(int, INT, size),
            [*parameters, *weights] if is_native else None,
            *["p"] * bool(weights),
        )
        if not population:
            return drawn
        chosen = dispatch(np.asarray, a)[drawn]
        return chosen.copy() if size is None and len(population) > 1 else chosen

    def _permutation(self, size: None, x: Any, axis: Any = 0) -> Any:
        if (shape := shape_of(x)) is None or type(axis) is not int or axis:
            return NotImplemented
        if shape:
            self.args, self.kwargs = [as_number(shape[0])], {}
            return dispatch(np.asarray, x)[self.call(predicted(int, INT, shape[:1]))]
        if not fits(x, INT) or isinstance(x, np.ndarray):
            return NotImplemented
        return self.call(predicted(int, INT, as_shape(dispatch(np.maximum, x, 0))))

    def _vectors(self, size: Shape | None, given: dict[str, Any]) -> Any:
        vector = shape_of(given[_VECTORS[self.method]])
        if vector is None or len(vector) != 1 or shape_of(given.get("n", 0)) != ():
            return NotImplemented
        dtype = INT if self.method == "multinomial" else FLOAT
        if self.method == "multivariate_normal" and not shape_of(given["cov"]):
            return NotImplemented
        return self.call(predicted(float, dtype, (*(size or ()), *vector)))


_SPECIAL = {
    **dict.fromkeys(("integers", "randint"), "_integers"),
    **{"choice": "_choice", "permutation": "_permutation"},
}


class _PythonDraw(_Draw):
    """A call on a `random.Random`. Its methods are written in Python, and can be replaced."""

    def trace(self, given: dict[str, Any]) -> Any:
        if not self._guard_methods():
            return NotImplemented
        method, values = self.method, list(given.values())
        if method == "seed":
            return self.call(Constant(None))
        if method == "shuffle" and type(values[0]) is list:
            return self.shuffle_list(*values)
        if method == "choice":
            return self._choice(*values)
        if (
            method == "randrange"
            and values[1] is None
            and type(step := values[2]) is int
            and step == 1
        ):
            values = [0, values[0], 1]
        if not all(fits(value, FLOAT) for value in values):
            return NotImplemented
        if method in ("gauss", "normalvariate"):
            return values[0] + self._standard(method, -0.0, 1.0) * values[1]
        if method == "uniform":
            return values[0] + (values[1] - values[0]) * self._standard("random")
        if method == "expovariate":
            return self._standard(method, 1.0) / values[0]
        if method == "random" or (method in _PYTHON_REALS and all(map(is_python_number, values))):
            return self.call(Number(float), values)
        is_short = method == "getrandbits" and type(values[0]) is int and values[0] < 64
        if is_short or (method in ("randrange", "randint") and all(map(is_word, values))):
            return self.call(Number(int), values)
        return NotImplemented

    def _guard_methods(self) -> bool:
        """Whether they are the library's own. One that the guards cannot reach must be so."""
        trace, owner = current(), self.owner
        if owner.source is None:
            self.function = partial(_call_unreplaced, self.method)  # type: ignore[assignment]
            return owner.reach is not Reach.VOLATILE
        holds = is_plain(trace.hooks.inputs.original(owner))  # type: ignore[union-attr]
        guard = Call(is_plain, owner.source)
        trace.guards.require(guard if holds else Not(guard))
        return holds

    def _standard(self, method: str, *parameters: Any, kind: type = float) -> Any:
        draw = _PythonDraw(self.owner, method, parameters, {})
        draw._guard_methods()
        return draw.call(Number(kind), parameters)

    def _choice(self, items: Any) -> Any:
        if isinstance(items, Traced) and items.__class__ in (np.ndarray, list) and items.shape:
            length, pick = as_number(items.shape[0]), partial(operator.getitem, items)
        elif type(items) is range and all(map(is_word, (items.start, items.stop, items.step))):
            length, pick = len(items), lambda index: items.start + items.step * index
        elif issubclass(type(items), list | tuple) and (picker := _picker(items)) is not None:
            length, pick = len(items), picker
        else:
            return NotImplemented
        _require(length > 0, IndexError, "Cannot choose from an empty sequence")
        return pick(self._standard("randrange", 0, length, 1, kind=int))


_KINDS: dict[Any, Any] = {
    **dict.fromkeys((np.random.Generator, np.random.RandomState), _NumpyDraw),
    random.Random: _PythonDraw,
}


def _require(condition: Any, error: type[Exception], message: str) -> None:
    check(dispatch(np.asarray, condition).term, error, message)


def _picker(items: Sequence[Any]) -> Callable[[Any], Any] | None:
    """The function from a run-time int to an item of a list or a tuple, if there is one."""
    kinds = {item.__class__ for item in items}
    is_numeric = all(fits(item, FLOAT) and not tags.tag_of(item) for item in items)
    if is_numeric and kinds in ({int}, {float}):
        table = dispatch(np.asarray, items)
        return lambda index: scalar_kinds.python_number(table[index].term.scalar())
    if not 0 < len(items) <= _MAX_OPTIONS:
        return None
    options = list(items)
    return lambda index: TracedUnion(index.term, options).each(lambda item: item, options)


@cache
def _keeps_bits(cls: type, method: str) -> bool:
    """Whether its formula has NumPy's bits. NumPy may have been built to contract `a * b + c`."""
    standard, formula = _LOCATION_SCALE[method]
    ours, theirs = (cls(np.random.PCG64(0)) for _ in range(2))
    parameters = (0.3, 1.7)[method == "exponential" :]
    value = formula(getattr(ours, standard)(64), *parameters)
    value = _FOR_EXP.lognormal(value, 0.0) if method == "lognormal" else value
    return bool(np.array_equal(value, getattr(theirs, method)(*parameters, 64)))


# What the running program calls


def _seed(state: np.random.RandomState, /, *args: Any, **kwargs: Any) -> None:
    """`np.random.seed`, with the generator that it changes as an operand, so that it is saved."""
    np.random.seed(*args, **kwargs)


def _choose_indices(generator: Any, count: int, **options: Any) -> Any:
    return generator.choice(count or np.empty(0, int), **options)  # with the error for an array


def _shuffled_indices(shuffle: Callable[..., None], generator: Any, count: int) -> np.ndarray:
    shuffle(generator, indices := list(range(count)))
    return np.array(indices)


def _call_unreplaced(method: str, generator: random.Random, /, *args: Any, **kwargs: Any) -> Any:
    if not is_plain(generator):
        raise TraceError(
            "a `random.Random` has had a method replaced or an attribute added, and the compiled "
            "function does not get it from outside. Pass it in, or use a subclass."
        )
    return getattr(generator, method)(*args, **kwargs)


def _refuse_result(result: Any, label: str) -> NoReturn:
    raise TraceError(
        f"`{label}` has given a {type(result).__name__} that is unlike its usual result. Make this "
        "draw in a `tenfold.callback`, or outside the compiled function."
    )
