"""Fills in a template, with operands that suit each other and leave NumPy no freedom."""

import math
from functools import cached_property

import comparing
import numpy as np
from fuzz import templates
from fuzz.arguments import DTYPES, MAX_ELEMENTS, dtype_named

_LITERALS = ("1", "2", "0", "-1", "3", "7", "p", "q", "0.5", "-2.5", "True", "100", "-0.0", "1e30")
_SCALARS = ("np.float32(0.1)", "np.int8(-3)", "np.uint64(5)", "np.float64(q)", "np.inf", "1j")


class UnsuitableError(Exception):
    """The template cannot be filled in with these operands."""


def dtype_text(dtype):
    return dtype.name if dtype.name in ("bool", "bfloat16") else f"np.{dtype.name}"


class Operand:
    """An expression and its value. The properties are conversions, which do nothing if they can."""

    def __init__(self, fields, text):
        self._fields, self.text = fields, text
        self.value = eval(text, fields.scope)
        self.dtype, self.shape = np.asarray(self.value).dtype, np.shape(self.value)

    def __format__(self, _):
        return self.text

    def _through(self, pattern):
        return Operand(self._fields, pattern.format(self))

    @property
    def _is_python(self):
        return not isinstance(self.value, (np.ndarray, np.generic))

    @property
    def real(self):
        return self._through("({}).real") if self.dtype.kind == "c" else self

    @property
    def number(self):
        """Not NaN, whose sign is unspecified."""
        return self.real._unless_integer("np.where({0} == {0}, {0}, 1)")

    @property
    def finite(self):
        return self.real._unless_integer("np.where(np.isfinite({0}), {0}, 1)")

    def _unless_integer(self, pattern):
        return self if self.dtype.kind in "biu" else self._through(pattern)

    @property
    def integer(self):
        return self if self.dtype.kind in "biu" else self._to(np.dtype(np.int32))

    @property
    def whole(self):
        """Sums of products of these are exact in any order."""
        if self.dtype.kind in "bi" and self.dtype.itemsize < 4:
            return self
        if self.dtype.kind in "iu":
            return self._through("({} & 7)")  # a product with floats, or with uint64, is in floats
        wide = self if self.dtype.itemsize > 2 else self._to(np.dtype(np.float32))
        return wide._through("np.where(abs(({0}).real) < 5, np.rint(({0}).real), 1)")

    @property
    def summed(self):
        """Its running sums have one right answer. A GPU regroups those of wide floats."""
        is_regrouped = self.real.dtype.kind == "f" and self.real.dtype.itemsize > 2
        return self.whole if is_regrouped and comparing.device != "cpu" else self.real

    @property
    def mask(self):
        return self if self.dtype.kind == "b" else self.real._through("({} > 0)")

    @property
    def converted(self):
        return self._to(dtype_named(self._fields.choices.pick(DTYPES)))

    @property
    def stored(self):
        """In the dtype of the first operand, unless it is sure to be converted to that."""
        wanted = self._fields.a.dtype
        if self._is_python and np.result_type(wanted, self.value) == wanted:
            return self
        return self if self.dtype == wanted and not self._is_python else self._to(wanted)

    def _to(self, dtype):
        source = self if dtype.kind in "bc" else self.real
        if dtype.kind in "iu" and source.dtype.kind not in "biu":
            inside = "abs({0})" if dtype.kind == "u" else "{0}"
            source = source._through(f"np.where(abs({{0}}) < 100, {inside}, 3)")
        elif source._is_python:
            source = source._through("np.asarray({})")
        converted = source._through(f"{{}}.astype({dtype_text(dtype.newbyteorder('='))})")
        return converted._through("{}[()]") if not converted.shape else converted


class _AnyOf:
    """`{any:x|y}` is x or y."""

    def __init__(self, choices):
        self._choices = choices

    def __format__(self, options):
        return self._choices.pick(options.split("|"))


class Fields:
    """The fields of one template. Each is drawn once, when the template first asks for it."""

    def __init__(self, writer, *, on_variable=False):
        self._writer, self.scope, self.choices = writer, writer.scope, writer.choices
        self._pick, self._chance = self.choices.pick, self.choices.chance
        self.any, self._on_variable = _AnyOf(self.choices), on_variable

    def __getitem__(self, name):
        return getattr(self, name)

    def fill(self, template):
        return template.format_map(self)

    def _variable(self):
        names = self._writer.names
        return Operand(self, self._pick(names[::-1][:2] if self._chance(50) else names))

    def _viewed(self, operand):
        if not operand.shape or not self._chance(25):
            return operand
        view = ".T" if self._chance(30) else f"[{self._key(operand)}]"
        return Operand(self, operand.text + view)

    # The first operand, on which most other fields depend.

    @cached_property
    def a(self):
        return self.name if self._on_variable else self._viewed(self._variable())

    @cached_property
    def name(self):
        """Not a 0-d array: a branch that may make a scalar of it gives one on every path."""
        found = Operand(self, self._pick(self._writer.assignable))
        if isinstance(found.value, np.ndarray) and not found.shape:
            raise UnsuitableError
        return found

    @property
    def dtype(self):
        return dtype_text(self.a.dtype)

    @property
    def real(self):
        return self._target_if(self.a.dtype.kind != "c")

    @property
    def integer(self):
        return self._target_if(self.a.dtype.kind in "biu")

    def _target_if(self, suits):
        """NumPy's `ufunc.at` overlooks that an array is read-only."""
        return self._a_if(suits and self.a.value.flags.writeable)

    @property
    def fixed(self):
        """Whether a reshape is a view must not depend on what happens at run time."""
        return self.a if self._writer.is_static(self.a.text) else self.a._through("{}.copy()")

    def _a_if(self, suits):
        if not suits:
            raise UnsuitableError
        return self.a

    # Other operands.

    def _find(self, suits, fallback):
        for _ in range(3):
            found = self._viewed(self._variable())
            if found.text != self.a.text and suits(found.shape):
                return found
            if len(found.shape) > 1 and suits(found.shape[::-1]):
                return found._through("{}.T")
        return self.a._through(fallback())

    def _fits(self, shape):
        pairs = zip(shape[::-1], self.a.shape[::-1], strict=False)
        return len(shape) <= len(self.a.shape) and all(n in (1, m) for n, m in pairs)

    def _partner(self):
        """It broadcasts to the shape of `a`."""
        if self._chance(30):
            return self.literal
        views = ["{}[::-1]", "{}[..., ::-1]", "{}[:1]", "{}[..., -1:]", "{}[-1]", "{}"]
        return self._find(self._fits, lambda: self._pick(views) if self.a.shape else "{}")

    @cached_property
    def b(self):
        return self._partner()

    @cached_property
    def c(self):
        return self._partner()

    @cached_property
    def twin(self):
        views = ["{}[::-1]", "{}[..., ::-1]", "{}", "np.roll({}, 1, 0)"] if self.a.shape else ["{}"]
        return self._find(lambda shape: shape == self.a.shape, lambda: self._pick(views))

    @cached_property
    def peer(self):
        def kind(operand):
            return operand.dtype, len(operand.shape), type(operand.value)

        others = (Operand(self, name) for name in self._writer.assignable if name != self.a.text)
        return self._pick([other for other in others if kind(other) == kind(self.a)] or [self.a])

    @cached_property
    def right(self):
        """It can be multiplied from the right."""
        depth, fallback = self.a.shape[-1], "{}.mT" if len(self.a.shape) > 1 else "{}[::-1]"
        right = self._find(lambda shape: shape[-2:][:1] == (depth,), lambda: fallback)
        points = math.prod(max(n, 1) for n in (*self.a.shape, *right.shape)) // max(depth, 1)
        if points > 100 * MAX_ELEMENTS or points // max(depth, 1) > 4 * MAX_ELEMENTS:
            raise UnsuitableError
        return right

    @cached_property
    def free(self):
        found = self._viewed(self._variable())
        return found if np.size(found.value) <= 50 else self.scalar

    @property
    def literal(self):
        text = self._pick(_SCALARS if self._chance(12) else _LITERALS)
        return Operand(self, f"({text})" if text[0] == "-" else text)

    @property
    def scalar(self):
        found = self._variable()
        if self._chance(30) or 0 in found.shape:
            return Operand(self, self._pick(["1", "p", "q", "0", *self._writer.counters]))
        return Operand(self, f"{found}[{self._element(found)}]")

    @cached_property
    def mask(self):
        return self.twin.mask

    @property
    def any_mask(self):
        return self._pick(["True", f"read_first({self.mask})"])

    @property
    def condition(self):
        return Fields(self._writer).fill(self._pick(templates.CONDITIONS))

    # Axes and subscripts of `a`.

    @cached_property
    def axis(self):
        return self.other_axis

    @property
    def other_axis(self):
        rank = len(self._a_if(self.a.shape).shape)
        return self._pick([*range(-1, rank - 1), *range(rank)])

    @cached_property
    def axis_or_none(self):
        return None if not self.a.shape or self._chance(20) else self.axis

    @cached_property
    def axes(self):
        if len(self.a.shape) > 2 and self._chance(40):
            return self.order[:2]
        return self.axis_or_none

    @property
    def order(self):
        return self.choices.permutation(len(self.a.shape))

    @property
    def flag(self):
        return self._chance(50)

    @property
    def along(self):
        return "..., " if self.axis == -1 else ":, " * self.axis

    @property
    def number(self):
        """A small int, often known only at run time."""
        counters = self._writer.counters
        if counters and self._chance(70):
            return self._pick(["{}", "{}", "({} + 1)", "-{}", "{} * 2"]).format(
                self._pick(counters)
            )
        if self._chance(10):
            return f"int({self.scalar.integer} & 3)"
        return self._pick(["1", "2", "0", "-1", "p", "3", "-2"])

    @cached_property
    def span(self):
        return self._span()

    def _span(self):
        start, stop = (self.number if self._chance(chance) else "" for chance in (60, 25))
        return f"{start}:{stop}{self._pick(['', '', '', ':2', ':-1', ':3', ':-2'])}"

    @property
    def index(self):
        return self._index(self.a, self.axis)

    def _index(self, operand, axis):
        """Mostly within bounds."""
        if operand.shape[axis] > 8 or self._chance(15):
            return self.number
        return f"({self.number}) % {operand}.shape[{axis}]"

    @property
    def element(self):
        return self._element(self.a)

    def _element(self, operand):
        return ", ".join(self._index(operand, axis) for axis in range(len(operand.shape))) or "()"

    @property
    def key(self):
        return self._key(self.a)

    def _key(self, operand):
        parts = []
        for axis in range(len(operand.shape)):
            part = self._pick([":", "span", ":", "span", "index", "::-1", "None, :"])
            if part == "index":
                part = self._index(operand, axis)
            parts.append(self._span() if part == "span" else part)
        return ", ".join(parts) or "..."

    def _indices(self, source, axis):
        """Mostly within bounds, and some negative."""
        whole = f"np.asarray({source.integer}).astype(np.{self._pick(['int64', 'int32'])})"
        extent = f"{self.a}.shape[{axis}]"
        return self._pick([f"{whole} % {extent}"] * 5 + [f"{whole} % {extent} - 1", f"{whole} % 9"])

    @cached_property
    def indices(self):
        return self._pick(["[0, -1, 0]", None, None, None]) or self._indices(self.free, self.axis)

    @cached_property
    def rows(self):
        return self._indices(self.free, 0)

    @property
    def pair(self):
        between = self._pick(["", ":, "]) if len(self.a.shape) > 2 else ""
        return f"{self.rows}, {between}{self._indices(self.free, 2 if between else 1)}"

    @property
    def places(self):
        return self._indices(self.twin, self.axis)

    @property
    def line_mask(self):
        key = ["0"] * len(self.a.shape)
        key[self.axis] = ":"
        return f"{self.mask}[{', '.join(key)}]"
