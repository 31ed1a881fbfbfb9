"""What random programs are made of. `operands.py` says what each field stands for.

Everything but `APPROXIMATE` has exactly one right answer, so its results can go on into
comparisons, indices and conditions. Adding 0 hides which zero a maximum has chosen.
"""

ELEMENTWISE = (
    *("{a} {any:+|-} {b}", "{b} {any:+|-} {a}", "{a.real} {any:*|/} {b.real}") * 2,
    "{b.real} {any:*|/|//|%} {a.real}",
    "{a.real} {any://|%} {b.real}",
    "{a.integer} {any:&|^|<<|>>|//|%|*} {b.integer}",
    "{a} {any:<|<=|==|!=|>|>=} {b}",
    "np.{any:maximum|minimum|fmax|fmin}({a.real}, {b.real}) + 0",
    "np.{any:maximum|minimum|gcd|lcm|bitwise_or}({a.integer}, {b.integer})",
    "np.{any:fmod|heaviside|logical_and|logical_or|logical_xor}({a.real}, {b.real})",
    "np.{any:copysign|nextafter}({a.real}, {b.number})",
    "np.divmod({a.real}, {b.real})[{any:0|1}]",
    "np.{any:abs|sign|square|sqrt|floor|ceil|rint|trunc|fabs}({a.real})",
    "np.{any:negative|positive|conj|isnan|isinf|isfinite|logical_not|real|imag}({a})",
    "np.{any:signbit|spacing}({a.number})",
    "np.{any:modf|frexp}({a.finite})[{any:0|1}]",
    "np.ldexp({a.real}, {any:1|-3|p|200})",
    "np.{any:invert|bitwise_count}({a.integer})",
    "{a.real} ** 2",
    "{a.integer} ** np.asarray({b.integer} & 3).astype(np.uint8)",  # no float, even for uint64
    "{a.integer} ** {any:0|1|3}",
    "np.where({a.mask}, {b}, {c})",
    "np.where({mask}, {a}, {b})",
    "np.select([{mask}, {a.mask}], [{a}, np.asarray({b})], 1)",
    "np.clip({a.real}, {any:0|1|None}, {any:5|2.5|p + 1}) + 0",
    "np.nan_to_num({a.real})",
    "{a.converted}",
    "{a.converted}",
    "{a}.copy({any:|'F'|'K'})",
    "np.{any:zeros_like|ones_like|array}({a})",
    "np.{any:ascontiguousarray|asfortranarray}({fixed})",
    "np.full({a}.shape, {literal})",
)

VIEWS = (
    "{a}[{key}]",
    "{a}[{key}]",
    "{a}.transpose({order})",
    "np.{any:flip|expand_dims}({a}, {axis})",
    "np.{any:swapaxes|moveaxis}({a}, {axis}, {other_axis})",
    "{fixed}.reshape({any:-1|-1, 1|2, -1|-1, 3|1, -1})",
    "{fixed}.reshape({fixed}.shape[::-1])",
    "{fixed}.{any:ravel|flatten|squeeze}()",
    "np.broadcast_to({a}, (2, *{a}.shape))",
    "{a}.diagonal({any:0|1|-2})",
    "np.lib.stride_tricks.sliding_window_view({a}, {any:2|3}, axis={axis})",
    "np.array_split({a}, {any:2|3}, axis={axis})[{any:0|1|-1}]",
    "np.rot90({a}, {any:1|2|3})",
    "{a}.{any:real|imag}",
)

REDUCTIONS = (
    *("{a.whole}.sum(axis={axes}, keepdims={flag})",) * 2,
    "{a.real}.{any:max|min}(axis={axes}, keepdims={flag}) + 0",
    "{a} - ({a.whole}.{any:sum|max}(axis={axis}, keepdims=True) + 0)",
    "{a.real} * {a.whole}.sum(axis={axis}, keepdims=True)",
    "{a}.{any:any|all}(axis={axes}, keepdims={flag})",
    "{a.real}.{any:argmax|argmin}(axis={axis_or_none}, keepdims={flag})",
    "{a.integer}.prod(axis={axes})",
    "{a.whole}.sum(axis={axes}, where={mask}, initial={any:0|2})",
    "{a.integer}.{any:max|min}(axis={axes}, where={mask}, initial=1)",
    "np.{any:bitwise_xor|bitwise_and|maximum|add}.reduce({a.integer}, axis={axes})",
    "np.{any:nanmax|nanmin|ptp}({a.real}, axis={axes}) + 0",
    "np.count_nonzero({a}, axis={axis})",
    "np.trace({a.whole}, {any:0|1|-1})",
    *("np.cumsum({a.summed}, axis={axis_or_none})",) * 2,
    "np.cumprod({a.real}, axis={axis_or_none})",
    "np.{any:maximum|minimum|bitwise_xor|add}.accumulate({a.integer}, axis={axis})",
    "np.diff({a}, {any:1|2}, axis={axis})",
)

PRODUCTS = (
    *("{a.whole} @ {right.whole} + 0",) * 3,
    "{a.integer} @ {right.integer}",
    "np.dot({a.whole}, {right.whole}) + 0",
    "np.tensordot({a.whole}, {right.whole}, 1) + 0",
    "np.vecdot({a.whole}, {twin.whole}, axis={axis}) + 0",
    "np.einsum('{any:...i,...i->...|i...,i...->...|ij,ij->j}', {a.whole}, {twin.whole}).copy() + 0",
    "np.einsum('ij,kj->ki', {a.whole}[:300], {twin.whole}[:300]).copy() + 0",
    "np.{any:outer|add.outer}({a.real}, np.arange(5))",
    "np.{any:convolve|correlate}({a.whole}, np.arange({any:2|5|9}), '{any:full|same|valid}') + 0",
)

INDEXING = (
    "{a}[{along}{indices}]",
    "{a}[{along}{indices}]",
    "{a}[{pair}]",
    "np.take({a}, {free.integer} % 50, axis={axis}, mode='{any:wrap|clip}')",
    "np.take_along_axis({a}, {places}, axis={axis})",
    "{a}[{mask}]",
    "{a}[{along}{line_mask}]",
    "{a.whole}[{mask}].sum()",
    "np.{any:flatnonzero|argwhere}({a})",
    "np.bincount({a.integer}.flatten().astype(np.int64) % 7, minlength={any:0|9})",
    "np.searchsorted(np.arange(-4, 9, 2), {a.real}, '{any:left|right}')",
    "np.{any:sort|argsort}({a.real}, axis={axis}, kind='stable')",
    "np.unique({a.integer})",
)

JOINING = (
    "np.{any:concatenate|stack}([{a}, {twin}], axis={axis})",
    "np.concatenate([{a}[{along}{span}], {twin}, {a}], axis={axis})",
    "np.roll({a}, {number}, axis={axis_or_none})",
    "np.pad({a}, {any:1|(0, 2)|(3, 1)}, '{any:constant|edge|wrap|reflect|symmetric}')",
    "np.repeat({a}, {any:2|3|p}, axis={axis_or_none})",
    "np.tile({a}, {any:2|(2, 1)})",
    "np.{any:tril|triu}({a}[..., :300], {number})",
    "np.delete({a}, {index}, axis={axis})",
    "{a}[{along}1:] {any:+|-} {a}[{along}:-1]",
    "np.arange({a}.shape[{axis}]{any:| + p|, 0, -2})",
)

CONVENIENCES = (
    "np.round({a.real}, {any:0|1})",
    "np.round({a.real} // 2, -1)",  # the largest integers would round out of their range
    "np.{any:fix|isposinf|isneginf|isreal|iscomplex}({a.real})",
    "np.isclose({a.whole}, {b.whole}, atol={any:1e-8|1.5|q})",
    "np.{any:nansum|nancumsum}({a.whole}, axis={axis_or_none}) + 0",
    "np.{any:nanargmax|nanargmin}({a.number}, axis={axis})",
    "np.cumulative_sum({a.summed}, axis={axis}, include_initial={flag})",
    "{a.integer}.{any:sum|prod|cumsum}(axis={axis}, dtype=np.{any:int8|uint16|int64})",
    "np.{any:add|multiply|subtract}({a.integer}, {b.integer}, dtype=np.{any:int64|float64})",
    "np.{any:logical_or|logical_xor}.{any:reduce|accumulate}({a.mask}, axis={axis})",
    "np.diff({a}, axis={axis}, {any:prepend|append}={scalar.stored})",
    "np.gradient({a.whole} * 1.0, axis={axis}) + 0",
    "np.polyval([{any:2|p}, -1, 3], {a.whole}) + 0",
    "np.linalg.norm({a.whole} * 1.0, {any:1|np.inf|0}, axis={axis})",
    "np.{any:inner|vdot}({a.whole}[:9], {twin.whole}[:9]) + 0",
    "np.{any:matvec|vecmat}({a.whole}, {twin.whole}[..., 0, :]) + 0",
    "np.kron({a.integer}[:3], np.arange(2)).copy()",
    "np.choose({a.integer} & 1, [{b}, {c}])",
    "np.compress({line_mask}, {a}, axis={axis})",
    "np.extract({mask}, {a})",
    "np.nonzero({a})[{any:0|-1}]",
    "np.repeat({a}, {line_mask} * 2, axis={axis})",
    "np.insert({a}, {index}, {scalar.stored}, axis={axis})",
    "np.append({a}, {twin}, axis={axis_or_none})",
    "np.{any:hstack|vstack|dstack|column_stack|block}([{a}, {twin}])",
    "np.array([{scalar}, {scalar}, {literal}])",
    "np.resize({a}, ({any:2|p}, 7))",
    "np.{any:diag|diagflat}({a}[:9], {number}).copy()",
    "np.{any:eye|tri}({any:3|p}, 4, {number})",
    "np.meshgrid(np.ravel({free}), np.arange(3), indexing='{any:xy|ij}')[{any:0|1}]",
    "np.unravel_index({a.real}.argmax(), {a}.shape)[-1]",
    "np.array({a}.flat[{span}])",
    "np.asarray({a.integer}).view({any:'u'|'i'} + str({a.integer}.itemsize)) + 0",
    "np.median({a.whole}, axis={axis}) + 0",
    "np.{any:digitize|isin}({a.real}, np.arange(-2, 5))",
    "np.array([{a}[k] for k in range(len({a}[:{any:3|40}]) or 1)])",
    "sum({a.integer}[:{any:3|40}])",
    "{any:min|max}({scalar.integer}, {scalar.integer}, key={any:None|abs}) * np.ones(2)",
    "(lambda x, *rest, y=1: x + rest[0] - y)({a}, {b}, y={c})",
)

EXPRESSIONS = (
    *[ELEMENTWISE] * 4,
    *[REDUCTIONS, CONVENIENCES] * 2,
    *(VIEWS, PRODUCTS, INDEXING, JOINING),
)

WRITES = (
    *("{a}[...] = read_first({b.stored})",) * 2,
    *("{a}[...] {any:+=|-=} {b.stored}",) * 2,
    "{a}[...] {any:+=|-=} {b}",
    "{real}[...] {any:*=|//=|%=} {b.real.stored}",
    "{a}[{key}] = {scalar.stored}",
    "{a}[{element}] {any:=|+=} {scalar.stored}",
    "{a}[{along}1:] {any:=|+=} read_first({twin.stored}[{along}:-1])",
    "{a}[{along}{span}] {any:+=|-=} {twin.stored}[{along}{span}]",
    "{a}[read_first({mask})] {any:=|+=} {scalar.stored}",
    "{a}[read_first({mask})] {any:=|-=} {twin.stored}[{mask}]",
    "{a}[{along}{indices}] {any:=|+=} {scalar.stored}",
    "{a}[{along}{indices}] = {twin.stored}[{along}{indices}]",
    "{a}[{pair}] = {scalar.stored}",
    "np.{any:add|subtract}({b.stored}, {c.stored}, out={a}, where={any_mask})",
    "np.copyto({a}, read_first({b.stored}), where={any_mask})",
    "np.cumsum({twin.stored.summed}, axis={axis}, out={real})",
    "np.{any:add|subtract|maximum}.at({integer}, {rows}, np.{a.dtype.name}({scalar.stored}))",
    "np.add.at({real}, {rows}, {twin.stored}[{rows}])",
    "np.put_along_axis({a}, {places}, read_first({twin.stored}), axis={axis})",
    "np.fill_diagonal({a}, {scalar.stored})",
    "{a}.fill({scalar.stored})",
    "{integer}.sort(axis={axis})",
    "np.{any:putmask|place}({a}, read_first({mask}), read_first({b.stored}))",
    "np.put({a}, {free.integer} % 50, {scalar.stored}, mode='{any:wrap|clip}')",
    "{a}.flat[{span}] = {scalar.stored}",
    "np.max({twin.integer.stored}, axis={axis}, keepdims=True, out={integer}[{along}:1])",
    "{a}[0], {a}[-1] = {twin.stored}[-1].copy(), {a}[0].copy()",
)

# These keep a variable's dtype and rank, which loops and branches need.
REBINDINGS = (
    "{name} = ({name} {any:+|-} {b.stored}).astype({dtype})",
    "{name} {any:+=|-=} {b.stored}",
    "{name} = {twin.stored}[()]",
    "{name} = {name}[{along}{any:::-1|1:|::2}]",
    "{name} = {name} if {condition} else {twin.stored}[()]",
    "{name}, {peer} = {peer}, {name}",
    "p = (p * 3 + int({scalar.integer} & 7)) % 7",
    "q = q * 0.5 + float({scalar.real})",
)

CONDITIONS = (
    "{scalar.real} {any:>|<|!=|>=} {any:0|1|q}",
    "{number} {any:>|==|<} {any:1|2}",
    "{a.mask}.{any:any|all}()",
    "{scalar.mask} {any:and|or} {number} % 2",
)

# A formula in x and y, what its error is relative to, and how many ULP of that it may have.
_FUNCTIONS = "exp|exp2|expm1|log|log2|log10|log1p|cbrt|sin|cos|tan|arcsin|arctan|sinh|cosh|tanh"
APPROXIMATE = (
    (f"np.{{any:{_FUNCTIONS}|arccos|arcsinh|arccosh|arctanh}}(x)", None, 2),
    ("np.{any:hypot|arctan2|power}(x, y)", None, 2),
    ("x.sum(axis={axes})", "abs(x).sum(axis={axes})", 20),
    (
        "x.mean(axis={axes}, keepdims=True) - y",
        "abs(x).sum(axis={axes}, keepdims=True) + abs(y)",
        20,
    ),
    ("(np.tanh(x) * y).sum(axis={axes})", "abs(np.tanh(x) * y).sum(axis={axes})", 24),
    ("x.var(axis={axes})", "4 * (x * x).sum(axis={axes})", 24),
    ("x @ y.mT", "abs(x) @ abs(y).mT", 40),
    ("np.maximum(x.mT @ y - 1, 0)", "abs(x).mT @ abs(y) + 1", 40),
    ("(e := np.exp(np.tanh(x))) / e.sum(axis={axis}, keepdims=True)", None, 32),
)
# The CPU adds these in NumPy's order. A GPU regroups them, but may still go from block to block in
# order, so each term adds half an ULP to the bound of a sum.
APPROXIMATE_ON_GPUS = (
    ("x.cumsum(axis={axis})", "abs(x).cumsum(axis={axis}) * (1 + x.shape[{axis}] / 40)", 20),
)
