"""Random integer programs with loops, branches, views, swaps and writes, as source text."""

import random

ARRAYS, SCALARS = "abcd", "pqr"
LENGTH = 7


class _Writer:
    def __init__(self, seed):
        self.random, self.counters, self.lines = random.Random(seed), [], []

    def pick(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def name(self):
        return self.random.choice(ARRAYS)

    def small(self):
        """Mostly a valid index."""
        counter = self.random.choice(self.counters or ["2"])
        return self.pick(
            *(counter, counter, f"{counter} - 1", f"-{counter}", f"({counter} + 1) % {LENGTH}"),
            *(str(self.random.randrange(-3, 6)), f"{self.pick(*SCALARS)} % {LENGTH}"),
        )

    def scalar(self, depth=2):
        if not depth:
            return self.pick(*SCALARS, self.small, lambda: f"{self.name()}[{self.small()}]")
        one, other = self.scalar(depth - 1), self.scalar(depth - 1)
        return self.pick(
            *(one, f"({one} + {other})", f"({one} * {other} % 11)", f"max({one}, {other})"),
            lambda: f"({one} if {self.test(0)} else {other})",
            lambda: f"{self.name()}[{self.span()}].sum()",
            lambda: f"m[{self.small()}, {self.small()}]",
        )

    def span(self):
        step = self.pick("", "", "", ":2", ":-1")
        return f"{self.pick('', self.small)}:{self.pick('', self.small)}{step}"

    def array(self):
        one, other = self.name(), self.name()
        return self.pick(
            *(one, one, f"{one}[::-1]", f"({one} + {other}) % 13", f"{one}.copy()"),
            *(f"m[{self.small()}]", f"m[:, {self.small()}]", f"np.roll({one}, 1)"),
            *(f"np.full({LENGTH}, 3)", f"np.arange({LENGTH})", f"m @ {one} % 7"),
            lambda: f"{one} - {self.scalar(0)}",
        )

    def test(self, depth=1):
        plain = f"{self.scalar(0)} {self.pick('<', '>', '==', '!=')} {self.scalar(0)}"
        if not depth:
            return plain
        return self.pick(plain, plain, f"{plain} and {self.test(0)}", f"not {plain} or p > 2")

    def simple(self):
        one, other, span = self.name(), self.name(), self.span()
        return self.pick(
            *(f"{one} = {self.array()}", f"{one}, {other} = {other}, {one}"),
            *(f"{one}[{self.small()}] = {self.scalar()}", f"{one}[1:] = {other}[:-1] + 1"),
            *(f"{one}[{span}] += {other}[{span}] % 5", f"{one} -= {self.array()}"),
            *(f"{self.pick(*SCALARS)} = {self.scalar()}", f"{self.pick(*SCALARS)} += 1"),
            *(f"m[{self.small()}] = +({self.array()})", f"{one}[{self.span()}] = {self.scalar(0)}"),
            f"{one}[{other} > 2] = {self.scalar(0)}",
        )

    def block(self, depth):
        for _ in range(self.random.randint(1, 3) + 2 * (depth == 1)):
            self.statement(depth)

    def statement(self, depth):
        def say(text, further=0):
            self.lines.append("    " * (depth + further) + text)

        kind = self.random.random() if depth < 4 else 1
        if kind < 0.2:
            counter = f"i{depth}"
            bounds = self.pick("5", "1, 7", "6, 0, -1", "3", self.small, "0, 7, 2")
            if self.random.random() < 0.25:
                say(f"{counter} = 0")
                say(f"while {counter} < 6 and {self.test(0)}:")
                say(f"{counter} += 1", 1)
            else:
                say(f"for {counter} in range({bounds}):")
            self.counters.append(counter)
            self.block(depth + 1)
            self.counters.pop()
        elif kind < 0.35:
            say(f"if {self.test()}:")
            self.block(depth + 1)
            if self.random.random() < 0.5:
                say("else:")
                self.block(depth + 1)
        elif kind < 0.42:
            exits = ["break", "continue"] * 2 if self.counters else []
            say(f"if {self.test(0)}:")
            say(self.pick(*exits, "return b, a, c, d, p, q, -1"), 1)
        else:
            say(self.simple())


def program(seed):
    """Defines `f(a, b, m)`, for two vectors and a square matrix of `LENGTH`."""
    writer = _Writer(seed)
    writer.block(1)
    head = ["def f(a, b, m):", "    c, d, p, q, r = a + 1, np.zeros_like(a), 0, a[0], 1"]
    return "\n".join([*head, *writer.lines, "    return a, b, c, d, p, q, r", ""])
