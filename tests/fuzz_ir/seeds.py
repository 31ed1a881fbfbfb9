"""Valid IR to mutate: real programs at each stage, and the tests of the passes."""

import functools
import io
import re
from pathlib import Path

from saved_programs import PROGRAMS, text_of
from xdsl.printer import Printer

from tenfold.dialect.module import parse_module
from tenfold.jit.devices import backend_to_show
from tenfold.jit.lowered import Lowered


def _generic(text):
    """In this syntax, an op's own parser does not stand between the text and its verifier."""
    stream = io.StringIO()
    Printer(stream, print_generic_format=True).print_op(parse_module(text))
    return stream.getvalue()


@functools.cache
def _at_stage(text, target, stage):
    return Lowered(parse_module(text), backend_to_show(target, None)).ir(stage)


@functools.cache
def _pass_tests():
    files = sorted((Path(__file__).parents[1] / "filecheck").rglob("*.mlir"))
    chunks = (chunk for f in files for chunk in f.read_text(encoding="utf-8").split("// -----"))
    functions = (part for chunk in chunks for part in re.split(r"(?m)^(?=func\.func)", chunk))
    return [text for part in functions if (text := re.sub(r"(?m)^ *//.*\n", "", part).strip())]


def seed(random):
    text, share = text_of(random.choice(list(PROGRAMS))), random.random()
    if share < 0.2:
        return random.choice(_pass_tests()) + "\n"
    if share < 0.35:
        stages = [("cpu", "fused"), ("cpu", "loops"), ("cpu", "target"), ("cuda", "target")]
        text = _at_stage(text, *random.choice(stages))
    return _generic(text) if random.random() < 0.15 else text
