"""The Mersenne Twister MT19937 in generated code, on the state of Python's or of NumPy's."""

from collections.abc import Callable

from tenfold.llvm.builder import LValue, Value
from tenfold.llvm.operations import item, select
from tenfold.llvm.types import POINTER, U32

# The words in its state, the distance to the one that it mixes in, and its matrix.
WORDS, _LAG, _MATRIX = 624, 397, 0x9908B0DF


def _tempered(word: Value) -> Value:
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ (word >> 18)


class Twister:
    """A state, given the addresses of its words and of the position of the next one."""

    def __init__(self, words: Value, position: Value) -> None:
        self._function, self._words, self._position = words.function, words, LValue(position, U32)

    def word(self) -> Value:
        with self._function.when(self._position.get() >= WORDS, rarely=True):
            self._function.call_void(self._twist(), self._words)
            self._position.set(0)
        self._position.set((position := self._position.get()) + 1)
        return _tempered(item(self._words, position, U32).get())

    def _twist(self) -> str:
        """The function that makes the next words. Within each of its loops no index wraps."""
        function = self._function.module.define("twist", None, [POINTER], attributes="noinline")
        for start, stop in ((0, WORDS - _LAG), (WORDS - _LAG, WORDS - 1), (WORDS - 1, WORDS)):
            with function.count(start, stop, may_transform=True) as i:
                own, after, far = (
                    item(function.parameters[0], i + ((start + step) % WORDS - start), U32)
                    for step in (0, 1, _LAG)
                )
                joined = (own.get() & 0x80000000) | (after.get() & 0x7FFFFFFF)
                own.set(far.get() ^ (joined >> 1) ^ (-(joined & 1) & _MATRIX))
        return function.name

    def first_up_to(self, most: Value, candidate: Callable[[Value], Value]) -> Value:
        """Rejection sampling: draw words until the `candidate` of one is at most a uint32."""
        function, result = self._function, self._function.variable(most)

        def from_two() -> None:
            first, second = (
                candidate(_tempered(item(self._words, position + n, U32).get())) for n in (0, 1)
            )
            result.set(select(first <= most, first, second))
            self._position.set(position + 1 + (first > most).to(U32))

        # Up to half are rejected, which no CPU can foresee. Two at a time square that chance.
        with function.loop() as exit_if:
            has_two = (position := self._position.get()) < WORDS - 1
            function.branch(has_two, from_two, lambda: result.set(candidate(self.word())))
            exit_if(result.get() <= most)
        return result.get()
