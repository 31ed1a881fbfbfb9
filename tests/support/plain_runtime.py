"""Runs a function whose loops and branches are rewritten, on a runtime that does as Python does."""

import itertools
import linecache
import sys
import types
from typing import NamedTuple

from tenfold.frontend.capture.syntax.rewriting import captured


class Plain:
    """It also forgets whatever a site calls dead, so that a mistake in liveness shows."""

    def __init__(self):
        self.sites = []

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

    def comprehension(self):
        return None

    def keeps(self, key, condition):
        return condition

    def is_short(self, key, items, has_one_clause):
        return type(items) is not range or len(items) < 2

    def list_for(self, key, items):
        return []

    def put(self, items, number, value, is_new_list):
        items.insert(number, value)

    def new_list(self, items, key=None):
        return items

    def negate(self, value):
        return not value

    def truth(self, value):
        return bool(value)

    def _protected(self, site, body, *args):
        """Run a body. After an error, forget what its site calls lost."""
        try:
            body(*args)
        except BaseException:
            for name, cell in self._cells(site, body).items():
                if name in site.lost & site.assigned:
                    del cell.cell_contents
            raise
        self._forget(site, body)

    def _swap_jumps(self, site, body, values=None):
        flags = [self._cells(site, body)[name] for name in site.jumps]
        old = [flag.cell_contents for flag in flags]
        for flag, value in zip(flags, values or itertools.repeat(False), strict=False):
            flag.cell_contents = value
        return old

    def handle(self, site, body, clauses, otherwise):
        try:
            self._protected(site, body)
        except BaseException as error:
            matching = (run for test, _, run in clauses if not test or isinstance(error, test()))
            if (clause := next(matching, None)) is None:
                raise
            clause(error)
        else:
            if otherwise:
                otherwise()
        self._forget(site, body)

    def finalize(self, site, body, final):
        try:
            self._protected(site, body)
        except BaseException:
            if not final():
                raise
        else:
            jump = self._swap_jumps(site, body)
            if not final():
                self._swap_jumps(site, body, jump)
        self._forget(site, body)

    def within(self, site, manager, body):
        jump = None
        with manager as value:
            self._protected(site, body, value)
            jump = self._swap_jumps(site, body)
        self._swap_jumps(site, body, jump)

    def is_inlining(self):
        return False

    def raisable(self, *parts):
        if len(parts) < 2:
            return parts[0] if parts else sys.exception()
        try:
            raise parts[0] from parts[1]
        except BaseException as error:
            return error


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


class Raised(NamedTuple):
    kind: type
    args: tuple = ()


def outcome(function, *args):
    try:
        result = function(*args)
        return list(result) if isinstance(result, types.GeneratorType) else result
    except NameError:  # in a closure, an unbound variable is not an UnboundLocalError
        return Raised(NameError)
    except Exception as error:
        return Raised(type(error), error.args)


def agree(function, *calls, raises=False):
    runtime = Plain()
    copy = rewritten(function, runtime)
    has_answered = False
    for args in calls:
        got, want = outcome(copy, *args), outcome(function, *args)
        assert got == want
        has_answered |= type(want) is not Raised
    assert has_answered or raises, "every call raised"
    return runtime
