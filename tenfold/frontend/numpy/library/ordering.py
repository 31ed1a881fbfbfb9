"""The shapes that sorting, searching, order statistics, products and histograms give."""

import math

from tenfold.frontend.numpy.library.rules import Call, Extents, Samples, UpTo, replaced, rule
from tenfold.frontend.numpy.sizing import as_axes
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.trace import refuse
from tenfold.pytree import leaves_of, map_leaves


def _first_element(samples: Samples) -> Samples:
    return {"kth": map_leaves(lambda kth: kth * 0, samples["kth"])}


@rule("numpy", "sort argsort cumprod")
@rule("numpy", "partition argpartition", _first_element)
def _rearranged(call: Call) -> list[Extents]:
    shape = call.shape()
    return [shape if len(call.sampled[0]) == len(shape) else (math.prod(shape),)]


@rule("numpy", "lexsort")
def _like_a_key(call: Call) -> list[Extents]:
    return [call.shape()[1:]]


@rule("numpy", "digitize isin")
def _like_the_elements(call: Call) -> list[Extents]:
    return [call.shape()]


@rule("numpy", "searchsorted")
def _like_the_values(call: Call) -> list[Extents]:
    return [call.shape("v")]


@rule("numpy", "prod median nanmedian percentile nanpercentile quantile nanquantile")
def _reduced(call: Call) -> list[Extents] | None:
    shape, quantiles = call.shape(), call.shape("q")
    if 0 in shape or len(quantiles) > 1:  # here the nan variants have shapes of their own
        return None
    axis = tuple(call["axis"]) if type(call["axis"]) is list else call["axis"]
    axes, keeps = as_axes(axis, len(shape)), len(call.sampled[0]) - len(quantiles)
    if keeps == len(shape):
        return [(*quantiles, *(1 if axis in axes else n for axis, n in enumerate(shape)))]
    return [(*quantiles, *(n for axis, n in enumerate(shape) if axis not in axes))]


@rule("numpy", "histogram histogram2d histogramdd histogram_bin_edges")
def _like_the_bins(call: Call) -> list[Extents] | None:
    bins = call["bins"]
    if isinstance(bins, str):
        refuse(
            f"with bins={bins!r}, the number of bins depends on the data",
            "Give their number, or their edges.",
        )
    if "a" in call.arguments and isinstance(bins, TracedArray):
        (edges,) = call.shape("bins")
        return [(edges - 1,), (edges,)][-len(call.sampled) :]
    arrays = (leaf for leaf in leaves_of(bins) if isinstance(leaf, TracedArray))
    is_known = all(type(n) is int for array in arrays for n in array.layout.shape)
    # Each column of `sample` is an axis of the result.
    return list(call.sampled) if is_known and "sample" not in call.arguments else None


@rule("numpy", "unique")
def _distinct(call: Call) -> list[Extents]:
    shape, axis = call.shape(), call["axis"]
    count = math.prod(shape) if axis is None else shape[axis]
    found: Extents = (UpTo(count),)
    return [
        found if axis is None else replaced(shape, axis, UpTo(count)),
        *[found] * bool(call["return_index"]),
        *[shape if axis is None else (count,)] * bool(call["return_inverse"]),
        *[found] * bool(call["return_counts"]),
    ]
