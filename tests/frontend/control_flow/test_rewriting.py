"""Rewritten control flow, run by a runtime that does just what Python would."""

import asyncio
import contextlib
import functools
import inspect
import itertools
import math
import random
import traceback
import types

import pytest
from plain_runtime import agree, cell, outcome, rewritten

from tenfold.frontend.capture.syntax import statements
from tenfold.frontend.capture.syntax.sites import is_reserved


class Program:
    """A random function of `a` and `b`, which logs what it does."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.is_generator = seed % 10 == 0
        self.jumps_from_finally = seed % 10 == 1
        start = ["c = d = a or 1"] if seed % 4 else ["c = a or 1"]
        body = [*start, *self.block(3, ["return"]), *self.block(3, ["return"]), "return a, c"]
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
                "[Q for N in range(2)].pop()",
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
            if jumps and depth < 3 and chance() < 0.35:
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
                elifs = [line for _ in "12" for line in suite(f"elif {self.value()}", jumps, 0.15)]
                first = suite(f"if {self.value()}") + elifs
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
    # From 3.12, Python confuses some variables with those of a list comprehension that it inlines.
    plain = text.replace("[", "list(").replace("]", ")")
    function, reference = (
        cell(source, suppress=contextlib.suppress, failing=failing)["f"] for source in (text, plain)
    )
    copy = rewritten(function)
    for a, b in itertools.product(range(3), repeat=2):
        assert history(copy, a, b) == history(reference, a, b), f"{seed}: f({a}, {b})\n{text}"


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_random_programs():
    for seed in range(50):
        check_program(seed)


def sites(function, *args):
    return agree(function, args).sites


def users(names):
    return {name for name in names if not is_reserved(name)}


EFFECT = 0


def assignments(n):
    """Its docstring."""
    global EFFECT
    items = [0, 1, 2]
    for i in range(n):
        i = items[i] = i + 1 if i < 1 else 0
        i, items[i] = 2, 7
        EFFECT = annotated = i
        annotated: int = annotated + 1
        import os.path as imported

        del i
    return items, n and (EFFECT, annotated, imported.sep)


def definitions(n):
    if n:

        def inner(x=n or 5):
            return x if x > 1 else -x

        class Inner:
            size = n if n else 0

            def __secret(self):
                return 1 if n else 2

            def method(self):
                return self.__secret() and super().__eq__(self)

        return inner(), inner.__qualname__, Inner.__qualname__, Inner().method(), Inner.size
    return (lambda: n or 3).__qualname__, (lambda: n or 3).__name__


def handlers(n):
    for i in range(3):
        try:
            step = i
            step = 1 // (n - i)
        except ZeroDivisionError as error:
            if n == 2:
                raise
            if step:
                return repr(error)
    return step


def counters(n):
    count = 0

    def bump():
        nonlocal count
        count += 1

    later = []
    for i in range(n):
        if i:
            bump()
        later.append(lambda: i)  # noqa: B023
    return count, [read() for read in later]


def comparisons(n):
    seen = []

    def see(x):
        seen.append(x)
        return x

    return see(0) < see(n) < see(2) <= see(n + 1), [0 < see(k) < 2 for k in range(n)], seen


def walruses(n):
    while (n := n - 1) > 0 and (half := n // 2):
        pass
    kept = [last for k in range(3) if k and (last := k * n)]
    return n, kept, n > 0 and half, (lambda: n and (own := 2) and own)()


def frame(n):
    unused = 1
    for i in range(n):
        if i:
            return sorted(locals()), n and eval("unused")
    return None


def generator(n):
    for i in range(4):
        total = 0
        for j in range(4):
            if j > n:
                break
            total += j
        if i == n:
            continue
        if i > n + 1:
            return
        yield (yield total) or i


def empty_generator(n):
    while n:
        n -= 1
    return
    yield


def cancelled_return(n):
    with contextlib.suppress(KeyError), failing(abs):
        if n:
            return "cancelled"
    return "went on"


def shadowing(n):
    x, found = 5, []
    for _ in range(n):
        found += [(n and x, (lambda x=x: x + 1)(), (lambda x: x)(x=0)) for x in range(x % 3)]
        x += 1
    return x, found


def reductions(n):
    pairs = [(k, (k - 1, k + 1)) for k in range(n)]
    return (
        sum(a * b for a, (b, *_) in pairs if a for _ in range(a)),
        sum(([k] for k in range(n)), [9]),
        math.prod((k + 1 for k in range(n)), start=2.0),
        max((sum(i * k for k in range(i)) for i in range(n)), default=None),
        [min([1.0 * k, k][j] for j in range(2)) for k in range(n)].__repr__(),
        all(k < 2 for k in range(n)),
        [sum(i for i in range(i)) for i in range(n)],
        any(1 // (1 - k) for k in range(n)),
    )


@pytest.mark.parametrize(
    "function",
    [
        *(assignments, definitions, handlers, counters, comparisons, walruses, frame),
        *(generator, empty_generator, cancelled_return, shadowing, reductions),
        lambda n: min(k for k in range(n)),
        lambda n: any([1 // (1 - k) for k in range(n)]),
        lambda n, max=list: max(k or 7 for k in range(n)),
        lambda n: n and [f() for f in sum([[lambda: k] for k in range(n)], [])],  # noqa: B023, RUF017
    ],
)
def test_means_what_python_does(function):
    agree(function, *((n,) for n in range(4)))


class Base:
    def scale(self, x):
        return 2 * x


class Derived(Base):
    __offset = 1

    @functools.lru_cache(maxsize=0)  # noqa: B019
    def scale(self, x, /, *, twice=True):
        __total = 0
        for _ in range(x):
            __total += twice and super().scale(self.__offset)
        return __total


def test_decorated_method_with_private_names_and_super():
    loop, _ = sites(Derived.scale.__wrapped__, Derived(), 1)
    assert loop.updated == {"_Derived__total"}


def test_coroutine():
    async def total(n):
        result = 0
        for i in range(n):
            if i and await asyncio.sleep(0, True):
                for j in range(i):
                    result += j
        return result

    assert asyncio.run(rewritten(total)(4)) == 4


def test_keeps_the_signature_closure_and_docstring():
    first, second = 1, 2

    def function(a, /, b=1, *rest, c, **others):
        while True:
            if a:
                return second
        return first

    code, original = rewritten(function).__code__, function.__code__
    assert code.co_freevars == ("first", "second")
    assert (code.co_flags, code.co_firstlineno) == (original.co_flags, original.co_firstlineno)
    assert inspect.signature(rewritten(function)) == inspect.signature(function)
    assert rewritten(assignments).__doc__ == "Its docstring."


def test_errors_name_the_users_function_and_line():
    def function(n):
        for i in range(n):
            if i:
                n = n and sum(1 // k for k in range(i))

    with pytest.raises(ZeroDivisionError) as caught:
        rewritten(function)(2)
    frames = [frame for frame, _ in traceback.walk_tb(caught.tb.tb_next)]
    places = [
        (frame.f_code.co_qualname, frame.f_lineno - function.__code__.co_firstlineno)
        for frame in frames
        if not frame.f_code.co_qualname.startswith("Plain.")
    ]
    assert list(dict.fromkeys(places)) == [(function.__qualname__, line) for line in (1, 2, 3)]


def test_loop_sites():
    def function(xs, n):
        total = 0
        for x in xs:
            if x < 0:
                if n:
                    continue
                square = 0
            else:
                square = x * x
            total += square
            last = square
        return total, last

    loop = sites(function, [1, -1], 1)[0]
    assert (loop.line, loop.stop) == (function.__code__.co_firstlineno + 2, None)
    assert loop.live == {"total", "last", "n"}
    assert loop.live_in == {"total", "n"}
    assert (users(loop.rebound), loop.updated) == ({"x", "square", "last"}, {"total"})


def test_returns_from_nested_loops_share_a_flag():
    def function(n):
        for i in range(n):
            for j in range(n):
                if i * j > 1:
                    return i
        return -1

    outer, inner, *_ = sites(function, 3)
    assert outer.stop == inner.stop
    assert outer.assigned - {"i", "j"} == {outer.stop, outer.returned}


def test_an_arm_that_leaves_needs_no_flag():
    def function(n):
        for i in range(n):
            if i % 2:
                continue
            n += i
        if n > 3:
            return 1
        return 2

    found = sites(function, 3)
    flags = {name for site in found for name in site.assigned if is_reserved(name)}
    assert flags == {found[0].returned}


def test_reductions_are_loops():
    (loop,) = [site for site in sites(lambda n: sum(k for k in range(n)), 3) if site.live_in]
    assert loop.assigned & loop.live == {"total"}


def test_asserts_that_pytest_has_rewritten():
    def function(n):
        assert math.isfinite(n) and n > 0, "not positive"
        return n

    assert rewritten(function)(1) == 1
    with pytest.raises(AssertionError, match=r"^not positive$"):
        rewritten(function)(0)


def test_asserts_are_dropped_under_optimisation(monkeypatch):
    function = cell("def f(x):\n assert x\n return not x")["f"]
    flags = types.SimpleNamespace(optimize=1)
    monkeypatch.setattr(statements, "sys", types.SimpleNamespace(flags=flags))
    assert rewritten(function)(0) is True


def nested_loops():
    heads = [f"{' ' * k}for i{k} in range({1 + (k % 5 == 0)}):" for k in range(15)]
    tails = [f"{' ' * k}if t == n + {k}: {('return t', 'break')[k % 2]}" for k in range(15, 0, -1)]
    return ["t = 0", *heads, " " * 15 + "t += 1", *tails, "return -t"]


def elif_chain():
    arms = [f"elif n == {k}: {'return' if k % 7 == 0 else 't ='} {-k}" for k in range(1, 200)]
    return ["if n == 0: t = 5", *arms, "else: t = n", "return t + 1"]


def early_returns():
    return [line for k in range(300) for line in (f"t = {k} * 2", f"if n == {k}: return t")]


def long_condition():
    return ["return " + " or ".join(f"n == {k}" for k in range(200))]


def nested_sums():
    return ["return " + "sum(" * 12 + "n" + " for k in range(1))" * 12]


@pytest.mark.parametrize(
    "lines", [nested_loops, elif_chain, early_returns, long_condition, nested_sums]
)
def test_large_functions(lines):
    function = cell("\n ".join(["def f(n):", *lines()]))["f"]
    agree(function, *((n,) for n in (-9, 0, 3, 13, 14, 150, 199, 299, 300)))


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_random_programs_laid_out_flat(monkeypatch):
    monkeypatch.setattr(statements, "_DEEPEST", 0)
    for seed in range(200, 230):
        check_program(seed)
