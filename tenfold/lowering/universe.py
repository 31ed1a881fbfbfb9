"""What tenfold adds to every xDSL tool, through the `xdsl.universe` entry point."""

from collections.abc import Callable
from typing import TypeVar

from xdsl.universe import Universe

from tenfold.dialect import Tenfold
from tenfold.lowering.pipelines import cpu_pipeline, cuda_pipeline

T = TypeVar("T")


def _factory(made: T) -> Callable[[], T]:
    return lambda: made


_PIPELINES = cpu_pipeline(), cuda_pipeline(has_blas=True)
_PASSES = [
    p
    for pipeline in _PIPELINES
    for p in pipeline.fuse + pipeline.generalize + pipeline.lower + pipeline.target
]

UNIVERSE = Universe(
    all_dialects={Tenfold.name: _factory(Tenfold)},
    all_passes={p.name: _factory(type(p)) for p in _PASSES},
)
