"""Measures a quantized program against a reference that was not quantized as the program was."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from harness.core.values import Array
from harness.judging.rules import NoiseRule

# Fewer elements say nothing about how an output varies.
_LEAST_FOR_A_SPREAD = 8


def set_noises(errors: Sequence[Array], signals: Sequence[Array]) -> list[float]:
    """Return each input set's RMS error over its RMS signal.

    A set that is quieter than the average is measured against the average, since quantization
    noise does not shrink with the signal.
    """
    overall = _rms(np.concatenate(signals))
    return [_ratio(_rms(x), max(_rms(y), overall)) for x, y in zip(errors, signals, strict=True)]


def doubts(rule: NoiseRule, noise: float, error: Array, signal: Array) -> Iterator[str]:
    """Yield each reason why errors that quantization could explain are too large for a pass."""
    if not noise <= rule.max_passing_noise:
        limit = f"{rule.max_passing_noise:.0%}"
        yield f"the RMS error is {noise:.1%} of the signal, and a pass needs {limit}"
    peak = _ratio(float(np.abs(error).max(initial=0)), float(np.abs(signal).max(initial=0)))
    if not peak <= rule.max_share_of_peak:
        yield (
            f"one error is {peak:.0%} of the largest value, "
            f"and a pass needs {rule.max_share_of_peak:.0%}"
        )
    # Around a large mean, as after a sigmoid, even a constant output has little noise.
    spread = float(signal.std()) if signal.size >= _LEAST_FOR_A_SPREAD else 0.0
    if spread and not (share := _rms(error) / spread) <= rule.max_share_of_spread:
        yield (
            f"the RMS error is {share:.0%} of the output's standard deviation, "
            f"and a pass needs {rule.max_share_of_spread:.0%}"
        )


def _rms(values: Array) -> float:
    return float(np.linalg.norm(values)) / math.sqrt(max(values.size, 1))


def _ratio(error: float, signal: float) -> float:
    return error / signal if signal else math.inf if error else 0.0
