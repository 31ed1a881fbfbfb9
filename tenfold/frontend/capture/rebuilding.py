"""Generates the Python that makes real values of traced ones: for results, and for host calls.

The program gives flat arrays and numbers. Generated lines put them back into the containers,
records, texts and functions that hold them, as the code after a Dynamo graph does.
"""

import collections
import copy
import functools
import keyword
import types
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tenfold.dialect.types import part_dtype
from tenfold.frontend.capture.control_flow.iterables import TracedRange
from tenfold.frontend.capture.control_flow.lists import StagedList
from tenfold.frontend.capture.exceptions import exception_of, parts_of
from tenfold.frontend.capture.inputs import kinds
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.places import OutsideCell
from tenfold.frontend.capture.inputs.proxies import MUTATORS, Proxy
from tenfold.frontend.capture.syntax.opcodes import assigns_free_variables, nested_code
from tenfold.frontend.numpy.subclasses import like
from tenfold.frontend.tracer import placeholders, tags
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.encoded import Encoded, decoded, words_of
from tenfold.frontend.tracer.ir.split_storage import refuse_gradient_through_words
from tenfold.frontend.tracer.ir.terms import Term
from tenfold.frontend.tracer.objects import BoundMethod, TracedObject
from tenfold.frontend.tracer.trace import Trace
from tenfold.frontend.tracer.unions import UNBOUND, TracedUnion
from tenfold.frontend.tracer.values import PLAIN, Method, Property, Traced, TracedNumber, compacted
from tenfold.pytree import leaves_of
from tenfold.runtime.arrays.memory import is_element_type
from tenfold.runtime.arrays.tensor_data import tensor_copy


def is_identifier(name: str) -> bool:
    """Whether the user's text may stand in generated code as it is."""
    return (
        name.isascii()
        and name.isidentifier()
        and not (keyword.iskeyword(name) or name == "__debug__")
    )


class Rebuilder:
    """Names values, and collects the `lines` that define those names."""

    DEED: ClassVar[str]
    """What is done with the values, for a refusal."""
    writes = False
    """Whether Python may write to the arrays."""

    def __init__(self, trace: Trace, inputs: InputCapture, gives_tensors: bool) -> None:
        self._trace, self._inputs, self.constant = trace, inputs, trace.guards.constant
        self._gives_tensors = gives_tensors
        self.lines: list[str] = []
        self.constant_arrays: list[np.ndarray] = []
        """Those that `lines` hold, and copy for each call."""
        self.copies: list[tuple[Any, str]] = []
        """The containers and records that could be changed, each with the name of its copy."""
        self.has_mutators = False
        """Whether a function among the values has a call such as `append`."""
        self._built: dict[int, tuple[Any, str | None]] = {}

    # What differs between results and operands

    def _array(self, array: TracedArray) -> str:
        raise NotImplementedError

    def _needs_words(self, array: TracedArray) -> bool:
        """Whether an array that lies in words of another size must travel as those."""
        return True

    def _part(self, array: TracedArray) -> str:
        """The same for one that a traced value of another class is made from."""
        return self._array(array)

    def _number(self, term: Term) -> str:
        """The expression for a scalar, as Python's number."""
        raise NotImplementedError

    def _tagged(self, rebuild: Callable[..., Any], payload: TracedArray, *tag: TracedArray) -> str:
        raise NotImplementedError

    def _source_of(self, value: Any) -> str | None:
        """The name that the entry has for a value already."""
        if type(value) is TracedObject:
            return value.name
        if isinstance(value, Encoded):  # whose memory the program knows only as `raw`
            return value.source and self._source_of(value.raw) and value.source
        if (subclassed := self._inputs.subclass_behind(value)) and not isinstance(value, Traced):
            return subclassed[1]
        return self._inputs.source_of(value)

    def holds(self, value: Any) -> bool:
        return id(value) in self._built

    def name(self, value: Any) -> str:
        """The variable for a value. An object that appears twice is built once."""
        value = self._inputs.unhooked(
            getattr(value, "tenfold_instance", value)
            if hasattr(type(value), "tenfold_instance")
            else value
        )
        if (source := self._source_of(value)) is not None:
            return source
        if id(value) not in self._built:
            self._built[id(value)] = (value, None)
            expression = self._in_its_class(value, self._expression(value))
            if not expression.isidentifier():
                self.lines.append(f"b{len(self.lines)} = {expression}")
                expression = f"b{len(self.lines) - 1}"
            self._built[id(value)] = (value, expression)
            is_record = kinds.is_record(value) and not kinds.is_unique(value)
            if type(value) in (list, dict, set, collections.deque) or is_record:
                self.copies += [(value, expression)] * (not isinstance(value, tuple))
        if (name := self._built[id(value)][1]) is None:
            self._trace.refuse(
                f"a value that contains itself cannot be {self.DEED}", "Use one with no cycle."
            )
        return name

    def _names(self, values: Any) -> str:
        return "".join(f"{self.name(value)}, " for value in values)

    def _entries(self, entries: Any) -> str:
        return "{" + ", ".join(f"{self.name(k)}: {self.name(v)}" for k, v in entries) + "}"

    def _in_its_class(self, value: Any, expression: str) -> str:
        if not isinstance(value, Traced) or value.classes == PLAIN or self._gives_tensors:
            return expression
        if (model := self._inputs.subclasses.model_of(value)) is None:
            return expression
        return f"{self.constant(like)}({model}, {expression})"

    def _expression(self, value: Any) -> str:
        if isinstance(value := compacted(value), Traced):
            return self._traced(value)
        expression = self._constant_array(value) or self._container(value) or self._object(value)
        if expression is None:
            self._trace.refuse(
                f"a {type(value).__name__} cannot be {self.DEED}",
                "Use arrays and scalars, inside tuples, lists, dicts or dataclasses if you like.",
            )
        return expression

    def _traced(self, value: Any) -> str:
        kind = type(value)
        if kind is TracedUnion:
            return f"({self._names(value.options)})[{self._number(value.term)}]"
        if value.tag and not self._gives_tensors:
            return self._tagged(tags.as_tagged_type, *tags.parts_of(value))
        if kind is StagedList and value.has_tags and not self._gives_tensors:
            return self._tagged(tags.as_tagged_types, *value.snapshot().parts)
        if issubclass(kind, Encoded):
            return self._encoded(value)
        if hasattr(kind, "as_result"):
            template, arrays = value.as_result()
            return str(template.format(*map(self._part, arrays)))
        if issubclass(kind, TracedNumber):
            return self._number(value.term)
        if not issubclass(kind, TracedArray):
            self._trace.refuse(
                f"this value ({value.description}) cannot be {self.DEED}",
                "Use the arrays that it comes from, and compute it outside.",
            )
        is_pieced = value.storage.memory.dtype != part_dtype(value.dtype) and value.dtype.isnative
        if is_pieced and self._needs_words(value) and not (value.is_scalar or self._gives_tensors):
            return self._encoded(words_of(value))
        return self._array(value)

    def _encoded(self, value: Encoded) -> str:
        """A view of the plain numbers behind it. No Tensor could hold its dtype."""
        if self.writes and self._trace.open_gradients and value.raw.dtype.kind == "u":
            refuse_gradient_through_words()
        if value.is_constant:  # Python may give back a view, and so must not get a copy
            value.raw.storage.memory.shared_buffer()
        gives_tensors, self._gives_tensors = self._gives_tensors, False
        raw = self._traced(value.raw)
        self._gives_tensors = gives_tensors
        return f"{self.constant(decoded)}({raw}, {self._names((value.dtype, value.cls))})"

    def _constant_array(self, value: Any) -> str | None:
        kind, constant = type(value), self.constant
        if kind is np.ndarray:
            self.constant_arrays.append(value)
        is_numpy = kind is np.ndarray or issubclass(kind, np.generic)
        if self._gives_tensors and is_numpy and is_element_type(value.dtype):
            device = self._trace.placement.device
            return f"{constant(tensor_copy)}({constant(value)}, None, {device!r})"
        if not issubclass(kind, np.ndarray | np.void):
            return None
        items = leaves_of(value.tolist()) if value.dtype.hasobject else ()
        return (
            f"{constant(copy.deepcopy if kind is not np.ndarray else np.copy)}({constant(value)})"
            if all(map(kinds.is_immutable, items))
            else None
        )

    def _container(self, value: Any) -> str | None:
        kind, constant = type(value), self.constant
        if placeholders.is_unknown(value):
            return self.name(placeholders.parsed(value))
        if kind is placeholders.Deferred:
            for part in value.args:
                self._trace.notes.formatted.pop(id(part), None)
            return f"{constant(value.function)}({self._names(value.args)})"
        if kind in (list, set, frozenset, collections.deque):
            items = f"[{self._names(value)}]"
            limit = f", {value.maxlen}" if kind is collections.deque else ""
            return items if kind is list else f"{constant(kind)}({items}{limit})"
        if kinds.is_immutable(value) or kinds.is_plain_builtin(value):
            return constant(value)
        if kinds.is_unique(value) and not self._inputs.watchdog.is_local(value):
            return constant(value)
        if kind in (dict, collections.OrderedDict, collections.Counter):
            return f"{constant(kind)}({self._entries(value.items())})"
        if kind is collections.defaultdict:
            factory = self.name(value.default_factory)
            return f"{constant(kind)}({factory}, {self._entries(value.items())})"
        if issubclass(kind, tuple):
            items = f"({self._names(value)})"
            return items if kind is tuple else f"tuple.__new__({constant(kind)}, {items})"
        if kind in (slice, TracedRange):
            return (
                f"{value.__class__.__name__}({self._names((value.start, value.stop, value.step))})"
            )
        return None

    def _object(self, value: Any) -> str | None:
        kind, constant = type(value), self.constant
        if kind in (Method, Property):
            return constant(value)
        if kind is types.FunctionType:
            return self._function(value)
        if kind is BoundMethod:
            return f"getattr({self._names((value.owner, value.name))})"
        if kind is types.MethodType and isinstance(value.__self__, Proxy):
            return f"getattr({self._names((value.__self__, value.__name__))})"
        if kind is types.MethodType:
            return f"{constant(kind)}({self._names((value.__func__, value.__self__))})"
        if kind is types.BuiltinMethodType:
            return f"getattr({self._names((value.__self__, value.__name__))})"
        if kind is functools.partial:
            keywords = self._entries(value.keywords.items())
            return f"{constant(kind)}({self._names((value.func, *value.args))}**{keywords})"
        if issubclass(kind, BaseException):
            return f"{constant(exception_of)}({self._names((kind, *parts_of(value)))})"
        is_ours = kind.__module__.startswith("tenfold.frontend.")
        if kinds.is_plain_record(kind) or (kinds.is_pure_python(kind) and not is_ours):
            attributes = self._entries(kinds.attributes_of(value))
            return f"{constant(kinds.instance_of)}({constant(kind)}, {attributes})"
        return None

    def _function(self, function: types.FunctionType) -> str | None:
        """A function that was defined while tracing, with its own code in place of the hooked."""
        code = original_code(function.__code__, self._trace.guards.functions)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if code is None or not cells.keys() >= set(code.co_freevars):
            return None
        if assigns_free_variables(code):
            self._trace.refuse(
                f"`{code.co_name}` assigns a `nonlocal` variable, and so cannot be {self.DEED}",
                "Keep that value in an array, or in an object from outside the compiled function.",
            )
        self.has_mutators |= any(name in MUTATORS for c in nested_code(code) for name in c.co_names)
        contents = [kinds.contents_of(cells[name]) for name in code.co_freevars]
        contents = [
            self._inputs.places.cell_contents(c) if type(c) is OutsideCell else c for c in contents
        ]
        parts = code, tuple(contents), function.__defaults__, function.__kwdefaults__
        scope = self._trace.guards.root(function.__globals__, "globals")
        return f"{self.constant(_closure)}({scope}, {self._names(parts)})"


def _closure(scope: Any, code: types.CodeType, contents: Any, defaults: Any, keywords: Any) -> Any:
    cells = tuple(
        types.CellType() if value is UNBOUND else types.CellType(value) for value in contents
    )
    function = types.FunctionType(code, scope, None, defaults, cells)
    function.__kwdefaults__ = keywords
    return function


def original_code(hooked: types.CodeType, outer: list[types.FunctionType]) -> types.CodeType | None:
    """The code that a nested function has in one of these. Its place in the source tells."""

    def place(code: types.CodeType) -> tuple[Any, ...]:
        return (
            code.co_filename,
            code.co_firstlineno,
            code.co_name,
            code.co_varnames[: code.co_argcount],
        )

    def spans(code: types.CodeType) -> set[Any]:
        return {span for part in nested_code(code) for span in part.co_positions() if span[3]}

    found = list(
        dict.fromkeys(
            c for f in outer for c in nested_code(f.__code__) if place(c) == place(hooked)
        )
    )
    scores = sorted(((len(spans(c) & spans(hooked)), n) for n, c in enumerate(found)), reverse=True)
    is_clear = len(scores) == 1 or (scores and scores[0][0] > scores[1][0])
    return found[scores[0][1]] if is_clear else None
