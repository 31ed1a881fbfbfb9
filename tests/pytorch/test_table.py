"""Each rule against eager PyTorch. Many calls share a graph, since each has a fixed cost."""

import math

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch_helpers import assert_close, check, compiled, values

from tenfold.frontend.torch.aten.table import RULES
from tenfold.frontend.torch.partition import left_to_pytorch, partitioned

aten, prims = torch.ops.aten, torch.ops.prims
NAN, INF = math.nan, math.inf
DTYPES = [
    *(torch.bool, torch.uint8, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
]


def ops(names):
    return [getattr(aten, name) for name in names.split()]


UNARY = ops(
    """abs neg sign signbit ceil floor trunc round sqrt rsqrt reciprocal exp exp2 expm1 log log2
    log10 log1p erf erfc sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sigmoid relu
    bitwise_not logical_not isnan isinf"""
)
BINARY = ops(
    """add sub mul div floor_divide remainder fmod pow atan2 hypot copysign nextafter maximum
    minimum fmax fmin clamp_min clamp_max logaddexp logaddexp2 gcd lcm bitwise_and bitwise_or
    bitwise_xor bitwise_left_shift bitwise_right_shift __lshift__ __rshift__ eq ne lt le gt ge
    logical_and logical_or logical_xor"""
)


def call(op, *args, **kwargs):
    return op, args, kwargs


def unary(dtype):
    x = values(19, dtype=dtype)
    if dtype.is_floating_point:
        x[:7] = torch.tensor([0.0, -0.0, NAN, INF, -INF, 0.5, -2.5])
    return [call(op, x) for op in UNARY]


def binary(dtype, other=None):
    a, b = values(3, 1, dtype=dtype), values(5, dtype=other or dtype)
    return [
        *(call(op, a, b) for op in BINARY),
        *(call(aten.div, a, b, rounding_mode=mode) for mode in ("trunc", "floor")),
    ]


def with_numbers(dtype):
    x = values(2, 5, dtype=dtype)
    common = ops("add sub mul div remainder eq lt bitwise_and")
    return [
        *(call(op, x, number) for op in common for number in (3, -2.5)),
        *(call(aten.pow, x, exponent) for exponent in (0, 1, 2, 3, 5, 0.5, -0.5, -1.0, -2.0)),
        *(call(aten.pow, 2, x), call(aten.mul, x, True), call(aten.add, x, 300)),
        *(call(op, x, x.flip(0), alpha=2) for op in (aten.add, aten.sub)),
        call(aten.mul, x, torch.tensor(1.5, dtype=torch.float64)),
        *(call(aten.clamp, x, -1, 2), call(aten.clamp, x, 2, 1), call(aten.clamp, x, None, 1.5)),
        *(call(aten.clamp, x, x[0], x[1]), call(aten.round, x, decimals=1)),
        call(aten.where, values(5, dtype=torch.bool), x, values(2, 1)),
        *(call(aten._to_copy, x.abs() if x.is_signed() else x, dtype=to) for to in DTYPES),
        *(call(prims.convert_element_type, x, torch.float64), call(aten.clone, x.T)),
        *(call(aten.copy, x, values(5).abs()), call(aten.lift_fresh_copy, x)),
    ]


def creation(dtype):
    x = values(3, 4, dtype=dtype)
    return [
        call(aten.scalar_tensor, 2.5, dtype=dtype),
        *(call(aten.full, [2, 3], 7, dtype=dtype), call(aten.full_like, x.T, 1)),
        *(call(aten.fill, x, 3), call(aten.fill, x, torch.tensor(2.0))),
        call(aten.arange.start_step, 9, 1, -2, dtype=dtype),
        call(aten.arange.start_step, 0.5, 2, 0.25),
        call(prims.iota, 4, start=1, step=2, dtype=dtype, device=x.device, requires_grad=False),
        *(call(aten.constant_pad_nd, x, pad, 1) for pad in ([1, 2], [-1, 2, 1, -2], [-4, 2])),
        *(call(aten.empty, [0, 2], dtype=dtype), call(aten.empty_strided, [0], [1])),
        *(call(aten.empty_permuted, [2, 0], [1, 0]), call(aten.new_empty_strided, x, [0], [1])),
    ]


def views(dtype):
    x, y = values(2, 3, 4, dtype=dtype), values(4, 3, 2, dtype=dtype).permute(2, 1, 0)
    return [
        *(call(aten.alias, x), call(aten.detach, x), call(aten.t, x[0])),
        *(call(op, x, [6, 4]) for op in (aten.view, aten._unsafe_view)),
        *(call(aten.expand, x[:, :1], [5, 2, 3, 4]), call(aten.permute, y, [2, 0, 1])),
        *(call(aten.transpose, x, 0, 2), call(aten.squeeze, x[:1]), call(aten.unsqueeze, x, -2)),
        *(call(aten.slice, x, 2, 1, None, 2), call(aten.select, y, 1, -1)),
        *(call(aten.diagonal, x, 1, 1, 2), call(aten.unfold, x, 2, 2, 1), call(aten.unbind, x, 1)),
        *(call(aten.split, x, 3, 2), call(aten.split_with_sizes, y, [1, 0, 2], 1)),
        call(prims.broadcast_in_dim, x[0], [3, 5, 4], [0, 2]),
        *(call(aten.flip, x, [0, -1]), call(aten.repeat, x[0], [2, 1, 3])),
        call(aten.cat, [x, y, torch.zeros(0, dtype=dtype), values(2, 1, 4)], 1),
        call(aten.slice_scatter, x, y[..., :2], 2, 1, 4, 2),
        call(aten.select_scatter, x, y[:, 0], 1, -1),
        call(aten.diagonal_scatter, x, y[..., 0], 0, 1, 2),
    ]


def reductions(dtype):
    x, scalar, empty = (values(*shape, dtype=dtype) for shape in ((3, 4, 5), (), (0, 3)))
    return [
        *(call(op, x, [0, -1], True) for op in ops("sum mean amax amin any")),
        *(call(op, x) for op in ops("sum mean max min any argmax")),
        *(call(op, x, 1) for op in ops("prod max min argmin cumsum cumprod")),
        *(call(op, scalar, 0) for op in ops("prod max cumsum argmax")),
        *(call(op, empty, [0]) for op in ops("sum mean any")),
        *(call(aten.sum, x, [], dtype=torch.float64), call(aten.any, x, [])),
        *(call(aten.prod, empty, 0), call(aten.amax, empty, [1])),
        call(aten.var.correction, x, [1], keepdim=True),
        call(aten.var_mean.correction, x, [0, 2], correction=0),
        call(aten.var.correction, x, [0], correction=3.5),
    ]


def products(dtype):
    a, b, c = values(2, 7, 9, dtype=dtype), values(2, 9, 8, dtype=dtype), values(8, dtype=dtype)
    return [
        *(call(aten.mm, a[0], b[0]), call(aten.bmm, b.mT, a.mT)),
        call(aten.mm, a[0, :, :0], b[0, :0]),
        call(aten.addmm, c, a[0, :1], b[0], beta=2, alpha=3),
        call(aten.addmm, c * NAN if c.is_floating_point() else c, a[0, :2, :2], b[0, :2], beta=0),
        call(aten.baddbmm, c, a[:, :2], b),
    ]


def indexing(dtype):
    x, rows = values(4, 5, 3, dtype=dtype), torch.tensor([3, 0, 3])
    places, distinct = torch.randint(5, (2, 6, 3)), torch.rand(4, 5, 3).argsort(1)[:, :2]
    source, mask = values(4, 6, 3, dtype=dtype), values(5, 3, dtype=torch.bool)
    grad = source[:2] if dtype.is_floating_point else source[:2].float()
    return [
        call(aten.embedding, x[0], places.int()),
        call(aten.embedding_dense_backward, grad, places[..., 0], 5, 1, False),
        call(aten.embedding_dense_backward, grad, places[..., 0], 5, -1, True),
        *(call(aten.index_select, x, 1, rows), call(aten.index_select, x[0, 0, 0], 0, rows[1])),
        call(aten.index_add, x, 1, rows, source[:, :3], alpha=2),
        call(aten.index_copy, x, 1, rows[:2], source[:, :2]),
        call(aten.index_fill, x, 1, rows[:2] - 1, 3),
        *(call(aten.gather, x, 1, places), call(aten.gather, x, 0, places[:0])),
        *(call(aten.scatter, x, 1, distinct, source), call(aten.scatter, x, 1, places, 1)),
        call(aten.scatter, x, 1, distinct, 2, reduce="multiply"),
        call(aten.scatter_add, x, 1, places, source),
        call(aten.index, x, [rows - 4, None, rows[:, None] % 3]),
        call(aten._unsafe_index, x, [None, places]),
        call(aten.index_put, x, [None, rows], source[:, :3], True),
        call(aten._unsafe_index_put, x, [-1 - rows[:2]], source[0, 0]),
        *(call(aten.index_put, x, [None, mask], x[0, 0, 0], adds) for adds in (False, True)),
    ]


FAMILIES = [unary, binary, with_numbers, creation, views, reductions, products, indexing]


def run(calls, tolerance=None):
    """Compare the calls that PyTorch accepts. No decomposition comes between them and the table."""
    accepted, expected = [], []
    for op, args, kwargs in calls:
        try:
            expected.append(op(*args, **kwargs))
        except (RuntimeError, TypeError):
            continue
        accepted.append((op, args, kwargs))
    leaves, structure = torch.utils._pytree.tree_flatten([args for _, args, _ in accepted])
    tensors = {id(leaf): leaf for leaf in leaves if isinstance(leaf, torch.Tensor)}

    def function(*fakes):
        given = dict(zip(tensors, fakes, strict=True))
        arguments = structure.unflatten([given.get(id(leaf), leaf) for leaf in leaves])
        pairs = zip(accepted, arguments, strict=True)
        return [op(*args, **kwargs) for (op, _, kwargs), args in pairs]

    module = make_fx(function, tracing_mode="fake")(*tensors.values())
    assert list(left_to_pytorch(module.graph)) == []
    results = partitioned(module).forward(list(tensors.values()))
    assert expected
    for (op, _, _), result, wanted in zip(accepted, results, expected, strict=True):
        try:
            assert_close(result, wanted, tolerance)
        except AssertionError as error:
            raise AssertionError(f"{op}: {error}") from None


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, dtype):
    if family is products and dtype == torch.bool:
        pytest.skip("PyTorch has no product of bools")
    # PyTorch rounds some 16-bit sums at every step.
    run(family(dtype), {torch.float16: 5e-3, torch.bfloat16: 4e-2}.get(dtype))


@pytest.mark.parametrize(
    ("left", "right"),
    [(torch.uint8, torch.int8), (torch.int64, torch.float16), (torch.bfloat16, torch.float16)],
    ids=str,
)
def test_promotion(left, right):
    run(binary(left, right))


@pytest.mark.parametrize("dtype", [torch.int32, torch.bfloat16, torch.float32], ids=str)
def test_max_pool(dtype):
    def pooled(x):
        pool = torch.nn.functional.max_pool2d
        return (
            *(pool(x, 2), pool(x, 3, 2, 1), pool(x[0], (2, 3), (1, 2), (1, 0)), pool(x[:0], 2)),
            *(pool(x, 3, 2, 1, ceil_mode=True), pool(x, 2, 3, ceil_mode=True), pool(x.mT, 5, 1, 2)),
            pool(x.contiguous(memory_format=torch.channels_last), [3], [2]),
        )

    x = values(2, 9, 8, 7, dtype=dtype) - 3
    if dtype.is_floating_point:
        x[0, 0, 0, 0], x[0, 1, :4, :4], x[1, 2, 7, 6] = NAN, -INF, NAN
    for got, want in zip(check(pooled, x, tolerance=0), pooled(x), strict=True):
        assert got.stride() == want.stride() or not want.numel()


def test_resizing_an_image_checks_no_index(traces):
    def resized(x):
        resize = torch.nn.functional.interpolate
        return resize(x, scale_factor=2), resize(x, (3, 9), mode="bilinear"), resize(x[0], 4)

    check(resized, values(2, 3, 5, 6), tolerance=1e-5)
    assert traces and not any(op.name == "tenfold.check" for t in traces for op in t.walk())


def test_every_rule_has_a_case():
    used = {op for family in FAMILIES for op, _, _ in family(torch.float32)}
    used |= {aten.copy_, aten.max_pool2d_with_indices, torch.ops.tenfold.checked}

    def packet(op):
        return getattr(op, "overloadpacket", op)

    assert set(map(packet, RULES)) - set(map(packet, used)) == set()


def test_nans_and_ties():
    x = torch.tensor([[1, NAN, 3, NAN], [2, 5, 5, 2], [-INF] * 4])
    run(
        [
            *(call(op, x, 1) for op in ops("max min argmax argmin")),
            *(call(aten.clamp, x, NAN, 2), call(aten.clamp, x.flip(0), None, x)),
            *(call(op, x, x.flip(1)) for op in ops("maximum fmin remainder floor_divide")),
            call(aten.div, x, 0, rounding_mode="floor"),
        ]
    )


def test_sixteen_bit_floats_compute_in_float32():
    x = torch.full((3000,), 1e-3, dtype=torch.float16)
    check(lambda x: (x * 1e5, (x + 1).sum(), (x + 1).cumsum(0), x / 1e-6), x)


INDEX = torch.tensor([0, -1])


def test_a_factor_of_no_dimensions_is_not_rounded_to_16_bits():
    x = torch.tensor([1e-3, 6e4], dtype=torch.float16)
    check(lambda x, big: (x * big, x / big), x, torch.tensor(65536.0))
    scale = compiled(lambda x, number: x * number)
    for number in (7e4, 8e4, 1e-8):  # a float that changes arrives as a tensor
        assert_close(scale(x, number), x * number)


def test_16_bit_floats_are_added_at_indices_in_float32():
    rows, index = torch.ones(1000, 16, dtype=torch.bfloat16), torch.zeros(1000, dtype=torch.int64)
    assert (compiled(lambda r, i: r[:1].index_add(0, i, r))(rows, index) == 1000).all()


def test_a_remainder_of_16_bit_floats_rounds_its_number():
    check(lambda x: (x % 6.283, x.fmod(0.1)), torch.tensor([10.0, 300, 1000]).bfloat16())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_a_remainder_of_zero_has_the_dividend_s_sign(dtype):
    x = torch.tensor([-4.0, -0.0, 0.0, 4.0, 3.0] * 9, dtype=dtype)
    check(lambda x: (1 / (x % 2), 1 / (x % -2), 1 / (4 % x)), x)


@pytest.mark.parametrize("size", [3, 8])
def test_a_product_of_two_dtypes_is_an_error(size):
    with pytest.raises(RuntimeError, match="same dtype"):
        compiled(torch.nn.Linear(size, size))(torch.ones(size, size, dtype=torch.float64))


def test_edges_of_integer_ops():
    check(lambda x: (x.index_fill(1, INDEX, 5), x[:0] // 0, x[:0] % 0), torch.arange(8).view(2, 4))
    with pytest.raises(RuntimeError, match="without overflow"):
        compiled(lambda x: x.clamp(max=256))(torch.tensor([44, 255], dtype=torch.uint8))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x // (x - x),
        lambda x: x % (x - 1),
        lambda x: x.fmod(0),
        lambda x: x.div(x - 1, rounding_mode="trunc"),
        lambda x: x.index_select(0, INDEX),
        lambda x: x.index_add(0, INDEX, x[:2]),
        lambda x: x.gather(0, INDEX),
        lambda x: x.scatter(0, INDEX, 1),
        lambda x: x[INDEX - 4],
        lambda x: x.index_put([INDEX + 4], x[0]),
        lambda x: torch.embedding(x.view(2, 2), INDEX),
        lambda x: torch.nn.functional.cross_entropy(x.view(2, 2).float(), INDEX),
    ],
)
def test_errors_are_of_pytorch_s_type(function):
    x = torch.arange(4)
    with pytest.raises((IndexError, RuntimeError)) as expected:
        function(x)
    with pytest.raises(expected.type, match=r"(out of|ZeroDivisionError).*test_table\.py"):
        compiled(function)(x)
