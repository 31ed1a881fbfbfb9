"""Rewrite the generated lists in docs/reference from the package. `make docs` runs this.

A list stands between `<!-- make docs: NAME -->` and `<!-- end -->`. An op or a pass is described by
the first paragraph of its class's docstring.
"""

from __future__ import annotations

import dataclasses
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from xdsl.ir import Operation
from xdsl.passes import ModulePass

import tenfold.frontend.capture.hooks.sequences  # noqa: F401  it implements `tolist`
from tenfold.dialect import TENSOR_OPS, Tenfold
from tenfold.dialect.attributes import MARKS, Mark
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.primitives import SCIPY_UFUNCS
from tenfold.dialect.tensor.library_functions import FUNCTIONS
from tenfold.frontend.numpy.composite.special import SCIPY_FORMULAS
from tenfold.frontend.numpy.registry import IMPLEMENTATIONS
from tenfold.frontend.tracer.values import Method, Property
from tenfold.lowering.pipelines import cpu_pipeline, cuda_pipeline

PAGES = sorted((Path(__file__).parent.parent / "docs" / "reference").glob("*.md"))
_LIST = re.compile(r"(<!-- make docs: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_LIBRARY_CALLS = {name.removeprefix("numpy.") for name in FUNCTIONS}


def _names(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 100)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    escaped = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    lines = (header, ["---"] * len(header), *escaped)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _summary(cls: type) -> str:
    return " ".join(inspect.cleandoc(cls.__doc__ or "").partition("\n\n")[0].split())


def functions() -> str:
    groups: dict[str, set[str]] = defaultdict(set)
    groups["From `scipy.special`"].update(SCIPY_UFUNCS, (f.__name__ for f in SCIPY_FORMULAS))
    for function in IMPLEMENTATIONS:
        module = getattr(function, "__module__", None) or ""
        if isinstance(function, Method | Property):
            groups["Array methods and properties"].add(function.name)
        elif isinstance(function, np.ufunc):
            groups["Ufuncs"].add(function.__name__)
        elif isinstance(owner := getattr(function, "__self__", None), np.ufunc):
            is_common = function.__name__ in ("outer", "at")
            name = function.__name__ if is_common else f"{owner.__name__}.{function.__name__}"
            groups["Ufunc methods"].add(name)
        elif module.startswith("numpy") and function is not np.generic:
            groups["Functions"].add(f"{module}.{function.__name__}".removeprefix("numpy."))
    groups["Functions"] -= _LIBRARY_CALLS - {"searchsorted"}
    titles = sorted(groups, reverse=True)
    return "\n\n".join(f"### {title}\n\n{_names(groups[title])}" for title in titles)


def _section_of(op: type[Operation]) -> str:
    if op in ELEMENTWISE_OPS.values():
        return "Elementwise ops, at every stage"
    if op in TENSOR_OPS:
        return "The tensor stage"
    return "The target stage" if ".target." in op.__module__ else "The fused and loops stages"


def ops() -> str:
    sections: dict[str, list[list[str]]] = defaultdict(list)
    for op in Tenfold.operations:
        sections[_section_of(op)].append([f"`{op.name}`", _summary(op)])
    tables = (f"## {title}\n\n{_table(['Op', 'Meaning'], r)}" for title, r in sections.items())
    return "\n\n".join(tables)


def _pass_row(cls: type[ModulePass]) -> list[str]:
    options = ", ".join(f"`{f.name}={f.default}`" for f in dataclasses.fields(cls))
    return [f"`{cls.name}`", _summary(cls), options]


def passes() -> str:
    sections = []
    for device, pipeline in ("the CPU", cpu_pipeline()), ("a GPU", cuda_pipeline(has_blas=True)):
        stages = {
            "fused": pipeline.fuse,
            "loops": pipeline.generalize + pipeline.lower,
            "target": pipeline.target,
        }
        sections.append(f"## For {device}")
        for stage, steps in stages.items():
            table = _table(["Pass", "What it does", "Options"], (_pass_row(type(s)) for s in steps))
            sections.append(f"### To the {stage} stage\n\n{table}")
    return "\n\n".join(sections)


def marks() -> str:
    def row(mark: type[Mark]) -> list[str]:
        words = ", ".join(field.name for field in dataclasses.fields(mark))
        text = f"{mark.KEY} = #{mark.name}{f'<{words}>' if words else ''}"
        return [f"`{text}`", mark.SITE, _summary(mark)]

    return _table(["Mark", "On", "Meaning"], map(row, MARKS))


_LISTS = {
    "functions": functions,
    "library calls": lambda: _names(_LIBRARY_CALLS),
    "marks": marks,
    "ops": ops,
    "passes": passes,
}


def updated(text: str) -> str:
    return _LIST.sub(lambda match: f"{match[1]}{_LISTS[match[2]]()}\n{match[3]}", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(updated(page.read_text(encoding="utf-8")), encoding="utf-8")
