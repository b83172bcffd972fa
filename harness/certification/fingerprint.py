"""What identifies a case's inputs and its float model's outputs, on any machine.

Lists store these figures, so a change here needs a new list format.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.core.values import Array, Value, Values
from harness.judging.bundle import FORWARD, InputSet, Reference

_PROJECTIONS = 3
# PyTorch's own rounding differs between processors. These are shares of the outputs' norm.
_TOLERANCE, _TOLERANCE_OF_16_BITS = 2e-3, 2e-2


@dataclass(frozen=True)
class Fingerprint:
    """A digest of a case's inputs, and a few figures that sum up its float model's outputs."""

    # Of the inputs' bytes, which are reproducible, and of the outputs' dtypes and shapes.
    digest: str
    # The outputs' norm, then their sums under fixed patterns of signs.
    sketch: Sequence[float]
    tolerance: float

    def has_outputs_of(self, other: "Fingerprint") -> bool:
        """Return whether `other` has the same outputs, to within this one's tolerance."""
        limit = self.tolerance * self.sketch[0]
        return all(abs(a - b) <= limit for a, b in zip(self.sketch, other.sketch, strict=True))


def input_digest(sets: Sequence[InputSet]) -> str:
    """Hash the calls, their inputs, and the dtypes and shapes of the float model's outputs."""
    digest = hashlib.sha256()
    for input_set in sets:
        kinds = (input_set.in_range, _kinds(input_set.inputs), _kinds(_model(input_set)))
        digest.update(repr(kinds).encode())
        # Only where they are not the defaults, which keeps the digests of list 1.
        if input_set.method != FORWARD or input_set.continues:
            digest.update(repr((input_set.method, input_set.continues)).encode())
        for value in input_set.inputs:
            digest.update(value.array.tobytes())
    return digest.hexdigest()[:16]


def fingerprint(sets: Sequence[InputSet]) -> Fingerprint:
    """Work out the fingerprint of a case from its input sets."""
    outputs = [value for input_set in sets for value in _model(input_set)]
    flat = np.concatenate([_squashed(value) for value in outputs])
    sums = [float(flat @ _signs(number, flat.size)) for number in range(_PROJECTIONS)]
    narrow = any(value.spec.dtype in ("float16", "bfloat16") for value in outputs)
    return Fingerprint(
        input_digest(sets),
        [rounded(figure, 5) for figure in (math.sqrt(flat @ flat), *sums)],
        _TOLERANCE_OF_16_BITS if narrow else _TOLERANCE,
    )


def total_bound(sets: Sequence[InputSet]) -> float:
    """Return the sum of the errors that the float rule permits over all of `sets`."""
    stored = (input_set.references.get(Reference.BOUND, ()) for input_set in sets)
    bounds = [_real(value) for values in stored for value in values]
    # Capped, so that one element near a pole cannot hide a change to all the others.
    return sum(float(np.minimum(np.abs(bound[np.isfinite(bound)]), 1).sum()) for bound in bounds)


def total_pytorch_error(sets: Sequence[InputSet]) -> float:
    """Return the sum of PyTorch's own errors, of which float_deep permits a multiple."""
    stored = (input_set.references.get(Reference.PYTORCH_ERROR, ()) for input_set in sets)
    return sum(float(np.abs(_real(value)).sum()) for values in stored for value in values)


def rounded(number: float, digits: int) -> float:
    """Round `number` to `digits` significant digits."""
    return float(f"{number:.{digits}g}")


def _model(input_set: InputSet) -> Values:
    return input_set.references.get(Reference.FLOAT_MODEL, input_set.expected)


def _kinds(values: Values) -> list[tuple[str, tuple[int, ...]]]:
    return [(value.spec.dtype, value.spec.shape) for value in values]


def _real(value: Value) -> Array:
    flat = value.array.ravel()
    return (np.concatenate([flat.real, flat.imag]) if flat.dtype.kind == "c" else flat).astype("f8")


def _squashed(value: Value) -> Array:
    """Compress the values' range, so that a few huge ones do not drown the rest."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.arcsinh(np.nan_to_num(_real(value), nan=1, posinf=2, neginf=-2)))


def _signs(number: int, count: int) -> Array:
    """Draw `count` signs from a hash, since NumPy does not promise to keep its random streams."""
    drawn = np.frombuffer(hashlib.shake_128(bytes([number])).digest(count), np.uint8)
    return np.where(drawn & 1, 1.0, -1.0)
