"""The features of random Python programs that reach back into Python. See `templates.py`."""

from fuzz_python.templates import feature

EFFECTS = {
    "stores": feature(
        """
        pass
        settings.total = $v
        """,
        "settings.total",
        """
        settings.total += $v
        settings.last = $v
        settings.last = $a[$i:] + 1
        settings.total, $p = $p, settings.total
        settings.weights["a"] += $v
        settings.weights["c"] = $v
        settings.log.append($v)
        note($v)
        $p = checked($v)
        """,
        """
        settings.total
        len(settings.log)
        settings.weights["a"]
        """,
    ),
    "draws": feature(
        """
        rng = settings.rng
        rng = np.random.default_rng(3)
        """,
        "rng.integers(99)",
        """
        rng.shuffle($a)
        x[$i:] += rng.integers(3, size=len(x[$i:])).sum() % 3
        y += rng.normal(size=8).round()
        np.random.seed($k)
        """,
        """
        rng.integers(-3, 4)
        rng.choice($a)
        rng.poisson(2)
        int(rng.normal(0, 3))
        np.random.randint(5)
        random.randrange(4)
        """,
        """
        rng.random() < 0.5
        random.random() > 0.3
        """,
    ),
    "reports": feature(
        "pass",
        "None",
        """
        print($v, $a[:$i])
        print(f'''{$v:.2f} of {p!r}''')
        callback(bump, $a)
        $p = callback(bump, y, returns=y)[$i]
        """,
        """
        len(np.union1d(x[:$i], [$k]))
        np.setdiff1d($a, $a[:$i]).sum()
        np.pad($a, 2, 'median')[$i]
        """,
    ),
    "handlers": feature(
        "caught = 0",
        "caught",
        """
        $p = checked($v)
        $p = $a[$n * 2]
        $p = 8 // int($n)
        """,
        """
        checked($v)
        x[x[$i] + $k]
        """,
        "",
        """
        try: | >... | except Failed as error: | >caught += error.value
        try: | >$p = $a[$n * 2] | >... | except IndexError: | >caught += 1 | >...
        try: | >... | except (Failed, ArithmeticError): | >caught += 1 | else: | >...
        try: | >$p = checked($v) | >... | finally: | >caught += 10 | >y[0] += 1
        with contextlib.suppress(LookupError, Failed): | >... | >caught += 1
        """,
    ),
}
