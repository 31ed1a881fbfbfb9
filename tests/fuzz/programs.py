"""Writes a random program line by line, and runs each, so that it knows the dtypes and shapes."""

import re
import textwrap
import warnings
from dataclasses import dataclass

import comparing
import numpy as np
from capped import memory_cap
from fuzz import templates
from fuzz.arguments import MAX_ELEMENTS, build, draw_arguments
from fuzz.choices import Choices
from fuzz.operands import Fields, UnsuitableError
from fuzz.oracle import FOR_NUMPY
from hypothesis import strategies as st

ERRORS = (ValueError, TypeError, IndexError, ArithmeticError)
_FLOATS = ("float32", "float64", "float32", "float16")
_RETURN = "return RESULTS"


@dataclass(frozen=True)
class Program:
    source: str
    """Defines `f`. Arguments that it does not take are globals."""
    arguments: dict
    growth: int = 0
    """What is added to the extents for a second call."""

    def __repr__(self):
        arguments = "".join(f"    {name!r}: {a!r},\n" for name, a in self.arguments.items())
        return f'Program("""\n{self.source}""", {{\n{arguments}}}, {self.growth})'


def _words(text):
    return set(re.findall(r"\w+", text))


class _Writer:
    def __init__(self, choices):
        self.choices, self.arguments = choices, draw_arguments(choices)
        self.names = [name for name in self.arguments if name not in "pq"]
        self._globals = self.names[-1:] if len(self.names) > 1 and choices.chance(10) else []
        self.counters, self._lines, self._variables = [], [], 0
        self._depth, self._in_loop, self._has_raised = 0, False, False
        self._approximate, self._dynamic, self._before_return = [], {"p"}, None
        self._replay()

    @property
    def assignable(self):
        return [name for name in self.names if name not in self._globals]

    def is_static(self, text):
        return not self._depth and not _words(text) & (self._dynamic | {"int"})

    def _replay(self):
        """Run everything so far. Exits are ignored, so that every variable has a value."""
        self.scope = FOR_NUMPY | build(self.arguments)[0]
        exec(re.sub(f"{_RETURN}|raise .*", "pass", "\n".join(self._lines)), self.scope)
        if any(np.size(self.scope[name]) > 4 * MAX_ELEMENTS for name in self.names):
            raise UnsuitableError

    def _say(self, line):
        self._lines.append("    " * self._depth + line)

    def _new_name(self, prefix):
        self._variables += 1
        return f"{prefix}{self._variables}"

    def _run(self, line):
        """Now and then a program ends in a line that NumPy rejects."""
        try:
            exec(line, self.scope)
        except ERRORS:
            if self._depth or not self.choices.chance(4):
                raise
            self._has_raised = True
        self._say(line)

    def _assignment(self):
        family = self.choices.pick(templates.EXPRESSIONS)
        text, name = Fields(self).fill(self.choices.pick(family)), self._new_name("v")
        self._run(f"{name} = {text}")
        value = self.scope.get(name)
        if np.size(value) > 4 * MAX_ELEMENTS or np.ndim(value) > 6:
            self._lines.pop()
        elif isinstance(value, (np.ndarray, np.generic)):
            self.names.append(name)
            if family in (templates.INDEXING, templates.CONVENIENCES) or not self.is_static(text):
                self._dynamic.add(name)

    def _write(self):
        fields = Fields(self)
        if not isinstance(fields.a.value, np.ndarray):  # some functions would write to a copy of it
            raise UnsuitableError
        self._run(fields.fill(self.choices.pick(templates.WRITES)))

    def _rebinding(self):
        line = Fields(self, on_variable=True).fill(self.choices.pick(templates.REBINDINGS))
        self._run(line)
        self._dynamic |= _words(line.partition("=")[0])

    def _approximation(self):
        more = () if comparing.device == "cpu" else templates.APPROXIMATE_ON_GPUS
        formula, scale, ulps = self.choices.pick(templates.APPROXIMATE + more)
        fields = Fields(self)
        x, y = fields.a.real, fields.twin.real
        dtype = x.dtype.name if x.dtype.kind == "f" else self.choices.pick(_FLOATS)
        if "@" in formula and (len(x.shape) < 2 or x.value.size * max(x.shape) > 10 * MAX_ELEMENTS):
            raise UnsuitableError
        if dtype == "float16" and (
            formula.count("(") > 1 or "cumsum" in formula
        ):  # each step rounds, or overflows
            dtype = "float32"
        x, y = (v if v.dtype == dtype else f"{v}.astype(np.{dtype})" for v in (x, y))
        scale, name = scale and f"lambda x, y: {fields.fill(scale)}", self._new_name("r")
        self._run(
            f"{name} = approximate(lambda x, y: {fields.fill(formula)}, {scale}, {ulps}, {x}, {y})"
        )
        self._approximate.append(name)

    def _block(self, heading, *first_lines):
        outer = list(self.names)
        self._say(heading)
        self._depth += 1
        for line in first_lines:
            self._say(line)
        for _ in range(self.choices.pick([0, 1, 1, 2])):
            self.statement()
        self._attempt([self._write, self._rebinding])
        self._depth -= 1
        self.names = outer

    def _loop(self):
        fields, counter, row = Fields(self), self._new_name("i"), self._new_name("v")
        outer, kind = list(self.names), self.choices.pick(["range", "range", "while", "rows"])
        self.scope[counter], first_lines = 1, []
        if kind == "while":
            self._say(f"{counter} = 0")
            heading = f"while {counter} < 6 and ({counter} < 2 or {fields.condition}):"
            first_lines = [f"{counter} += 1"]
        elif not 0 < len(fields.a.value) <= (12 if self._depth else 70) or self.choices.chance(40):
            bounds = fields.fill("{any:5|1, 7|3|6, 0, -1|0, 11, 2|p}")
            heading = f"for {counter} in range({bounds}):"
        elif kind == "rows":
            heading = f"for {counter}, {row} in enumerate({fields.a}):"
            self.scope[row] = fields.a.value[0]
            self.names.append(row)
        else:
            heading = f"for {counter} in range({fields.fill('{any:|1, }')}len({fields.a})):"
        self.counters.append(counter)
        self._block(heading, *first_lines)
        self.counters.pop()
        self.names = outer
        self._check_block()

    def _branch(self):
        self._block(f"if {Fields(self).condition}:")
        if self.choices.chance(40):
            self._block("else:")
        self._check_block()

    def _check_block(self):
        if not self._depth:
            try:
                self._replay()
            except ERRORS:
                if not self.choices.chance(25):
                    raise
                self._has_raised = True

    def _exit(self):
        exits = ["break", "continue"] * 2 * bool(self.counters) + ["raise ValueError", _RETURN]
        condition, leave = Fields(self).condition, self.choices.pick(exits)
        eval(condition, self.scope)
        self._say(f"if {condition}:")
        self._say(f"    {leave}")
        if leave == _RETURN and self._before_return is None:
            self._before_return = self._outermost_names

    def statement(self):
        kinds = [self._assignment] * 12 + [self._write] * 4 + [self._rebinding]
        if not self._depth:
            self._outermost_names = list(self.names)
            kinds += [self._approximation] * 2
        if self._depth < 2:
            kinds += [self._loop, self._loop, self._branch]
        self._attempt(kinds + [self._exit] * (3 if self.counters else self.choices.chance(20)))

    def _attempt(self, kinds):
        for _ in range(6):
            saved = len(self._lines), list(self.names), list(self.counters), self._depth
            try:
                return self.choices.pick(kinds)()
            except (*ERRORS, AttributeError, MemoryError, UnsuitableError):
                length, self.names, self.counters, self._depth = saved
                if len(self._lines) > length:
                    del self._lines[length:]
                    if not self._depth:
                        self._replay()
        return self._say("pass")

    def _results(self):
        """What nothing else has used, so that little of the program is dead, and some more."""
        if self._before_return is not None:
            return self._before_return[-2:]
        text = "\n".join(self._lines)
        return self._approximate + [
            name
            for name in self.names
            if (name not in self.arguments and len(re.findall(rf"\b{name}\b", text)) == 1)
            or re.search(rf"^ +{name}\b", text, re.MULTILINE)
            or self.choices.chance(15)
        ]

    def program(self):
        for _ in range(self.choices.pick([1, 2, 3, 3, 4, 4, 5, 6, 8])):
            if not self._has_raised:
                self.statement()
        body = "\n".join([*self._lines, _RETURN])
        body = body.replace(_RETURN, f"return [{', '.join([*self._results(), 'p', 'q'])}]")
        parameters = ", ".join(name for name in self.arguments if name not in self._globals)
        source = f"def f({parameters}):\n{textwrap.indent(body, '    ')}\n"
        return Program(source, self.arguments, self.choices.pick([0, 0, 1, 3, 8]))


@st.composite
def programs(draw):
    """A line's size is known only once it has run, so the cap stops those that are far too big."""
    with warnings.catch_warnings(), np.errstate(all="ignore"), memory_cap(1 << 30):
        warnings.simplefilter("ignore")
        return _Writer(Choices(draw)).program()
