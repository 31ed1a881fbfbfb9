"""Narrows a `Signature` to one kind of caller, so that the native entry does the work of guards.

The IR says what a program needs. It does not say whether a float comes as Python's or as NumPy's,
or on which side of the bus an array lies, since the code is the same either way.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tenfold.runtime.addresses import is_numpys_own
from tenfold.runtime.program import Input, Overlap, Signature, conflicting_pairs


def for_caller(signature: Signature, samples: Sequence[Any], *, results_on_host: bool) -> Signature:
    """The signature that takes only arguments like the samples."""
    inputs = tuple(map(_like, signature.inputs, samples))
    apart = {(overlap.first, overlap.second) for overlap in signature.overlaps}
    # Code that allows for an overlap is slower, so a call with none should get a trace of its own.
    allowed = (pair for pair in conflicting_pairs(inputs) if pair not in apart)
    more = tuple(Overlap(a, b, _share_addresses(samples[a], samples[b])) for a, b in allowed)
    overlaps = signature.overlaps + more
    return replace(signature, inputs=inputs, overlaps=overlaps, results_on_host=results_on_host)


def _like(input: Input, sample: Any) -> Input:
    if input.kind is not np.ndarray:
        return replace(input, kind=type(sample), dtype=np.asarray(sample).dtype)
    is_on_host = isinstance(sample, np.ndarray)
    return replace(
        input,
        dtype=sample.dtype,
        strides=sample.strides,  # that of an axis with one element is not in the IR
        is_on_device=not is_on_host,
        # Other memory may overlap at other addresses, which the frontend looks into.
        is_numpys_own=input.is_written and is_on_host and is_numpys_own(sample),
    )


def _share_addresses(first: Any, second: Any) -> bool:
    """Of two arrays that overlap. Two maps of one file do so at different addresses."""
    are_on_host = type(first) is type(second) is np.ndarray
    return not are_on_host or np.may_share_memory(first, second)
