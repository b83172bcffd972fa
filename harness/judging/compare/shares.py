"""Each float element's error as a share of its bound, worked out in pieces to save memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from harness.core.values import Array, Value
from harness.judging import totals
from harness.judging.compare.errors import SetErrors, pool, without_repeats
from harness.judging.compare.samples import Sample, widened
from harness.judging.repeats import clamp_bounds, part_numbers, without_clamped
from harness.judging.totals import ErrorTotals, pieces

# Each part takes a pass over the whole output, so their number must not grow with its size.
_MOST_PARTS = 64


def sample_pieces(sample: Sample) -> Iterator[Sample]:
    """Yield a sample in short pieces, with the references of the float rule."""
    for parts in zip(*map(pieces, _values(sample)), strict=True):
        yield Sample(sample.label, *parts)


def error_totals(sample: Sample) -> ErrorTotals:
    """Sum up a sample's errors against its bounds."""
    parts = map(_shares, sample_pieces(sample))
    return ErrorTotals.joined(ErrorTotals.of(x.actual, x.reference, x.error) for x in parts)


def shares_of_bound(sample: Sample) -> SetErrors:
    """Return the share of every element, in the shape of the output."""
    actual, start = sample.actual.array, 0
    wanted = np.empty(actual.size, np.complex128 if actual.dtype.kind == "c" else np.float64)
    shares = np.empty(actual.size)
    for piece in map(_shares, sample_pieces(sample)):
        place = slice(start, start := start + piece.error.size)
        wanted[place], shares[place] = piece.reference, piece.error
    shape = actual.shape
    return SetErrors(sample.label, actual, wanted.reshape(shape), shares.reshape(shape))


def distinct_shares(samples: Sequence[Sample]) -> Iterator[list[SetErrors]]:
    """Yield the shares of each sample without its repeats, part by part.

    Equal float64 references share a part, so that no repeat spans two parts, even across samples.
    """
    values = list(map(_values, samples))
    flat = [[value.array.reshape(-1) for value in own] for own in values]
    bounds = clamp_bounds([exact for _, _, exact, _ in flat])
    size = max(arrays[0].size for arrays in flat)
    count = min(math.ceil(size / totals.ELEMENTS_IN_A_PIECE), _MOST_PARTS) or 1
    numbers = [
        np.concatenate(
            [part_numbers(without_clamped(widened(x), bounds), count) for x in pieces(exact)]
        )
        for _, _, exact, _ in values
    ]
    for part in range(count):
        yield [
            _distinct(sample.label, arrays, np.flatnonzero(own == part), bounds, 2 * size // count)
            for sample, arrays, own in zip(samples, flat, numbers, strict=True)
        ]


def _distinct(
    label: str, arrays: Sequence[Array], places: Array, bounds: Sequence[float], most: int
) -> SetErrors:
    """Return the shares at `places` without repeats, and read at most `most` at a time."""
    found = []
    for own in np.array_split(places, places.size // max(most, 1) + 1):
        values = [Value.of(array[own]) for array in arrays]
        unrounded = without_clamped(widened(values[2]), bounds)
        found.append(without_repeats(replace(_shares(Sample(label, *values)), unrounded=unrounded)))
    return replace(without_repeats(pool(found)), label=label) if found[1:] else found[0]


def _values(sample: Sample) -> tuple[Value, Value, Value, Value]:
    if sample.float64 is None or sample.bound is None:
        raise ValueError("the float rule needs a float64 reference and a bound")
    return sample.actual, sample.reference, sample.float64, sample.bound


def _shares(sample: Sample) -> SetErrors:
    got, reference, exact, bound = map(widened, _values(sample))
    # Where float64 gives no finite value to bound, only eager PyTorch's own will do.
    bounded = np.isfinite(exact) & np.isfinite(bound)
    wanted = np.where(bounded, exact, reference)
    share = np.abs(got - wanted) / np.where(bounded, bound, 0.0)
    # Non-finite elements were matched by place already.
    settled = ~np.isfinite(got) | (got == wanted)
    return SetErrors(sample.label, got, wanted, np.where(settled, 0.0, share))
