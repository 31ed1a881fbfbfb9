"""Every random decision is drawn from Hypothesis, which shrinks it to the first option."""

from functools import cache

from hypothesis import strategies as st


@cache
def _below(count):
    return st.sampled_from(range(count))


class Choices:
    def __init__(self, draw):
        self._draw = draw

    def pick(self, options):
        return options[self._draw(_below(len(options)))]

    def chance(self, percent):
        return self.pick(range(100)) >= 100 - percent

    def permutation(self, count):
        left = list(range(count))
        return tuple(left.pop(self.pick(range(len(left)))) for _ in range(count))
