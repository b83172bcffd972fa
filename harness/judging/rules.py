"""The one table of comparison rules. A case may name a rule; it never carries a number.

At the limits given here, every rule must reject each fault that tests/judging/test_rules.py plants,
but for quantization_noise, which cannot see one that is smaller than the noise.
Bundles store the names, so a name is never removed.
"""

from dataclasses import dataclass, replace

from harness.core.errors import UsageError, choices


@dataclass(frozen=True, kw_only=True)
class Rule:
    """How close an output must be to its reference. Each subclass is one way to compare."""

    name: str
    reason: str
    # How far the quantized graph may be from the float model: RMS error over RMS value.
    max_quantization_noise: float = 0.1


@dataclass(frozen=True, kw_only=True)
class Exact(Rule):
    """Every element is equal."""


@dataclass(frozen=True, kw_only=True)
class QuantizedRule(Rule):
    """Quantized values, compared as integers."""

    max_steps: int
    # Of the signed error, so that an offset fails where scattered rounding passes.
    max_mean: float
    max_share_differing: float
    # Needed only where max_steps is wide enough to hide a wrong scale.
    max_gain_error: float | None = None


@dataclass(frozen=True, kw_only=True)
class Bounded(Rule):
    """Floats, each within its own bound of a float64 reference."""

    # Bounds are for the worst element. Rounding uses little of them on average; a fault does not.
    max_mean_share_of_bound: float
    # For 32 bits and more. The bounds of a deep, dynamically quantized graph could hide these.
    max_gain_error: float
    max_relative_rms: float


@dataclass(frozen=True, kw_only=True)
class Tolerance(Rule):
    """Floats, each within the `TOLERANCES` of its dtype. It needs no graph."""

    # For 32 bits and more. The absolute tolerance could hide these in small outputs.
    max_gain_error: float
    max_relative_rms: float


@dataclass(frozen=True, kw_only=True)
class NoiseRule(Rule):
    """A quantized program, against a reference that was not quantized as the program was.

    An error beyond `max_quantization_noise` is a mismatch. A smaller one that misses another limit
    is inconclusive, since quantization could explain it.
    """

    max_passing_noise: float = 0.1
    # The largest error over the largest value, and the RMS error over the standard deviation.
    max_share_of_peak: float = 0.25
    max_share_of_spread: float = 0.5
    # Whether a pass needs the limits of quantized_deep, or of close, in place of those three.
    needs_fixed_limits: bool = False


@dataclass(frozen=True, kw_only=True)
class DeepBounded(Bounded):
    """Floats within their bounds, whose RMS error is also not far above PyTorch's own."""

    max_times_pytorch_error: float


EXACT = Exact(name="exact", reason="Integers, booleans and data movement involve no rounding")
FLOAT = Bounded(
    name="float",
    reason="Sums may be taken in any order, so each rounding error is carried through the graph",
    max_mean_share_of_bound=0.25,
    max_gain_error=0.01,
    max_relative_rms=0.05,
)
FLOAT_DEEP = DeepBounded(
    name="float_deep",
    reason="Bounds grow with depth until they admit faults, and PyTorch's own error does not",
    max_mean_share_of_bound=FLOAT.max_mean_share_of_bound,
    max_gain_error=FLOAT.max_gain_error,
    max_relative_rms=FLOAT.max_relative_rms,
    max_times_pytorch_error=8,
)
QUANTIZED = QuantizedRule(
    name="quantized",
    reason="One rounding, where a fixed-point multiplier and a float one part only near a tie",
    max_steps=1,
    max_mean=0.01,
    max_share_differing=0.02,
)
QUANTIZED_TIES = QuantizedRule(
    name="quantized_ties",
    reason="Averages and sums often land on a tie, which PyTorch rounds to even and devices upward",
    max_steps=1,
    max_mean=0.3,
    max_share_differing=0.3,
)
QUANTIZED_CHAIN = QuantizedRule(
    name="quantized_chain",
    reason="Up to four roundings in a row: a step of difference in one layer reaches the next",
    max_steps=3,
    max_mean=0.1,
    max_share_differing=0.25,
    max_gain_error=0.01,
    max_quantization_noise=0.15,
)
QUANTIZED_DEEP = QuantizedRule(
    name="quantized_deep",
    reason="In a whole network the differences spread to most elements, but stay small and centred",
    max_steps=8,
    max_mean=0.3,
    max_share_differing=0.9,
    max_gain_error=0.01,
    max_quantization_noise=0.35,
)
# No case can name it. Bundles that were stored under it are still judged by it.
QUANTIZED_SWAYING = replace(
    QUANTIZED_DEEP,
    name="quantized_swaying",
    reason="PyTorch itself misses quantized_deep on this graph when its roundings are nudged",
)
QUANTIZED_16 = QuantizedRule(
    name="quantized_16",
    reason="16-bit results are rescaled by a 15-bit multiplier, which alone is worth half a step",
    max_steps=1,
    max_mean=0.3,
    max_share_differing=0.5,
)
QUANTIZED_16_CHAIN = QuantizedRule(
    name="quantized_16_chain",
    reason="Many 16-bit elements are a step off after each layer, and the next layer sums them",
    max_steps=8,
    max_mean=0.5,
    max_share_differing=0.9,
    max_gain_error=0.001,
    max_quantization_noise=0.15,
)
CLOSE = Tolerance(
    name="close",
    reason="Without the graph no error can be bounded, so PyTorch's own default tolerances hold",
    max_gain_error=FLOAT.max_gain_error,
    max_relative_rms=FLOAT.max_relative_rms,
)
QUANTIZATION_NOISE = NoiseRule(
    name="quantization_noise",
    reason="The quantized graph is not known, so the device can only be held to the float model",
    max_quantization_noise=QUANTIZED_DEEP.max_quantization_noise,
)
QUANTIZED_OR_NOISY = replace(
    QUANTIZATION_NOISE,
    name="quantized_or_noisy",
    reason="The expected outputs may be the float model's, which a sound program need not meet",
    needs_fixed_limits=True,
)

RULES = {rule.name: rule for rule in list(globals().values()) if isinstance(rule, Rule)}

# How many roundings, each of half the dtype's epsilon, one float operation may cost for each unit
# of size. Kernels for wide types trade a few bits for speed; narrow ones have none to spare.
ROUNDINGS_ALLOWED = {"float64": 16, "float32": 8, "float16": 2, "bfloat16": 1}
# The relative and the absolute tolerance of torch.testing.assert_close. Other dtypes get none.
TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex64": (1.3e-6, 1e-5),
    "complex128": (1e-7, 1e-7),
}
# The limit on quantization noise after weights of 4 bits. Normally distributed ones span about 8
# standard deviations in 15 steps, so one layer of them has 15%, and four in a row 30%.
NOISE_OF_NARROW_WEIGHTS = QUANTIZED_DEEP.max_quantization_noise
# PyTorch's own error is measured over this many runs that each round otherwise.
RERUNS = 8
# Without its layers, a deep network's outputs accuse a device only if they are this many times as
# far from the quantized graph's as those are from the float model's. Two independent roundings of
# one network are 1.4 times as far apart.
TIMES_THE_NOISE = 2.0
# A bundle under quantized_swaying holds this many runs, in which PyTorch's roundings were nudged.
NUDGED_RUNS = 12
# Under quantized_swaying: the largest error and the share that differs, over the worst run's.
SWAY_HEADROOM = 1.5
# The mean and the gain error, in standard deviations of the runs'.
SWAY_DEVIATIONS = 4
# Where float outputs follow quantized values: how many steps each of those may be off.
STEPS_AFTER_STATIC_QUANTIZE = 1.0
# Some errors either do not happen or happen in full: a dynamically quantized value near a tie
# flips, or a subnormal one becomes zero. A bound holds this many times such an error, so that it
# stays within the quarter of a bound that the float rule allows on average.
WEIGHT_OF_A_JUMP = 4.0


def rule_named(name: str) -> Rule:
    """Return the rule called `name`. Raises UsageError if there is none."""
    if name not in RULES:
        raise UsageError(f"There is no rule '{name}'. {choices(name, RULES)}")
    return RULES[name]


def rule_to_choose(name: str) -> Rule:
    """Return the rule that a case or a command names. Raises UsageError if it may not name it."""
    if name == QUANTIZED_SWAYING.name:
        raise UsageError(
            f"The rule '{name}' can no longer be chosen. Name no rule, and a deep network is "
            "judged layer by layer"
        )
    if name not in RULES:
        offered = [own for own in RULES if own != QUANTIZED_SWAYING.name]
        raise UsageError(f"There is no rule '{name}'. {choices(name, offered)}")
    return RULES[name]
