"""Writes a random Python program from a few of the templates' features."""

import random
import re

from fuzz_python.effects import EFFECTS
from fuzz_python.templates import CORE, FEATURES

# Longer programs take far longer to compile, and are refused more often.
MAX_DEPTH, MAX_LENGTH = 3, 600
_HOLE = re.compile(r"\$(\w)")
_BLOCK = re.compile(r"( *)\.\.\.(\w*)")


class _Writer:
    def __init__(self, choices):
        self.random = choices
        self.features = []
        self.variables = []
        """Those of the loops around here."""
        self.exits = []
        self.depth = self.names = 0

    def template(self, kind):
        """One of the features' as often as one of the core's."""
        own = [template for feature in self.features for template in getattr(feature, kind)]
        is_own = own and self.random.random() < (0.65 if kind == "statements" else 0.35)
        return self.random.choice(own if is_own else getattr(CORE, kind))

    def filled(self, line, name=None, depth=2):
        return _HOLE.sub(lambda hole: name if hole[1] == "e" else self.hole(hole[1], depth), line)

    def hole(self, letter, depth):
        choose, variable = self.random.choice, self.random.choice([*self.variables, "p", "q"][:3])
        if letter == "v" and (depth <= 0 or self.random.random() < 0.2):
            options = [variable, variable, "$a[$i]", "$k"]
        elif letter == "t" and depth <= 0:
            options = ["$a[$i] > $k"]
        elif letter in "vt":
            options = [self.template("numbers" if letter == "v" else "tests")]
        else:
            position = [f"int({variable}) % 8"] * bool(self.variables)
            options = {
                "n": ["x[$i]", "$k", "int(x[$i])", f"int({variable}) % 5"],
                "i": [*"0357", "-2", *position, *position],
                "k": "0123",
                "p": "pq",
                "a": "xy",
            }[letter]
        return self.filled(choose(options), depth=depth - 1)

    def expanded(self, template):
        self.names += 1
        name = f"e{self.names}"
        for line in template.splitlines():
            if (block := _BLOCK.fullmatch(line)) is None:
                yield self.filled(line, name)
                continue
            variables, exits = self.variables, self.exits
            if block[2] == "loop":
                self.variables = [name, *variables] if "$e" in template else variables
                self.exits = ["break", "break", "continue", *set(exits) - {"break", "continue"}]
            elif block[2]:
                self.exits = []
            yield from (block[1] + inner for inner in list(self.block(self.random.randint(1, 2))))
            self.variables, self.exits = variables, exits

    def block(self, count):
        self.depth += 1
        for _ in range(count):
            draw = self.random.random()
            if self.depth < MAX_DEPTH and draw < (0.75, 0.3)[self.depth > 1]:
                yield from self.expanded(self.template("blocks"))
            elif self.exits and draw > 0.8:
                yield from self.expanded(f"if $t:\n    {self.random.choice(self.exits)}")
            else:
                yield from self.expanded(self.template("statements"))
        self.depth -= 1

    def function(self):
        pools = [EFFECTS if self.random.random() < 0.25 else FEATURES for _ in range(2)]
        names = dict.fromkeys(self.random.choice(list(pool)) for pool in pools)
        chosen = [(FEATURES | EFFECTS)[name] for name in names]
        self.depth = MAX_DEPTH - 2  # a function of the program's own is short
        for feature in (CORE, *chosen):
            yield from self.expanded(self.random.choice(feature.setups))
            self.features += [feature] * (feature is not CORE)
        result = f"return {', '.join(feature.result for feature in (CORE, *chosen))}"
        self.depth, self.exits = 0, [f"{result}, 'early'"]
        yield from self.block(self.random.randint(1, 3))
        yield result


def program(seed):
    """The source of `f(x, y, settings)`."""
    choices = random.Random(seed)
    while len(source := "\n    ".join(_Writer(choices).function())) > MAX_LENGTH:
        pass
    return f"def f(x, y, settings):\n    {source}\n"
