"""The pieces of random Python programs.

In a template, `$v` is a number, `$n` an integer, `$t` a test, `$i` an index, `$k` a small constant,
`$p` a variable that holds a number, and `$a` an array. `$e` is the statement's own new variable.
A line `...` is a block, `...loop` one that may `break`, and `...def` the body of a function.
"""

from dataclasses import dataclass, field


@dataclass
class Feature:
    """Some state, with its uses."""

    setups: list[str]
    result: str
    statements: list[str]
    numbers: list[str] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)


def _lines(text):
    """A template for each line, in which ` | ` breaks a line and `>` indents one."""
    return [
        "\n".join("    " * (len(p) - len(p.lstrip(">"))) + p.lstrip(">") for p in line.split(" | "))
        for line in map(str.strip, text.strip().splitlines())
    ]


def feature(setups, result, statements, numbers="", tests="", blocks=""):
    return Feature(_lines(setups), result, *map(_lines, (statements, numbers, tests, blocks)))


# `x` holds eight integers and `y` eight floats, all small enough to add exactly.
CORE = feature(
    """
    p, q = 0, x[0]
    p, q = 0, 1
    p, q = 0.0, y[0]
    p, q = x[1], x[2]
    p, q = False, 0.5
    """,
    "p, q",
    """
    $p = $v
    $p += $v
    $p = max($p, $v)
    p, q = q, p
    x[$i] = $n
    y[$i] += $v
    """,
    """
    $p
    $p
    $a[$i]
    $a[$i]
    $k
    $n
    ($v + $v)
    ($v if $t else $v)
    abs($v)
    $v * $k
    $a[:$i].sum()
    float($v)
    """,
    """
    $a[$i] > $k
    $a[$i] < $v
    $v > $v
    $n % 2
    $t and $t
    $t or not $t
    -$k < $v <= $k
    """,
    """
    if $t: | >...
    if $t: | >... | else: | >...
    if $t: | >... | elif $t: | >...
    for $e in $a: | >...loop
    for $e in range(6): | >...loop
    for $e in range(3): | >...loop
    for $e in range(x[$i] % 5): | >...loop
    for $e in $a[$i:]: | >...loop | else: | >...
    for _, $e in enumerate(reversed($a)): | >...loop
    for $e, _ in zip(x, y[2:]): | >...loop
    $e = 0 | while $e < 5 and ($t): | >$e += 1 | >...loop
    """,
)

FEATURES = {
    # Generators and iterators
    "generator": feature(
        """
        steps = running_totals(x[:4])
        steps = decrements($a, 3)
        steps = both_ends($a)
        steps = (v + p for v in $a[:4])
        steps = map(abs, $a[:4])
        """,
        "None",
        """
        $p = next(steps, -1)
        $p += sum(steps)
        """,
        "",
        "any(v > $k for v in steps)",
        """
        for $e in steps: | >...loop
        for $e, _ in zip(steps, range(2)): | >...loop
        """,
    ),
    "fresh generators": feature(
        "pass",
        "None",
        """
        $p, *_ = both_ends($a)
        if any((found := v) > $v for v in $a): | >$p = found
        """,
        """
        sum(v for v in $a if v > $v)
        max(v - $p for v in $a[:3])
        min((v for v in $a if v > $k), default=$k)
        sum(running_totals($a[:3]))
        sum(1 for u, v in zip(x, y) if u < v)
        next(iter($a[$i:]), 0)
        functools.reduce(lambda u, v: u - v, $a[:3], $v)
        """,
        """
        all(v < $v for v in $a)
        any(v < 0 for v in decrements($a, 3))
        """,
        """
        for $e in running_totals($a[:3]): | >...loop
        for $e in decrements($a, 3): | >...loop | else: | >...
        for $e in both_ends($a): | >...loop
        for $e in itertools.accumulate($a[:3]): | >...loop
        for $e in itertools.chain(x[:2], (p, q)): | >...loop
        for $e in itertools.islice(Ring($a), 3): | >...loop
        for $e, _ in itertools.pairwise($a[:4]): | >...loop
        for $e, _ in itertools.product(range(2), range(3)): | >...loop
        """,
    ),
    "own generator": feature(
        """
        def own(v): | >nonlocal p, q | >yield v | >...def | >yield $v | >yield v + 1
        def own(v): | >nonlocal p, q | >for _ in range(3): | >>...def | >>yield $v
        def own(v): | >nonlocal p, q | >while True: | >>v = v + 1 | >>yield v | >>...def
        """,
        "None",
        "$p = next(own($v))",
        "sum(itertools.islice(own($v), 3))",
        "any(v > $k for v in itertools.islice(own($v), 3))",
        "for _, $e in zip(range(3), own($v)): | >...loop",
    ),
    "iterator": feature(
        """
        items = iter($a)
        items = iter([p, q, 3, 4])
        items = reversed($a[:5])
        """,
        "next(items, None)",
        "$p = next(items, $k)",
        "sum(v for v in items)",
        "",
        "for $e in items: | >...loop",
    ),
    "iterator class": feature("ring = Ring($a)", "ring.position", "next(ring)", "next(ring)"),
    # Closures and decorators
    "closure": feature(
        """
        advance = counter()
        advance = functools.partial(counter(), step=2)
        advance = np.errstate(all="ignore")(counter())
        advance = counted(counter())
        """,
        "advance()",
        "advance()",
        "advance()",
        "advance() % 3 == 0",
    ),
    "own function": feature(
        """
        def change(v): | >nonlocal p, q | >...def | >return $v
        def change(v, old=p): | >nonlocal p, q | >if $t: | >>return old | >...def | >return v
        @repeated(2) | def change(v): | >nonlocal p, q | >...def | >return v + 1
        @functools.singledispatch | def change(v): | >nonlocal p, q | >...def | >return v
        @np.errstate(all="ignore") | def change(v): | >nonlocal p, q | >...def | >return $v
        """,
        "None",
        "change($v)",
        "change($v)",
    ),
    "counted function": feature(
        "@counted | def tick(v): | >nonlocal p, q | >...def | >return v",
        "tick.calls",
        "tick($v)",
        """
        tick($v)
        tick.calls
        """,
    ),
    "lambda": feature(
        "late = lambda: p",
        "late()",
        """
        late = lambda: q
        late = lambda v=$v: v
        late = functools.partial(abs, $v)
        """,
        """
        late()
        (lambda v: v + p)($v)
        """,
    ),
    "dispatch": feature(
        "pass",
        "rank(p)",
        """
        match $v: | >case int(): | >>$p = 1 | >case _: | >>$p = 2
        """,
        """
        rank($v)
        np.ndim($v)
        $p.real
        np.array([$v, $v, $k])[0]
        (np.ones(2, np.float32) * $v).itemsize
        """,
        """
        isinstance($p, int)
        isinstance($p, float)
        type($p) is bool
        """,
    ),
    "context": feature(
        "depth = Depth()",
        "depth.now, depth.most",
        "with depth as inner: | >$p = inner.now",
        "depth.now",
        "",
        """
        with depth: | >...
        with shifted($a, 1): | >...plain
        with contextlib.nullcontext($v) as $e: | >...
        """,
    ),
    # Classes
    "object": feature(
        """
        tally = other = Tally()
        tally = other = PeakTally($v)
        tally, other = Tally(), Tally($v)
        """,
        "vars(tally), other.total, other.count",
        """
        tally.add($v)
        other.add($v).add($k)
        tally += $v
        tally.total = $v
        tally = Tally($v)
        tally, other = other, tally
        tally = other if $t else tally
        other = copy.copy(tally)
        tally.extra = $v
        setattr(other, "count", $n)
        """,
        """
        tally.total
        other.count
        getattr(tally, "extra", $k)
        """,
        """
        tally
        tally is other
        tally != other
        tally.mean > 1
        hasattr(tally, "extra")
        """,
    ),
    "property": feature(
        "dial = Clamped()",
        "dial.level",
        """
        dial.level = $v
        dial.level += $v
        """,
        "dial.level",
    ),
    "cached property": feature("lazy = Lazy($a)", "lazy.total", "$a[$i] += 1", "lazy.total"),
    "stack": feature(
        "stack = Stack()",
        "stack.data, stack.size",
        """
        stack.push($n)
        if stack.size: | >$p = stack.pop()
        """,
        "stack.size",
        "stack.push($n)",
        "while stack.size > 2: | >$p += stack.pop()",
    ),
    "record": feature(
        "point = Vector($v, $k)",
        "point",
        """
        point = point + Vector($v, 1)
        point = dataclasses.replace(point, v=$v)
        point.u += $v
        point = min(point, Vector($v, 0))
        """,
        """
        point.u
        point.v
        """,
        "point < Vector($v, 0)",
    ),
    "named tuple": feature(
        "pair = Pair($v, $k)",
        "pair",
        """
        pair = Pair(pair.high, $v)
        pair = pair._replace(low=$v)
        p, q = pair
        """,
        """
        pair.low
        pair[1]
        max(pair)
        """,
        "$v in pair",
    ),
    "state": feature(
        "mode, word = Mode.LOW, 'none'",
        "mode, word",
        """
        mode = Mode.HIGH if $t else Mode.MIDDLE
        mode = Mode.LOW
        word = 'some'
        word = 'big' if $t else word
        """,
        """
        len(word)
        {'none': 0, 'some': 1, 'big': 2}[word]
        """,
        """
        mode is Mode.HIGH
        mode == Mode.LOW
        word == 'some'
        word in ('none', 'big')
        'some words'.startswith(word)
        """,
    ),
    "optional": feature(
        "best = None",
        "best",
        """
        best = $v
        best = None
        best = first_above($a, $v)
        if best is None or $a[$i] > best: | >best = $v
        """,
        """
        (best or $k)
        (best if best is not None else $v)
        np.clip($v, -1, best)
        getattr(best, 'real', $k)
        """,
        """
        best is None
        best
        best == $a[$i]
        bool(best)
        hasattr(best, 'dtype')
        """,
    ),
    "settings": feature(
        "pass",
        "None",
        "$p += OFFSET",
        """
        settings.scaled($v)
        settings.limit
        settings.weights.get('b', 0)
        sum(settings.weights.values())
        OFFSET
        """,
        """
        settings.rate > 1
        'b' in settings.weights
        """,
        """
        for $e in range(settings.limit): | >...loop
        for $e in settings.weights.values(): | >...loop
        """,
    ),
    # Containers
    "growing list": feature(
        """
        kept = []
        kept = [$v]
        kept = [0, 1]
        """,
        "kept",
        """
        kept.append($v)
        kept.append($a[$i])
        kept += [$v, $k]
        if kept: | >$p = kept.pop()
        if len(kept) > 1: | >$p = kept.pop(0)
        kept.reverse()
        """,
        """
        len(kept)
        sum(kept)
        (kept[-1] if kept else 0)
        max(kept, default=0)
        np.array(kept).sum()
        np.array(kept).itemsize
        len(copy.copy(kept))
        """,
        "kept",
        """
        for $e in kept[:3]: | >...loop
        for $e in kept: | >if len(kept) < 6 and ($t): | >>kept.append($e + 1)
        """,
    ),
    "fixed list": feature(
        """
        row = alias = [0, 0, 0]
        row, alias = [$v, $v, 1], [1, 2, 3]
        """,
        "row, alias",
        """
        row[0] = $v
        alias[-1] += $v
        row[1], row[2] = row[2], row[1]
        row = [v + 1 for v in row]
        row = row[::-1]
        row[:2] = [$v, $v]
        row.reverse()
        alias = row
        """,
        """
        row[1]
        sum(alias)
        min(row)
        """,
        "row == alias",
        "for $e in row: | >...loop",
    ),
    "dict": feature(
        """
        table = {'a': 0, 'b': $v}
        table = collections.defaultdict(int, a=1, b=2)
        table = collections.Counter(a=1, b=2)
        table = collections.OrderedDict(b=$v, a=0)
        """,
        "dict(table)",
        """
        table['a'] += $v
        table['b'] = $v
        table.update(a=$n)
        table['c'] = $v
        table.setdefault('c', $v)
        table = {**table, 'a': $v}
        table['a' if $t else 'b'] += 1
        """,
        """
        table['a']
        table.get('c', $k)
        max(table.values())
        len(table)
        """,
        "'c' in table",
        "for $e in list(table.values()): | >...loop",
    ),
    "deque": feature(
        "window = collections.deque([0, $v], maxlen=2)",
        "list(window)",
        """
        window.append($v)
        window[0] = $v
        window.rotate()
        """,
        """
        window[0]
        sum(window)
        """,
    ),
    "set": feature(
        "seen = {1}",
        "seen",
        """
        seen.add($k)
        seen.discard($k)
        seen = seen.union([$k])
        """,
        "len(seen)",
        "$v in seen",
    ),
    "nested": feature(
        "nest = {'rows': [[0, 1], [2, 3]], 'top': (x[:2], y[:2]), 'own': Tally()}",
        "nest['rows'], nest['top'], nest['own'].total",
        """
        nest['rows'][1][0] += $v
        nest['rows'].reverse()
        nest['top'] = (x[$i:][:2], y[-2:])
        nest['top'][1][0] = $v
        nest['own'].add($v)
        nest['rows'][0] = nest['rows'][1]
        """,
        """
        nest['rows'][0][0]
        nest['top'][0].sum()
        """,
    ),
    "view": feature(
        """
        part = x[2:6]
        part = x[:4].copy()
        """,
        "part",
        """
        part = x[::2]
        part = part[::-1]
        part = part + 1
        part += 1
        part[$k] = $n
        part = part.reshape(2, 2).T.ravel()
        part = np.ascontiguousarray(part)
        part.sort()
        """,
        "part[$k]",
        "np.array_equal(part, x[2:6]) is False",
        "for $e in part: | >...loop",
    ),
    # Exceptions
    "raise": feature(
        "pass",
        "None",
        """
        if $a[$i] > 6: | >raise Failed('stopped', $v)
        if $a[$i] < -6: | >raise ValueError(f"found {($v)} and {($v):.1f}")
        if $a[$i] > 6: | >raise KeyError($v) from Failed('cause', $v)
        if $a[$i] < -6: | >raise RuntimeError('%5s and %d' % ($v, $n))
        assert $a[$i] < 7, ($v, 'is wrong')
        if $a[$i] > 6: | >message = str($a[:2]) | >x[0] = y[0] = 1 | >raise ValueError(message)
        note = 'none' | for $e in $a: | >if $e > 5: | >>note = f"saw {$e}" | assert $a[$i] < 5, note
        if $t: | >maybe = $v | $p = maybe
        """,
        """
        checked($v)
        7 // int(x[$i])
        $a[x[$i]]
        """,
    ),
    "handler": feature(
        "pass",
        "None",
        """
        try: | >$p = {'a': 1}['b'] | except KeyError: | >$p = $v
        try: | >raise Failed('now', $v) | except Failed as error: | >$p = error.value
        with contextlib.suppress(AttributeError): | >$p += 1 | >$p = settings.missing
        try: | >$p = int('one') | except ValueError: | >$p += 1 | finally: | >q += 1
        """,
    ),
}
