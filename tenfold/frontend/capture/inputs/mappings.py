"""The proxy for a mapping from outside. It guards only the keys that are read."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

from tenfold.frontend.capture.inputs import keeping, proxies
from tenfold.frontend.capture.inputs.kinds import class_member, user_method
from tenfold.frontend.capture.inputs.places import DELETED, ITEM, Identity, Target, is_unstored
from tenfold.frontend.tracer.context import hooked
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import Traced, concrete_leaves
from tenfold.pytree import item_label, leaves_of
from tenfold.runtime.guards import Contains, ItemsAre, Lacks


class LazyMapping(proxies.MappingProxy):
    """A mapping whose items are captured as they are read, so that the others may change."""

    def __init__(self, inputs: Any) -> None:
        """It takes the `InputCapture`."""
        self._inputs = inputs
        self._added: set[Identity] = set()

    def _plain(self, key: Any) -> Any:
        with keeping.or_kept(self):
            hash(key) if isinstance(key, str) else None  # text with a placeholder refuses
            return concrete_leaves(key, "using it as a key") if _holds_traced(key) else key

    def _identity(self, key: Any) -> Identity:
        is_object = any(map(self._inputs.is_object, leaves_of(key)))  # its hash is the user's code
        name: Hashable = (id, *map(id, leaves_of(key))) if is_object else key
        return id(self.tenfold_original), name

    def _had(self, key: Any) -> bool:
        """Whether it had the key before the call."""
        with self._inputs.looking_up(self.tenfold_original):
            found = key in self.tenfold_original
        guard = Contains if found else Lacks
        self._inputs.guards.require(guard(self.tenfold_source, self._inputs.key(key)))
        return found

    def __contains__(self, key: object) -> bool:
        key, places = self._plain(key), self.tenfold_places
        if isinstance(self.tenfold_original, dict):
            target = places.used.setdefault(self._identity(key), self._target(key))
            if places.volatile.get(target.label):
                keeping.keep(self, "this asks for a key of")
        if (identity := self._identity(key)) not in places:
            places.note_loaded(identity)
            return self._had(key)
        options = places.by_identity[identity].options
        answers = {self._had(key) if is_unstored(v) else v is not DELETED for v in options}
        if len(answers) > 1:
            keeping.keep(self, "this asks for a key of")
        return answers.pop()

    def __getitem__(self, key: Any) -> Any:
        key = self._plain(key)
        original, source, inputs = self.tenfold_original, self.tenfold_source, self._inputs
        with inputs.looking_up(original):
            # For a plain dict that has the key, fetching the item on each call is guard enough.
            is_plain = not hasattr(type(original), "__missing__") and key in original
        target = self._target(key) if isinstance(original, dict) else None
        is_volatile = target is not None and target.label in self.tenfold_places.volatile
        if not (is_plain or is_volatile) and key not in self:
            return self._missing(key)

        def fetch() -> Any:
            with inputs.looking_up(original):
                value = original[key]
            label = item_label(source.label, key)
            return inputs.capture(value, inputs.guards.item(source, inputs.key(key), label))

        return self.tenfold_places.load(self._identity(key), fetch, KeyError(key), target)

    def _missing(self, key: Any) -> Any:
        original = self.tenfold_original
        if (method := user_method(type(original), "__missing__")) is not None:
            return hooked(method)(self, key)
        if (member := class_member(type(original), "__missing__")) is Counter.__missing__:
            return 0
        factory = member and self._inputs.attribute(
            original, self.tenfold_source, "default_factory"
        )
        if factory is None:
            raise KeyError(key)
        self[key] = value = hooked(factory)()
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        original = self.tenfold_original
        # A key that changes would cost a trace for each value.
        is_varied = any(isinstance(leaf, Traced) and leaf.host for leaf in leaves_of(key))
        if (
            is_varied
            or not isinstance(original, dict)
            or user_method(type(original), "__setitem__")
        ):
            keeping.keep(self, "this changes")
        key = self._plain(key)
        if current().is_in_flow and key not in original:  # the program decides the keys' order
            self._added.add(self._identity(key))
            if len(self._added) > 1:
                keeping.keep(self, "this changes")
        self.tenfold_places.store(self._identity(key), self._target(key), value)

    def _target(self, key: Any) -> Target:
        source = self.tenfold_source
        return Target(ITEM, source, self._inputs.key(key), item_label(source.label, key))

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def update(self, *others: Any, **named: Any) -> None:
        if isinstance(self.tenfold_original, Counter):  # which adds
            keeping.keep(self, "this changes")
        for key, value in dict(*others, **named).items():
            self[key] = value

    def __iter__(self) -> Iterator[Any]:
        original, places = self.tenfold_original, self.tenfold_places
        keys = tuple(original)
        self._inputs.guards.require(ItemsAre(self.tenfold_source, keys))
        self._inputs.hold(keys)
        if isinstance(original, dict):
            places.watch_length(original, self.tenfold_source)
        stored = [key for holder, key in places.in_order() if holder == id(original)]
        if any(type(key) is tuple and key[:1] == (id,) for key in stored):
            keeping.keep(self, "this steps through")
        listed = [*keys, *(key for key in stored if key not in original)]
        return iter([key for key in listed if key in self] if stored else keys)

    def __reversed__(self) -> Iterator[Any]:
        return reversed(list(self))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def copy(self) -> dict[Any, Any]:
        original = self.tenfold_original
        if isinstance(original, defaultdict):
            factory = self._inputs.attribute(original, self.tenfold_source, "default_factory")
            return defaultdict(factory, self.items())
        kinds: tuple[type[dict[Any, Any]], ...] = (Counter, OrderedDict)
        return next((kind for kind in kinds if isinstance(original, kind)), dict)(dict(self))


def _holds_traced(key: Any) -> bool:
    return any(isinstance(leaf, Traced) for leaf in leaves_of(key))
