"""Containers, records and texts that a loop or a branch replaces. It carries their items.

Afterwards the function gets a copy, which stands for whichever of them the program means. That is
sound until the function changes one, or asks for its identity. The next attempt then keeps the
objects of that class apart, as the options of a union.
"""

import collections
import operator
import types
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tenfold import pytree
from tenfold.frontend.capture.exceptions import exception_of, parts_of
from tenfold.frontend.capture.inputs import keeping, kinds
from tenfold.frontend.capture.inputs.proxies import Opaque
from tenfold.frontend.tracer import placeholders
from tenfold.frontend.tracer.encoded import TIME_SCALARS, Encoded, encoded
from tenfold.frontend.tracer.plan import Decision, When
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.frontend.tracer.values import Traced
from tenfold.pytree import Structure, leaves_of

_UNCHANGING = (tuple, slice, str, Encoded, *TIME_SCALARS)
_CONTAINERS = (list, slice, dict, collections.OrderedDict)


def taken_apart(value: Any) -> pytree.Node | None:
    """The structure and the children of a value, if the program can carry those in its place."""
    if isinstance(value, Encoded) or type(value) in TIME_SCALARS:
        cls, dtype = value.__class__, value.dtype
        raw = value.raw if isinstance(value, Encoded) else value.view(np.int64)
        keys = dtype, raw.dtype, raw.ndim
        return Structure(cls, keys, lambda parts: encoded(parts[0], dtype, cls)), [raw]
    if isinstance(value, Traced | Opaque):
        is_staged = hasattr(type(value), "taken_apart")
        return value.taken_apart() if is_staged and not _is_kept_apart(list) else None
    if placeholders.is_unknown(value):
        recipe, shown = placeholders.taken_apart(value)
        return Structure(str, (recipe,), partial(placeholders.put_together, recipe)), shown
    kind = value.__class__
    if _is_kept_apart(kind):
        return None
    if kind is set:  # it holds no run-time values
        items = tuple(value)
        return Structure(set, items, lambda _: set(items)), []
    if kind in _CONTAINERS or issubclass(kind, tuple):
        return pytree.flatten(value)
    if issubclass(kind, BaseException):
        args, attributes, cause = parts_of(value)
        named = {"args": args, "__cause__": cause, **attributes}
        return pytree.flatten_named(kind, named, partial(_exception_from, kind))
    is_plain = kind.__new__ in (object.__new__, types.SimpleNamespace.__new__)
    if kinds.is_record(value) and is_plain and not kinds.is_unique(value):
        return kinds.flatten_record(kind, _attributes(value))
    return None


def _is_kept_apart(kind: type) -> bool:
    return bool(current().plan[Decision.KEEP_APART].get(kind.__qualname__))


def reconcile(a: Any, b: Any) -> None:
    """Give one structure to two lists that meet in a variable, if staging them does that."""
    if a.__class__ is b.__class__ is list and not _is_kept_apart(list):
        flow: Any = current().flow
        flow.reconcile(a, b)


def _exception_from(kind: type, named: dict[str, Any]) -> BaseException:
    args, cause = named.pop("args"), named.pop("__cause__")
    return exception_of(kind, args, named, cause)


def _attributes(record: Any) -> dict[str, Any]:
    """A record's attributes. Those of an outside object are read through the hooks."""
    trace, attributes = current(), dict(kinds.attributes_of(record))
    if trace.hooks is None or not trace.hooks.is_outside(record):
        return attributes
    trace.notes.borrowed.add(type(record))
    return {name: trace.hooks.attribute(record, name) for name in attributes}


def freeze(container: Any) -> Any:
    """Forbid changes to a container, which would go astray if the program means its copy."""
    if not isinstance(container, _UNCHANGING) and (node := taken_apart(container)) is not None:
        current().notes.frozen.append((container, *node))
        if hasattr(type(container), "share"):
            container.share()
    return container


def is_frozen(container: Any) -> bool:
    return any(container is frozen for frozen, *_ in current().notes.frozen)


def rebuilt_copy(structure: Structure, items: list[Any]) -> Any:
    """A copy of whichever container the program means."""
    copy = freeze(structure.build(items))
    if not isinstance(copy, str):
        current().notes.rebuilt[id(copy)] = copy
    return copy


def require_original(value: Any) -> None:
    """Refuse a copy, for a use that can tell it from its original."""
    if id(value) in current().notes.rebuilt:
        _refuse(value.__class__, "asks for the identity of")
    if isinstance(value, Traced) and getattr(value, "is_row", False):
        value.refuse("`is`")


def require_originals_in(value: Any) -> None:
    """The same for a value that is compared or hashed. A plain object is equal only to itself."""
    for leaf in leaves_of(value) if current().notes.rebuilt else ():
        if type(leaf) is TracedUnion:
            require_originals_in(leaf.options)
        elif type(leaf).__eq__ is object.__eq__:
            require_original(leaf)


def _refuse(kind: type, deed: str) -> NoReturn:
    current().plan.take(Decision.KEEP_APART, [kind.__qualname__])
    current().needs_unrolling(
        f"the function {deed} a {kind.__name__} that a compiled loop or branch has replaced, or "
        "may have",
        "Make a new one, or keep the values in an array.",
    )


def refuse_changes_to_frozen() -> None:
    for container, structure, items in current().notes.frozen:
        now = taken_apart(container)
        if now is None or now[0] != structure or not all(map(operator.is_, now[1], items)):
            with keeping.or_kept(container, When.LAST):
                _refuse(structure.kind, "changes")
