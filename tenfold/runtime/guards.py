"""Guards: the checks, made before each call, that a trace still applies. As in Dynamo.

A trace's guards are a straight-line program of records. Each step either fetches a value into a
`Source`, or is a `Guard` on such values. For `lambda x, cfg: x * cfg.scale`:

    v1 = Item(args, 1)            [v0, v1] = args
    TypeIs(v1, c0)                if not (type(v1) is c0): return MISS
    v2 = Attribute(v1, "scale")   v2 = v1.scale
    Equals(v2, c1)                if not (v2 is c1 or same(v2, c1)): return MISS

The records are plain data, and name their constants. The Python on the right is generated from
them, because a line of it costs nanoseconds. Objects and text from the user's program enter it as
constants, never as source code.
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Callable, Collection, Hashable, Sequence
from datetime import datetime, time
from decimal import Decimal
from operator import is_
from types import CodeType, FunctionType, NoneType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tenfold.pytree import item_label
from tenfold.runtime.errstate import STATE, raised_now

# What a generated function returns when its trace does not apply. Nothing has run by then.
MISS = object()

# The names in that code: of a constant, and of a root from which sources start.
_GLOBAL = re.compile(r"(?<![\w.])[co]\d+\b")


class Source(str):
    """A value that each call can reach: an argument, a constant, or what a step has fetched.

    As a string it is the name of its variable in the generated code.
    """

    label = ""
    """Its name for people, such as `self.scale`."""
    from_argument = False
    role = ""
    """What kind of name the label is, such as "global"."""

    def labelled(self, label: str, from_argument: bool = False, role: str = "") -> Source:
        source = Source(self)
        source.label, source.from_argument, source.role = label, from_argument, role
        return source


ARGS, KWARGS = (Source(name).labelled(name, True) for name in ("args", "kwargs"))


class Expression:
    """A record of a computation. Each operand is a `Source`, a literal or another expression.

    An operand may be given as any other object too. `Guards` then makes a constant of it.
    """

    CODE: ClassVar[str]
    """Formats the operands. `rest` lists all but the first, and `each` all, with a last comma."""

    def __init__(self, *operands: Any) -> None:
        self.operands = operands

    def __str__(self) -> str:
        return self.filled(self.CODE, list(map(str, self.operands)))

    @staticmethod
    def filled(code: str, texts: list[str]) -> str:
        """A format like `CODE`, with these texts for the operands."""
        return code.format(*texts, rest=", ".join(texts[1:]), each=", ".join([*texts, ""]))


class Attribute(Expression):
    """`Attribute(owner, name)`"""

    CODE = "{0}.{1}"


class Item(Expression):
    """`Item(container, key)`"""

    CODE = "{0}[{1}]"


class Call(Expression):
    """`Call(function, *arguments)`"""

    CODE = "{0}({rest})"


class Keyword(Expression):
    """`Keyword(name, value)`, among the arguments of a call."""

    CODE = "**{{{0}: {1}}}"


class Tuple(Expression):
    """`Tuple(*items)`"""

    CODE = "({each})"


class Guard(Expression):
    """A condition that must hold for a trace to apply. So must any expression that is required."""


class TypeIs(Guard):
    """`TypeIs(source, cls)`"""

    CODE = "type({0}) is {1}"


class Is(Guard):
    """`Is(source, object)`"""

    CODE = "{0} is {1}"


class Equals(Guard):
    """`Equals(source, value)`, in the strict sense of `same`."""

    CODE = "{0} is {1} or same({0}, {1})"


class Matches(Guard):
    """`Matches(source, value)`, by plain `==`."""

    CODE = "{0} == {1}"


class CodeIs(Guard):
    """`CodeIs(function, code)`"""

    CODE = "{0}.__code__ is {1} or same({0}.__code__, {1})"


class IntBetween(Guard):
    """`IntBetween(source, low, high)`"""

    CODE = "type({0}) is int and {1} <= {0} <= {2}"


class DeviceIs(Guard):
    """`DeviceIs(tensor, device)`"""

    CODE = "{0}._device == {1}"


class LengthIs(Guard):
    """`LengthIs(container, length)`"""

    CODE = "len({0}) == {1}"


class ItemsAre(Guard):
    """`ItemsAre(container, items)`, in this order."""

    CODE = "same_items({0}, {1})"


class Contains(Guard):
    """`Contains(container, key)`"""

    CODE = "{1} in {0}"


class Lacks(Guard):
    """`Lacks(container, key)`"""

    CODE = "{1} not in {0}"


class Distinct(Guard):
    """`Distinct(count, *values)`: there are that many different ones."""

    CODE = "len({{{rest}}}) == {0}"


class KeywordsAre(Guard):
    """`KeywordsAre(kwargs, names)`, in this order."""

    CODE = "tuple({0}) == {1}"


class Not(Guard):
    """`Not(condition)`"""

    CODE = "not {0}"


class Either(Guard):
    """`Either(condition, other)`. The first should be the cheaper."""

    CODE = "{0} or {1}"


class ErrstateIs(Guard):
    """`ErrstateIs(get, latest, remember_if, read, value)`: see `errstate.remember_if`."""

    CODE = "{0}() is {1}[0] or {2}({3}, {4}, {1})"


class NativeGuard(Guard):
    """A check that the program's own entry makes on an input, so that it needs no Python."""

    CODE = "native({each})"


class ArrayIs(NativeGuard):
    """`ArrayIs(source, cls, dtype, shape, strides, is_writeable)`"""


class ScalarIs(NativeGuard):
    """`ScalarIs(source, cls, sample)`. Any other number of that class will do."""


Step = tuple[Expression, Source | None]
"""One line of the guards: an expression and what gets its value, or None if it must be true."""


class GuardList(NamedTuple):
    """A trace's guards as data. It holds no root, so it keeps no function or module alive."""

    steps: list[Step]
    labels: dict[Source, Source]
    """The first labelled source for each variable."""
    constants: dict[str, Any]


def same(a: Any, b: Any) -> bool:
    """Equality that tells 1 from 1.0 and 0.0 from -0.0, and finds NaN equal to itself."""
    if type(a) is not type(b):
        return False
    if type(a) in (int, str, bool, NoneType):
        return bool(a == b)
    if isinstance(a, (np.datetime64, np.timedelta64)) and a.dtype != b.dtype:
        return False
    if isinstance(a, (float, complex, np.generic)):
        return np.asarray(a).tobytes() == np.asarray(b).tobytes()
    if isinstance(a, (tuple, list, frozenset)):
        return same_items(a, b)
    if isinstance(a, CodeType):  # as in two unpickled copies of a function
        return a == b and a.co_filename == b.co_filename
    if isinstance(a, (slice, range)):
        return same_items((a.start, a.stop, a.step), (b.start, b.stop, b.step))
    # Equal values of these kinds may still differ in their digits or their time zone.
    return bool(a == b) and (not isinstance(a, (Decimal, datetime, time)) or repr(a) == repr(b))


def same_items(a: Collection[Any], b: Collection[Any]) -> bool:
    return len(a) == len(b) and (all(map(is_, a, b)) or all(map(same, a, b)))


class Guards:
    """Collects the guards of one trace, in the order in which it relied on them."""

    def __init__(self) -> None:
        self._steps: dict[str, Step] = {}
        """By their code, so that none is repeated."""
        self._scope: dict[str, Any] = {}
        self._constants: dict[int, Source] = {}
        self._roots: dict[int, str] = {}
        self._labels: dict[Source, Source] = {}
        self._interned: dict[Hashable, Any] = {}
        self._parameter = "function"
        self.functions: list[FunctionType] = []
        """The user's functions that the trace has reached."""
        self.errstate, self.raised_errors = STATE.get(), raised_now()
        """NumPy's error state at the call, under which the guards run."""
        self.around: Callable[[Any], Any] = lambda call: call
        """Wraps the generated function."""

    def constant(self, value: object) -> Source:
        """The name under which the generated code finds this very object."""
        if id(value) not in self._constants:
            self._scope[name := f"c{len(self._constants)}"] = value
            self._constants[id(value)] = Source(name)
        return self._constants[id(value)]

    def interned(self, key: Hashable, value: object) -> Source:
        """The constant for the first value with this key, so that equal guards are found equal."""
        return self.constant(self._interned.setdefault(key, value))

    def root(self, value: object, label: str) -> Source:
        """An object from which sources start. Unlike a constant, it can become a parameter."""
        variable = self._roots.setdefault(id(value), f"o{len(self._roots)}")
        if variable.startswith("o"):
            self._scope[variable] = value
        self._labels.setdefault(source := Source(variable).labelled(label), source)
        return source

    def pass_in(self, function: object) -> None:
        """Let each call name the traced function, so that its copies can share the trace."""
        self._parameter = self._roots[id(function)]

    def evaluate(
        self, expression: Expression, label: str = "", from_argument: bool = False, role: str = ""
    ) -> Source:
        """Compute an expression once on each call. If it raises, the trace does not apply."""
        named, new = self._named(expression), Source(f"v{len(self._steps)}")
        source = self._steps.setdefault(f"= {named}", (named, new))[1] or new
        if label:
            source = source.labelled(label, from_argument, role)
            self._labels.setdefault(source, source)
        return source

    def follow(self, start: Source, step: Expression, label: str = "", role: str = "") -> Source:
        """Evaluate an expression that reaches a part of `start`, or another view of it."""
        return self.evaluate(step, label or start.label, start.from_argument, role)

    def attribute(self, owner: Source, name: str) -> Source:
        return self.evaluate(Attribute(owner, name), f"{owner.label}.{name}", owner.from_argument)

    def item(self, container: Source, key: object, label: str = "", role: str = "") -> Source:
        label = label or item_label(container.label, key)
        return self.evaluate(Item(container, key), label, container.from_argument, role)

    def path_to(self, operand: Any) -> Callable[[Guards], Any]:
        """A function that fetches this source again, in the guards of another attempt."""
        if type(operand) is Source and operand in self._scope:
            value, is_root = self._scope[operand], operand.startswith("o")
            return lambda other: other.root(value, operand.label) if is_root else value
        fetches = (step for step, target in self._steps.values() if target == operand)
        step = next(fetches, None) if type(operand) is Source else operand
        if not isinstance(step, Expression):
            return lambda _: operand
        parts = list(map(self.path_to, step.operands))

        def fetch(other: Guards) -> Any:
            again = type(step)(*(part(other) for part in parts))
            if step is operand:
                return again
            return other.evaluate(again, operand.label, operand.from_argument, operand.role)

        return fetch

    def require(self, guard: Expression) -> None:
        named = self._named(guard)
        if type(named) is not Is or named.operands[0] != named.operands[1]:
            self._steps.setdefault(str(named), (named, None))

    def require_function(self, source: Source, function: FunctionType) -> None:
        """Accept any function with this code. Its globals are then reached through it."""
        self.functions.append(function)
        self.require(CodeIs(source, function.__code__))
        scope, reached = function.__globals__, self.attribute(source, "__globals__")
        if id(scope) not in self._constants and id(scope) not in self._roots:
            self._constants[id(scope)], self._roots[id(scope)] = reached, str(reached)
        else:
            self.require(Is(reached, scope))

    def allow_one_call(self) -> None:
        self.require(Call(next, iter([True]), False))

    def _named(self, expression: Expression) -> Expression:
        """With a constant for each object among its operands, at any depth."""
        kind, operands = type(expression), list(expression.operands)
        if kind is Attribute:
            name = operands[1]
            if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
                return self._named(Call(getattr, *operands))
        for n, operand in enumerate(operands[: 1 if kind is Attribute else None]):
            is_literal = type(operand) in (int, bool) and abs(operand) <= 2**63
            if issubclass(type(operand), Expression):
                operands[n] = self._named(operand)
            elif type(operand) is not Source and (kind in (Is, Equals) or not is_literal):
                operands[n] = self.constant(operand)
        return kind(*operands)

    def as_data(self) -> GuardList:
        constants = {n: c for n, c in self._used_in(self._steps).items() if n.startswith("c")}
        return GuardList(list(self._steps.values()), self._labels, constants)

    def function(self, name: str, then: Sequence[str]) -> Callable[..., Any]:
        """Generate `call(args, kwargs, function, journal)`, which runs `then` if every guard holds.

        The function is needed only after `pass_in`, and the journal only after a restart.
        """
        head = f"def call(args, kwargs, {self._parameter}=None, journal=None):"
        # One unpacking does the steps on `args`: its length, and then each of its items in turn.
        on_args = {
            code: (step, target)
            for code, (step, target) in self._steps.items()
            if type(step) in (Item, LengthIs) and step.operands[0] == ARGS
        }
        positional = [target for _, target in on_args.values() if target]
        lines = [head, " try:", f"  [{', '.join(positional)}] = args"]
        for code, (expression, target) in self._steps.items():
            if code not in on_args and not isinstance(expression, NativeGuard):
                lines.append(f"  {target} {code}" if target else f"  if not ({code}): return MISS")
        lines += [" except Exception:", "  return MISS", *(f" {line}" for line in then)]
        scope = {"MISS": MISS, "same": same, "same_items": same_items, **self._used_in(lines)}
        exec(compile("\n".join(lines), f"<tenfold guards of {name}>", "exec"), scope)
        return self.around(scope.pop("call"))  # popped, so that it is in no reference cycle

    def _used_in(self, lines: Collection[str]) -> dict[str, Any]:
        names = set(_GLOBAL.findall("\n".join(lines))) - {self._parameter}
        return {name: self._scope[name] for name in names & self._scope.keys()}
