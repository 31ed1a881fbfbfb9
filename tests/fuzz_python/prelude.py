"""The classes, generators and decorators that random Python programs use."""

import contextlib
import dataclasses
import enum
import functools
import typing

import numpy as np

from tenfold import callback  # noqa: F401


class Tally:
    def __init__(self, total=0):
        self.total, self.count = total, 0

    def add(self, value):
        self.total += value
        self.count += 1
        return self

    @property
    def mean(self):
        return self.total / max(self.count, 1)

    def __iadd__(self, value):
        return self.add(value)

    def __len__(self):
        return 2

    def __bool__(self):
        return bool(self.count > 1)


class PeakTally(Tally):
    peak = -100  # a class attribute, until an instance has its own

    def add(self, value):
        if value > self.peak:
            self.peak = value
        return super().add(value)


class Clamped:
    __slots__ = ("_level",)

    def __init__(self):
        self._level = 0

    @property
    def level(self):
        return self._level

    @level.setter
    def level(self, value):
        self._level = min(max(value, -3), 3)


class Stack:
    def __init__(self):
        self.data, self.size = np.zeros(4, int), 0

    def push(self, value):
        if self.size == len(self.data):
            return False
        self.data[self.size] = value
        self.size += 1
        return True

    def pop(self):
        if not self.size:
            raise Failed("empty", self.size)
        self.size -= 1
        return self.data[self.size]


class Ring:
    """An iterator with no end."""

    def __init__(self, items):
        self.items, self.position = items, 0

    def __iter__(self):
        return self

    def __next__(self):
        self.position += 1
        return self.items[self.position % len(self.items)]


class Depth:
    def __init__(self):
        self.now = self.most = 0

    def __enter__(self):
        self.now += 1
        self.most = max(self.most, self.now)
        return self

    def __exit__(self, *error):
        self.now -= 1


class Lazy:
    def __init__(self, data):
        self.data = data

    @functools.cached_property
    def total(self):
        return self.data.sum()


@dataclasses.dataclass
class Vector:
    u: float
    v: float

    def __add__(self, other):
        return Vector(self.u + other.u, self.v + other.v)

    def __lt__(self, other):
        return self.u < other.u


class Pair(typing.NamedTuple):
    low: float
    high: float


class Mode(enum.Enum):
    LOW, MIDDLE, HIGH = 1, 2, 3


@dataclasses.dataclass
class Settings:
    """An argument, which changes between calls."""

    limit: int
    rate: float
    mode: Mode
    weights: dict
    rng: np.random.Generator
    total: float = 0
    last: object = None
    log: list = dataclasses.field(default_factory=list)

    def scaled(self, value):
        return value * self.rate if self.mode is Mode.LOW else value - self.limit


NOTED = 0


def note(value):
    global NOTED
    NOTED += value


class Failed(Exception):
    def __init__(self, message, value):
        super().__init__(message)
        self.value = value


def running_totals(items):
    total = 0
    for item in items:
        total += item
        yield total


def decrements(array, steps):
    for _ in range(steps):
        array -= 1
        yield array[0]


def both_ends(items):
    yield from items[:2]
    yield from items[-2:]


def counter():
    count = 0

    def advance(step=1):
        nonlocal count
        count += step
        return count

    return advance


def counted(function):
    @functools.wraps(function)
    def wrapper(*args):
        wrapper.calls += 1
        return function(*args)

    wrapper.calls = 0
    return wrapper


def repeated(times):
    def decorate(function):
        def wrapper(value):
            for _ in range(times):
                value = function(value)
            return value

        return wrapper

    return decorate


@contextlib.contextmanager
def shifted(array, amount):
    array += amount
    yield array
    array -= amount


@functools.singledispatch
def rank(value):
    return 0


rank.register(int, lambda value: 1)
rank.register(np.floating, lambda value: 2)
rank.register(np.integer, lambda value: 3)


def first_above(items, limit):
    for number, item in enumerate(items):
        if item > limit:
            return number
    return None


def checked(value):
    if value > 8:
        raise Failed(f"{value} is too large", value)
    return value


def bump(array):
    array[0] += 1
    return array[::-1]
