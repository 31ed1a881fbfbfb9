"""Memory maps, other subclasses of ndarray, and objects that only pose as arrays."""

import functools
import types

import numpy as np
import pytest
from comparing import assert_same, assert_values, check, compile_for_device, refusal, sample

import tenfold

X = sample((6, 70))
MAPPED = None


@pytest.fixture
def mapped(tmp_path):
    def mapped(mode, offset=0, dtype="f8", order="C"):
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}.bin"
        file.write_bytes(bytes(offset) + X.astype(dtype).tobytes(order))
        return np.memmap(file, dtype, mode, offset, X.shape, order)

    return mapped


def on_disk(array):
    return np.fromfile(array.filename, array.dtype, offset=array.offset).reshape(array.shape)


def summary(a):
    return a * 2, a.sum(axis=0), a.max(), a[1, 2]


def accumulate(a):
    a[1:] += a[:-1]


@pytest.mark.parametrize(
    "options",
    [("r",), ("r+",), ("c",), ("r", 3), ("r", 4097, ">f4"), ("r", 0, "f8", "F")],
    ids=str,
)
def test_reading(mapped, options):
    check(summary, mapped(*options))


@pytest.mark.parametrize("offset", [0, 3])
def test_writing(mapped, offset):
    want = X.copy()
    accumulate(want)
    function = compile_for_device(accumulate)
    shared, private, locked = (mapped(mode, offset) for mode in ("r+", "c", "r"))
    function(shared), function(private)
    with pytest.raises(ValueError, match="read-only"):
        function(locked)
    assert_same([on_disk(shared), np.asarray(private)], [want, want])
    assert_same([on_disk(private), on_disk(locked)], [X, X])


def test_a_returned_view_is_still_a_memory_map(mapped):
    function = tenfold.compile(lambda a: (a, a[2:].T))
    for array in (mapped("r+"), mapped("r+"), mapped("r")):
        whole, view = function(array)
        assert whole is array and type(view) is np.memmap and view.filename == array.filename
        assert view.flags.writeable == array.flags.writeable and np.shares_memory(view, array)
        assert_values(view, X[2:].T)
    assert type(function(X)[1]) is np.ndarray


def test_as_a_global_and_an_attribute(mapped, monkeypatch):
    monkeypatch.setitem(globals(), "MAPPED", mapped("r"))
    store = types.SimpleNamespace(table=mapped("r+", 5))
    function = compile_for_device(lambda: MAPPED + store.table + store.table.offset)
    assert_same(function(), X + X + 5)
    with open(MAPPED.filename, "r+b") as file:  # as another process might
        file.write((X * 3).tobytes())
    assert_same(function(), X * 3 + X + 5)


def test_a_saved_array_and_a_tensor(tmp_path):
    np.save(tmp_path / "x.npy", X)
    array = np.load(tmp_path / "x.npy", mmap_mode="r")
    check(summary, array[::2, 1:])
    assert_values((tenfold.Tensor(array) + 1).numpy(), X + 1)


def test_flushing_inside(mapped):
    def clear(a):
        a[0] = 0
        return a.flush()

    assert tenfold.compile(clear)(array := mapped("r+")) is None and not array[0].any()


USES = [
    ("sum", lambda a: (a + 1).sum()),
    ("max", lambda a: np.amax(a)),
    ("__sub__", lambda a: a - 1),
    ("__rand__", lambda a: True & (a > 0)),
    ("__getitem__", lambda a: a[1:]),
    ("T", lambda a: a.T),
]


@pytest.mark.parametrize(("member", "function"), USES)
def test_python_runs_a_member_that_a_subclass_replaces(member, function):
    own = property(lambda _: 42) if member == "T" else lambda *args, **kwargs: 42
    special = X.view(type("Special", (np.ndarray,), {member: own}))
    assert tenfold.compile(function)(special) == function(special) == 42


def test_a_subclass_with_its_own_iteration_is_refused():
    message = refusal(lambda a: sum(a), X.view(type("Special", (np.ndarray,), {"__iter__": iter})))
    assert "`a` is a Special, whose own `__iter__`" in message and "np.asarray" in message


@pytest.mark.parametrize("member", ["sum", "copy", "__deepcopy__", "__getitem__", "__array_wrap__"])
def test_a_replaced_member_may_stay_unused(member):
    special = X.view(type("Special", (np.ndarray,), {member: getattr(np.ndarray, member)}))
    assert_same(compile_for_device(lambda a: a + 1)(special), special + 1)


class Labelled(np.ndarray):
    """As NumPy's guide has it."""

    def __array_finalize__(self, source):
        self.gain = getattr(source, "gain", 3.0)

    def __repr__(self):
        return "labelled"


@functools.singledispatch
def is_dispatched(a):
    return False


is_dispatched.register(Labelled, lambda a: True)


def classes_of(a):
    match a:
        case Labelled():
            is_matched = True
        case _:
            is_matched = False
    return type(a), a.__class__, isinstance(a, Labelled), is_matched, is_dispatched(a)


def test_a_subclass_is_handed_on_as_in_numpy():
    def function(a, b):
        kept = a, b * a.gain + a, a[1:].T, a.sum(), np.exp(a[0] * 0), *np.split(a, 2), a.copy()
        dropped = b + 1, np.asarray(a), np.array(a), a[0, 0], np.where(a > 0, a, b)
        return kept, dropped, [classes_of(array) for array in (*kept, *dropped)]

    compiled, labelled = compile_for_device(function), X.view(Labelled)
    for labelled.gain in (2.0, 5.0):
        got = compiled(labelled, X)
        assert_same(got, function(labelled, X))
        assert {array.gain for array in got[0]} == {labelled.gain}


def test_a_subclass_goes_through_loops_and_branches():
    def function(a, steps):
        total, rows, sums = 0, [], np.zeros(a.shape[1])
        for _ in range(steps[0]):
            a = a * 2
            total, sums = total + a.sum(), sums + a[0]
            rows.append(a[1])
        either = a if steps[0] > 1 else np.asarray(a)
        return a, total, sums, rows, either + 1, type(a), isinstance(sums, Labelled)

    compiled, labelled = compile_for_device(function), X.view(Labelled)
    for steps in np.array([[0], [1], [3]]):
        assert_same(compiled(labelled, steps), function(labelled, steps))


def test_a_branch_chooses_whose_attributes_are_handed_on():
    a, b = X.view(Labelled), X.view(Labelled)
    a.gain, b.gain = 2.0, 5.0
    compiled = compile_for_device(lambda a, b, c: (a if c[0] else b) + 1)
    assert [compiled(a, b, np.array([c])).gain for c in (True, False)] == [2.0, 5.0]


def test_a_subclass_goes_through_masks_and_library_calls():
    def function(a):
        chosen = a[a > 0]
        kept = chosen, chosen * 2, chosen.sum(), chosen[:1], np.linalg.inv(a), np.sort(a)
        return kept, np.asarray(chosen), chosen[0], np.linalg.det(a), type(chosen)

    check(function, np.diag([1.0, 2, 4]).view(Labelled))


def test_a_loop_hands_on_a_memory_map(mapped):
    def function(a, steps):
        rest, doubled = a, a
        for _ in range(steps[0]):
            rest, doubled = rest[:, ::-1], doubled * 2
        return rest[1:], rest[: steps[0] + 1], doubled, doubled.sum()

    for steps in np.array([[0], [2]]):
        check(function, mapped("r"), steps)


def test_an_array_wrap_that_changes_values_is_refused():
    class Angles(np.ndarray):
        def __array_wrap__(self, result, context=None, return_scalar=False):
            return (np.asarray(result) % 360).view(Angles)

    assert "changes what arithmetic means" in refusal(lambda a: a + 1, X.view(Angles))


def test_only_inputs_keep_their_attributes(mapped):
    def scaled(a, b):
        return [x * x.offset if isinstance(x, np.memmap) else -x for x in (a, b)]

    function, array = compile_for_device(scaled), mapped("r", 8)
    assert_same(function(array, X), [X * 8, -X])
    assert_same(function(X, array), [-X, X * 8])
    check(lambda a: (isinstance(a[1:], np.memmap), isinstance(a + 1, np.memmap)), array)
    assert "computed array is a memmap" in refusal(lambda a: getattr(a.T, "offset", 0), array)


def test_two_maps_of_one_file(mapped):
    def growth(written, read):
        before = read[0, 0]
        written += 1
        written[...] = read[::-1]
        return read[-1, 0] - before

    function = tenfold.compile(growth)
    for is_one_file in (False, True, False, True):
        pairs = [[mapped("r+"), mapped("r")] for _ in range(2)]
        for pair in pairs * is_one_file:
            pair[1] = np.memmap(pair[0].filename, "f8", "r", shape=X.shape)
        want = growth(pairs[0][0], pairs[0][0] if is_one_file else pairs[0][1])
        assert_same(function(*pairs[1]), want)
        assert_same(on_disk(pairs[1][0]), on_disk(pairs[0][0]))
    assert function.cache_info().traces == 2


def test_an_array_interface_is_not_taken_for_a_constant():
    posing = types.SimpleNamespace(__array_interface__=X.__array_interface__)
    message = refusal(lambda a, b: a + b, X, posing)
    assert "`b` is a types.SimpleNamespace, not a NumPy array" in message


@pytest.mark.parametrize(
    "members",
    [
        {"__array_ufunc__": lambda *args, **named: 42},
        {"__array_priority__": 9.0, "__radd__": lambda *args: 42},
    ],
)
def test_python_calls_an_object_that_takes_over_from_numpy(members):
    assert tenfold.compile(lambda a, b: a + b)(X, type("Custom", (), members)()) == 42
