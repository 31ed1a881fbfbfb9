"""Random functions that are smooth, although their pieces have kinks, poles or infinite slopes.

Each statement makes a vector of four numbers from earlier ones, `A` and `B`. Most keep a zero at
zero and equal elements equal, so that later statements meet ties too.
"""

import importlib.util

import numpy as np

VALUES = [0.0, 0.0, 0.0, 1.0, 1.0, -1.0, 0.5]

HEADER = """\
import math
import numpy as np
from scipy.special import expit, log_softmax, logsumexp, softmax

BARRIER = np.array([0, -np.inf, 0, 0])
WEIGHTS = np.cos(np.arange(4) + 1.0)


def function(x):
"""

PLAIN = [
    "{Y} = {A} + {B}",
    "{Y} = {A} - {B}[::-1]",
    "{Y} = {A} * {B}",
    "{Y} = -0.5 * {A}",
    "{Y} = np.sin({A})",
    "{Y} = {A} - {A}.mean()",
    "{Y} = {A} - 1",
    "{Y} = {A}[[0, 0, 3, 1]]",
    "{Y} = np.roll({A}, 1) + {B}[0]",
    "{Y} = ({A}.reshape(2, 2) @ {B}.reshape(2, 2)).ravel()",
]
LOG_SPACE = [
    "{Y} = {B} + {A}.max() + np.log(np.exp({A} - {A}.max()).sum())",
    "e = np.exp({A} + BARRIER - ({A} + BARRIER).max())\n{Y} = e / e.sum()",
    "m = {A}.reshape(2, 2)\ne = np.exp(m - m.max(1, keepdims=True))\n"
    "{Y} = (e / e.sum(1, keepdims=True)).ravel()",
    "{Y} = np.logaddexp({A}, {B})",
    "{Y} = np.logaddexp2({A} + BARRIER, {B})",
    "{Y} = np.logaddexp(np.logaddexp({A} + BARRIER, {B} + BARRIER), 0)",
    "{Y} = {B} * np.logaddexp.reduce({A} + BARRIER)",
    "{Y} = np.exp({A} + BARRIER)",
    "{Y} = logsumexp({A}[:, None] + {B} + BARRIER, axis=1)",
    "{Y} = {A} * logsumexp({A}, b={B} * {B} + [0, 0, 0, 1])",
    "{Y} = softmax({A} + BARRIER) + log_softmax({B})",
    "{Y} = np.maximum({A}, {B}) + np.log1p(np.exp(-abs({A} - {B})))",
    "m = np.maximum({A}, {B})\n{Y} = m + np.log(np.exp({A} - m) + np.exp({B} - m))",
    "m = np.maximum({A}, {B})\n{Y} = m + np.log(np.exp(np.stack([{A}, {B}]) - m).sum(0))",
]
CANCELLED_KINKS = [
    "{Y} = np.maximum({A}, 0) + np.log1p(np.exp(-abs({A})))",
    "{Y} = np.clip({A}, 0, None) - {A} * {B} + np.log1p(np.exp(-abs({A})))",
    "{Y} = np.minimum({A}, 0) - np.log1p(np.exp(-np.fabs({A})))",
    "{Y} = {A} * ({A} > 0) + np.log1p(np.exp(-abs({A})))",
    "e = np.exp(-abs({A}))\n{Y} = np.where({A} >= 0, 1 / (1 + e), e / (1 + e))",
    "{Y} = np.exp(np.minimum({A}, 0)) / (1 + np.exp(-abs({A})))",
    "{Y} = np.where({A} > 0, {A}, np.expm1(np.minimum({A}, 0)))",
    "{Y} = abs({A}) + np.log1p(np.exp(-2 * abs({A})))",
    "{Y} = np.sign({A}) * abs({A})",
    "{Y} = np.sign({A}) * np.log1p(abs({A}))",
    "{Y} = {B} * np.sign({A} - 1) * np.tanh(abs(1 - {A}))",
    "{Y} = np.copysign(np.arctan(abs({A})), {A})",
    "{Y} = np.sign({A}) * np.minimum(abs({A}), 7.3)",
    "{Y} = abs({A})\n{Y} *= 0.5\nnp.sin({Y}, out={Y})\n{Y} *= np.sign({A})",
    "{Y} = np.sign({A}[::-1]) * abs({A}[::-1])",
    "{Y} = np.maximum({A}, 0) - np.maximum(-{A}, 0)",
    "{Y} = np.maximum({A}, 0) ** 2 + np.minimum({A}, 0) ** 2",
    "{Y} = np.maximum({A}, {B}) * np.minimum({A}, {B})",
    "{Y} = np.fmax({A}, {B}) + np.fmin({B}, {A})",
    "{Y} = np.clip({A}, 0, None) + np.clip({A}, None, 0)",
    "{Y} = np.cos(abs({A} - {B}))",
    "q = np.minimum(abs({A}), 1)\n{Y} = 0.5 * q * q + abs({A}) - q",
]
LENGTHS = [
    "{Y} = abs({A} * {A}) + np.maximum({B} ** 2, 0)",
    "{Y} = abs({A}) ** 2 + abs({B}) ** 3",
    "{Y} = {B} + np.linalg.norm({A}) ** 2",
    "{Y} = {B} * np.cos(np.linalg.norm({A}))",
    "{Y} = {B} + np.sqrt(({A} * {A}).sum()) ** 2",
    "{Y} = np.hypot({A}, {B}) ** 2",
    "{Y} = abs({A} + 1j * {B}) ** 2",
    "{Y} = {B} + {A}.std() ** 2",
    "{Y} = {A} / np.sqrt(np.maximum({A}.var(), 0) + 1)",
    "{Y} = {A} / np.maximum(np.linalg.norm({A}), 9.1)",
]
PRODUCTS = [
    "{Y} = {B} + {A}.prod()",
    "{Y} = np.cumprod({A})",
    "{Y} = np.stack([{A}, {B}, {A}[::-1]]).prod(0)",
    "{Y} = {B} + 1\nnp.multiply.at({Y}, [0, 0, 2, 0], {A})",
    "{Y} = {B} + np.linalg.det({A}.reshape(2, 2))",
    "{Y} = {B} + np.linalg.det(np.stack([{A}[:3], {B}[1:], {A}[1:]]))",
    "{Y} = {A} ** {n}",
    "{Y} = {A} ** np.arange(4)",
    "{Y} = np.float_power({A}, {n})",
    "{Y} = (({A} + 1j * {B}) ** {n}).real",
    "{Y} = np.polyval({B}, {A})",
    "{Y} = np.sinc({A})",
    "{Y} = np.cbrt({A}) ** 3",
]
GUARDS = [
    "{Y} = np.where({A} > 0.2, np.log({A}), {B})",
    "{Y} = np.where({A} > 0, np.exp(-1 / {A}), 0)",
    "{Y} = np.where(abs({A}) < 0.01, 1 - {A} ** 2 / 6, np.sin({A}) / {A})",
    "{Y} = np.where({A} > 0, {A}, 0) + np.where({A} < 0, {A}, 0)",
    "{Y} = np.where({A} > {B}, {A}, {B}) + np.minimum({A}, {B})",
    "{Y} = np.nan_to_num({A} + BARRIER, neginf=0.0)",
    "{Y} = {B} + np.nansum({A} + BARRIER * 0)",
    "{Y} = expit({A} + BARRIER) + np.tanh({B} + BARRIER)",
]
ORDERS = [
    "{Y} = {B} + np.sin(np.sort({A})).sum()",
    "s = np.sort({A})\n{Y} = {B} + s[0] * s[3] * s[1] * s[2]",
    "{Y} = np.sort({A})[np.argsort(np.argsort({A}))]",
    "m = np.stack([{A}, {B}])\n{Y} = m.max(0) * m.min(0)",
    "m = np.stack([{A}, {B}])\n{Y} = np.ptp(m, axis=0) ** 2",
    "m = {A}[:2]\n{Y} = {B} + (m.max() - m.mean()) ** 2",
    "{Y} = np.interp({A}, [-9.0, 0, 1, 9], [-18.0, 0, 2, 18])",
]
FLOW = [
    "t = 1.0\nfor i in range(count):\n    t *= {A}[i]\n{Y} = {B} + t",
    "t = -np.inf\nfor i in range(count):\n    t = np.logaddexp(t, {A}[i])\n{Y} = {B} * t",
    "m, t = {A}[0], 1.0\nfor i in range(1, count):\n    new = np.maximum(m, {A}[i])\n"
    "    m, t = new, t * np.exp(m - new) + np.exp({A}[i] - new)\n{Y} = {B} + m + np.log(t)",
    "{Y} = np.zeros(4)\nfor i in range(count):\n"
    "    {Y}[i] = max({A}[i], 0.0) + math.log1p(math.exp(-abs({A}[i])))",
    "{Y} = {A}.copy()\nfor i in range(count):\n"
    "    {Y}[i] = math.copysign(math.tanh(abs({Y}[i])), {Y}[i])",
    "{Y} = np.zeros(4)\nfor i in range(count):\n    if {A}[i] >= 0:\n"
    "        {Y}[i] = 1 / (1 + np.exp(-{A}[i]))\n    else:\n"
    "        {Y}[i] = np.exp({A}[i]) / (1 + np.exp({A}[i]))",
    "{Y} = {A}\nfor i in range(count // 2):\n    {Y} = np.sign({Y}) * np.sin(abs({Y})) + {B}",
    "{Y} = np.zeros(4)\nfor i in range(count):\n    {Y}[i] = {A}[: i + 1].prod()",
    "if {A}[0] > {A}[1]:\n    {Y} = {B} * {A}[0] * {A}[1]\nelse:\n    {Y} = {A}[1] * {B} * {A}[0]",
]
KINDS = [
    PLAIN,
    LOG_SPACE,
    CANCELLED_KINKS,
    CANCELLED_KINKS,
    LENGTHS,
    PRODUCTS,
    GUARDS,
    ORDERS,
    FLOW,
]


def random_source(rng):
    names, lines = ["x"], ["count = 4 + int(x[0] > 99)  # so that loops are not unrolled"]
    for number in range(rng.randint(1, 3)):
        template = rng.choice(rng.choice(KINDS))
        other = rng.choice([*names, "x[::-1]"])
        fields = {"A": names[-1], "B": other, "Y": f"y{number}", "n": rng.randint(0, 6)}
        lines += template.format(**fields).splitlines()
        names.append(fields["Y"])
    lines.append(f"return np.sum(np.sin({names[-1]} + 0.3) * WEIGHTS)")
    return HEADER + "".join(f"    {line}\n" for line in lines)


def random_point(rng):
    return np.array(rng.choices(VALUES, k=4)) if rng.random() < 0.8 else np.zeros(4)


def loaded(source, path):
    """From a file, since loops are captured from the source."""
    path.write_text(source)
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module.function
