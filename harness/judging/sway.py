"""The limits for a quantized graph that cannot meet `quantized_deep` against itself.

In a trained network one rounding that falls the other way moves many in the next layer. PyTorch
shows how far that goes when it is run several times with its roundings nudged. No device has a say.
"""

import dataclasses
import math

import numpy as np

from harness.core.values import Array
from harness.judging.rules import SWAY_DEVIATIONS, SWAY_HEADROOM, QuantizedRule


def swayed(rule: QuantizedRule, errors: Array, signal: Array) -> QuantizedRule:
    """Widen `rule` to cover the `errors` of the nudged runs. No limit becomes tighter.

    `errors` has a row for each run. It and `signal`, the reference, are in steps.
    """
    if not (errors.size and np.isfinite(errors).all() and np.isfinite(signal).all()):
        return rule
    gains = errors @ signal / max(float(signal @ signal), 1.0)
    share = float(np.count_nonzero(errors, axis=1).max()) / signal.size
    return dataclasses.replace(
        rule,
        max_steps=max(rule.max_steps, math.ceil(SWAY_HEADROOM * np.abs(errors).max())),
        max_share_differing=max(rule.max_share_differing, min(SWAY_HEADROOM * share, 1.0)),
        max_mean=max(rule.max_mean, round(SWAY_DEVIATIONS * _rms(errors.mean(axis=1)), 2)),
        max_gain_error=max(rule.max_gain_error or 0.0, SWAY_DEVIATIONS * _rms(gains)),
    )


def _rms(values: Array) -> float:
    return math.sqrt(np.square(values).mean())
