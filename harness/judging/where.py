"""Says where in a tensor the errors lie."""

import numpy as np

from harness.core.values import Array

_EXAMPLES = 3
_MOST_INDICES_LISTED = 6


def locate(wrong: Array, actual: Array, reference: Array, error: Array | None = None) -> str:
    """Describe the count and extent of the `wrong` elements, and the worst of them by `error`."""
    wrong = np.asarray(wrong)
    places = np.flatnonzero(wrong)
    if error is not None:
        size = np.abs(np.asarray(error, np.float64).ravel()[places])
        places = places[np.argsort(-size, kind="stable")]
    extent = ", ".join(_extent(wrong, axis) for axis in range(wrong.ndim))
    lines = [f"{places.size} of {wrong.size} elements, within [{extent}] of {list(wrong.shape)}:"]
    for place in places[:_EXAMPLES]:
        index = tuple(int(position) for position in np.unravel_index(place, wrong.shape))
        got, wanted = _number(actual[index]), _number(reference[index])
        lines.append(f"  at {list(index)}: got {got}, expected {wanted}")
    return "\n".join(lines)


def _extent(wrong: Array, axis: int) -> str:
    others = tuple(other for other in range(wrong.ndim) if other != axis)
    indices = np.flatnonzero(wrong.any(axis=others))
    if indices.size == wrong.shape[axis]:
        return ":"
    if indices.size <= _MOST_INDICES_LISTED:
        return "|".join(map(str, indices))
    return f"{indices[0]}:{indices[-1] + 1}"


def _number(element: Array) -> str:
    number = element.item()
    return f"{number:.9g}" if isinstance(number, float | complex) else str(number)
