"""Record arrays: fields are views of one buffer, and the rest is left to NumPy."""

import numpy as np
import pytest
from comparing import compile_for_device, kernel_count, refusal, sample
from exactly import assert_identical, check_exactly

import tenfold

FIELDS = [("x", "f8"), ("v", "f4", 3), ("k", "i4")]
DTYPES = {
    "packed": np.dtype(FIELDS),
    "aligned": np.dtype([("on", "?"), *FIELDS, ("name", "U3")], align=True),
    "odd": np.dtype([("tag", "S1"), ("x", ">f8"), ("v", "c8", 3), ("k", "i2")]),
    "uniform": np.dtype([("x", "f8"), ("v", "f8", 3), ("k", "f8")]),
}
NESTED = np.dtype([("id", "i2"), ("arm", [("at", "f4", (2, 2)), ("on", "?")], 2), ("t", "M8[s]")])


def records(dtype, shape=6):
    array = np.zeros(shape, dtype)
    for seed, name in enumerate(array.dtype.names):
        array[name] = sample(array[name].shape, np.int8, seed)
    return array


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_fields_are_views(dtype):
    def function(b):
        before, tail = b["x"] * b["v"].sum(1), b[1:]
        b["v"][:, 1] += b["k"]
        tail["x"] = b["x"][:-1]
        b[2]["k"], b["k"][3] = 7, b[-1]["k"]
        return before, b["k"], tail, b[2], b[0]["v"], len(b), b.shape, b.dtype.names

    check_exactly(function, records(dtype))


def test_loops_over_records():
    def function(b, steps):
        best = b[0]
        for _ in range(steps[0]):
            for p in b:
                if p["on"]:
                    p["v"] += 1
                    p["x"] -= p["v"][0]
                if p["x"] > best["x"]:
                    best = p
        best["k"] = 99
        x, v, k = best[["x", "v", "k"]]
        return best, x + k, v

    check_exactly(function, records(DTYPES["aligned"], 40), np.array([3]))


@pytest.mark.parametrize("dtype", [DTYPES["packed"], DTYPES["uniform"]])
def test_new_records(dtype):
    def function(b, x):
        made, alike, copied = np.zeros(len(x), dtype), np.empty_like(b), b.copy()
        made["x"], made["v"][:, 0] = x, 2
        for name in b.dtype.names:
            alike[name] = b[name] * 2
        for i in range(len(x)):
            copied[i % 6] = (x[i], (1, 2, 3), i)
        return made, alike, copied, np.zeros(np.count_nonzero(x > 0), dtype)

    check_exactly(function, records(dtype), sample(30))


def test_whole_records_move():
    def function(b, order):
        picked = b[order], b[b["k"] > 0], b[order[0]].copy(), b[..., None][::-2]
        b[1:] = b[:-1]
        b[["x", "k"]] = b[["k", "x"]]
        b[b["on"]] = 0
        return picked

    b = records([("on", "?"), *FIELDS])
    b["on"][::2] = False
    check_exactly(function, b, np.array([4, 0, 4]))


def test_nested_fields_of_a_recarray():
    def function(r):
        r.arm.at[:, 1] *= 2
        r[1].arm["on"][0] = False
        r.t[:] += np.timedelta64(1, "m")
        return r.arm, r[2].id, r[:2], r[3], np.asarray(r), np.zeros_like(r), r.arm[0, 1].at

    check_exactly(function, records(NESTED).view(np.recarray))


def test_any_strides_and_shape():
    compiled = compile_for_device(lambda b: (b["x"] + b["k"], b.copy(), b[...]))
    whole = records(DTYPES["packed"], (4, 3))
    for b in (whole.T[::-1], whole[:0], whole[1, 2, ...], np.broadcast_to(whole[0], (2, 3))):
        assert_identical(compiled(b), compiled.__wrapped__(b))


def test_writes_stay_in_order_with_other_names_and_with_numpy():
    def function(b, same, x):
        b["x"] += 1
        first = same["x"] + x
        b.sort(order="k")
        b["x"].sort()
        b["name"][0] = "new"
        flat = b.reshape(2, 3)
        b["k"] *= 2
        return first, x * 1, flat["k"] * 1, b["name"][0], b.tolist()[1][1], np.sort(b)["x"] * 2

    mine, theirs = records(DTYPES["aligned"]), records(DTYPES["aligned"])
    got = tenfold.compile(function)(mine, mine[:], mine["x"])
    assert_identical((got, mine), (function(theirs, theirs[:], theirs["x"]), theirs))


def test_on_a_gpu(gpu):
    def function(b):
        b["x"] += b["v"].sum(1)
        b.sort(order="x")
        made = np.zeros_like(b)
        made["k"] = b["k"] + 1
        return made, b["x"]

    check_exactly(function, records(DTYPES["packed"]), is_native=False)


def test_fields_fuse():
    def function(b):
        b["x"] += b["k"] * 0.5

    assert kernel_count(function, records(DTYPES["packed"], 100)) == 1


def test_the_dtype_is_guarded():
    compiled, b = tenfold.compile(lambda b: b["x"] * 1), records([("x", "f8"), ("y", "f8")])
    compiled(b)
    b.dtype.names = "y", "x"
    assert_identical(compiled(b), b["x"])
    with pytest.raises(ValueError, match="no field of name x"):
        compiled(records([("a", "f8"), ("y", "f8")]))


def test_a_gradient_goes_through_fields_or_is_refused():
    def loss(x, dtype):
        b = np.zeros(len(x), dtype)
        b["x"] = x * x
        return b["x"].sum()

    x = sample(4)
    assert_identical(tenfold.grad(loss)(x, DTYPES["uniform"]), 2 * x)
    assert "gradient" in refusal(tenfold.grad(loss), x, DTYPES["packed"])


def test_attributes_of_a_recarray_are_assigned():
    def function(r):
        r.x *= 2
        for p in r:
            p.k += 1

    check_exactly(function, records(DTYPES["packed"], 20).view(np.recarray))


def test_loops_and_branches_carry_fields():
    def function(b):
        x, u, w = b["x"], b["v"][:, 0], b["v"][:, 1]
        while x.max() > 1:
            x = x / 2
            u += w
            u, w = w, u
        return x, u, b["x"] if b["k"][1] < 0 else b["x"] * 2

    check_exactly(function, records(DTYPES["packed"]))
