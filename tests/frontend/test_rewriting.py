"""Rewritten control flow, run by a runtime that does just what Python would."""

import contextlib
import itertools
import linecache
import random
import types

import pytest

from tenfold.frontend.flow.rewriting import captured


class Plain:
    """It also forgets whatever a site calls dead, so that a mistake in liveness shows."""

    def __init__(self):
        self.sites = []
        self.tries = 0

    def _cells(self, site, function):
        if site not in self.sites[-8:]:
            self.sites.append(site)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        assert site.assigned <= cells.keys()
        return cells

    def _forget(self, site, function):
        cells = self._cells(site, function)
        for name in site.assigned - site.live:
            del cells[name].cell_contents

    def _run(self, site, function, *args):
        cells = self._cells(site, function)
        before = {name: contents(cell) for name, cell in cells.items()}
        result = function(*args)
        changed = {name for name, cell in cells.items() if contents(cell) is not before[name]}
        assert changed <= site.assigned
        return result

    def _stops(self, site, body):
        return site.stop is not None and self._cells(site, body)[site.stop].cell_contents

    def branch(self, site, condition, then, otherwise):
        if arm := then if condition else otherwise:
            assert self._run(site, arm) is None
        self._forget(site, then)

    def loop_over(self, site, items, body):
        assert self._stops(site, body) is False
        self._forget(site, body)
        for item in items:
            self._run(site, body, item)
            self._forget(site, body)
            if self._stops(site, body):
                break

    def loop_while(self, site, test, body):
        assert self._stops(site, body) is False
        self._forget(site, body)
        while not self._stops(site, body) and self._run(site, test):
            self._run(site, body)
            self._forget(site, body)

    def choose(self, site, condition, then, otherwise):
        return self._run(site, then if condition else otherwise)

    def both(self, site, first, second):
        return first and self._run(site, second)

    def either(self, site, first, second):
        return first or self._run(site, second)

    def negate(self, value):
        return not value

    def truth(self, value):
        return bool(value)

    @contextlib.contextmanager
    def trying(self):
        self.tries += 1
        yield


def contents(cell):
    try:
        return cell.cell_contents
    except ValueError:
        return contents


def rewritten(function, runtime=None):
    code = captured(function.__code__, function.__globals__, runtime or Plain())
    assert code is not function.__code__
    copy = types.FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


CELLS = itertools.count()


def cell(text, **scope):
    """Run text as a notebook does: its lines are only in linecache."""
    name = f"<cell {next(CELLS)}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), scope)
    return scope


def outcome(function, *args):
    try:
        result = function(*args)
        return list(result) if isinstance(result, types.GeneratorType) else result
    except NameError:  # in a closure, an unbound variable is not an UnboundLocalError
        return NameError
    except Exception as error:
        return type(error), error.args


class Program:
    """A random function of `a` and `b`, which logs what it does."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.is_generator = seed % 10 == 0
        self.jumps_from_finally = seed % 10 == 1
        start = ["c = d = 1"] if seed % 4 else ["c = 1"]
        body = [*start, *self.block(4, ["return"]), *self.block(3, ["return"])]
        self.text = "\n".join(["def f(a, b, log):", *self.indent(body), ""])

    def indent(self, lines):
        return [f"    {line}" for line in lines]

    def name(self):
        return self.random.choice("abcd")

    def value(self, depth=2, walrus=True):
        pick = self.random.choice
        if depth == 0 or self.random.random() < 0.3:
            return pick([self.name(), self.name(), str(self.random.randrange(4))])
        form = pick(
            [
                *["({} + {}) % 5", "{} < {}", "{} % 2", "log({})"] * 2,
                *["{} and {}", "{} or {} or {}", "not {}", "{} if {} else {}", "{} <= {} < {}"],
                *(["N := {}"] if walrus else []),
                "sum(Q for N in range(3) if Q)",
                "max([Q for N in range(Q % 3)], default=0)",
                "any(Q for N in range(2) for N in range(Q % 3))",
                "[Q for N in range(2)][1]",
            ]
        )
        for mark, make in ("N", self.name), ("Q", lambda: self.value(depth - 1, False)):
            while mark in form:
                form = form.replace(mark, make(), 1)
        return f"({form.format(*(self.value(depth - 1, walrus) for _ in range(3)))})"

    def block(self, depth, jumps):
        count = self.random.randint(1, 3)
        return [line for _ in range(count) for line in self.statement(depth, jumps)]

    def statement(self, depth, jumps):
        pick, chance = self.random.choice, self.random.random

        def suite(header, jumps=jumps, likelihood=1.0):
            if chance() >= likelihood:
                return []
            return [f"{header}:", *self.indent(self.block(depth - 1, jumps))]

        if depth == 0 or chance() < 0.45:
            if jumps and depth < 3 and chance() < 0.3:
                jump = pick(jumps)
                return [f"return {self.value()}" if jump == "return" and chance() < 0.9 else jump]
            if chance() < 0.06:
                return [pick(["raise KeyError(a)", f"assert {self.value()}, b", "del d"])]
            if self.is_generator and chance() < 0.2:
                return [f"yield {self.value()}"]
            forms = ["{0} = {2}", "{0} = {2}", "{0} += {2}", "log({2})", "{0}, {1} = {1}, {2}"]
            return [pick(forms).format(self.name(), self.name(), self.value())]
        in_loop = [*jumps, "break", "continue"]
        match pick(["if"] * 5 + ["for", "for", "while", "try", "with", "match"]):
            case "if":
                first = suite(f"if {self.value()}") + suite(f"elif {self.value()}", jumps, 0.2)
                return first + suite("else", jumps, 0.4)
            case "for":
                header = f"for {self.name()} in range({self.value(1, False)} % 4)"
                return suite(header, in_loop) + suite("else", jumps, 0.25)
            case "while":
                header, *body = suite(f"while {pick(['True', self.value()])}", in_loop)
                return [header, "    log(None)", *body, *suite("else", jumps, 0.25)]
            case "try":
                handler = suite("except KeyError", jumps, 0.7)
                rest = handler + suite("else", jumps, 0.4 if handler else 0)
                final = jumps if self.jumps_from_finally else []
                return suite("try") + rest + suite("finally", final, 0.3 if handler else 1)
            case "with":
                return suite(f"with suppress(KeyError){pick(['', ', failing(log)'])}")
        cases = suite("case 0") + suite(f"case {self.name()} if {self.value()}")
        return [f"match {self.value()}:", *self.indent(cases + suite("case _", jumps, 0.5))]


class Tired(BaseException):
    pass


@contextlib.contextmanager
def failing(log):
    yield
    raise KeyError(log(-1))


def history(function, a, b):
    entries = []

    def log(value):
        entries.append(value)
        if len(entries) > 60:
            raise Tired
        return value

    try:
        return outcome(function, a, b, log), entries
    except Tired:
        return entries


def check_program(seed):
    text = Program(seed).text
    function = cell(text, suppress=contextlib.suppress, failing=failing)["f"]
    code = captured(function.__code__, function.__globals__, Plain())
    copy = types.FunctionType(code, function.__globals__)
    for a, b in itertools.product(range(3), repeat=2):
        assert history(copy, a, b) == history(function, a, b), f"{seed}: f({a}, {b})\n{text}"
    return code is not function.__code__


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_random_programs():
    assert sum(map(check_program, range(200))) > 180
