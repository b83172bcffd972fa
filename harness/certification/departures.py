"""Holds a bundle to its entry in the list, so that it cannot bring easier terms of its own."""

import numpy as np

from harness.certification.fingerprint import (
    fingerprint,
    input_digest,
    total_bound,
    total_pytorch_error,
)
from harness.certification.must_pass import Listed, Terms
from harness.core.values import Spec, is_inexact
from harness.judging.bundle import Bundle, OutputRule, Reference
from harness.judging.rules import (
    EXACT,
    FLOAT,
    FLOAT_DEEP,
    QUANTIZED_SWAYING,
    Exact,
    QuantizedRule,
    Rule,
)

# Another release of the quantizer may move a scale, and the bounds with it, by this factor.
_SLACK = 1.25
# PyTorch's own error depends on the processor, by up to this factor.
_ERROR_SLACK = 3
# A finer scale is stricter, until dividing by it overflows. Zero points fit in 32 bits.
_FINEST, _LARGEST_ZERO_POINT = 2.0**-10, 2**32


def departure(listed: Listed, bundle: Bundle, *, in_profile: bool = False) -> str | None:
    """Return the first way in which `bundle` is not on the list's terms, if there is one."""
    if bundle.expected_from is not None:
        return "swapped reference: its expected outputs are not those of the lowered graph"
    if listed.fingerprint is None:
        return None
    # First, since it shows that the tensors are no larger than the list's.
    if input_digest(bundle.sets) != listed.fingerprint.digest:
        return "changed case: its inputs, or its outputs' dtypes or shapes, are not the list's"
    if not listed.fingerprint.has_outputs_of(fingerprint(bundle.sets)):
        return "swapped reference: the float model's outputs are not the list's"
    problem = listed.terms and _loosening(listed.terms, bundle, in_profile)
    return f"loosened rule: {problem}" if problem else None


def _loosening(terms: Terms, bundle: Bundle, in_profile: bool) -> str | None:
    references = [input_set.references for input_set in bundle.sets]
    if any((Reference.FLOAT_MODEL in stored) != terms.quantized for stored in references):
        return f"the list has it as a {'quantized' if terms.quantized else 'float'} program"
    # A profile asks for no TOSA graph, but a vendor's back end may have one.
    if bundle.tosa_rule != terms.tosa_rule and not (in_profile and bundle.tosa_rule == EXACT.name):
        return (
            f"against the TOSA graph it has '{bundle.tosa_rule or 'none'}', "
            f"and the list '{terms.tosa_rule or 'none'}'"
        )
    first_sets = (next(x for x in bundle.sets if x.method == method) for method in bundle.methods)
    expected = [value for input_set in first_sets for value in input_set.expected]
    outputs = zip(bundle.all_rules, terms.outputs, expected, strict=True)
    for number, (used, (name, scale), value) in enumerate(outputs):
        if not _is_as_strict(bundle.rule(used.name), bundle.rule(name)):
            return f"output {number} has '{used.name}', and the list '{name}'"
        if not _has_listed_scale(used, scale, value.spec):
            return f"output {number} has the grid {used.grid}, and the list the scale {scale}"
    bounds = [value for stored in references for value in stored.get(Reference.BOUND, ())]
    for bound in (value.array for value in bounds if value.data):
        if bound.dtype != np.float64 or np.signbit(bound[np.isfinite(bound)]).any():
            return "its error bounds are not all positive float64 values"
    if not (total := total_bound(bundle.sets)) <= _SLACK * terms.total_bound:
        return f"its error bounds add up to {total:.3g}, and the list's to {terms.total_bound:.3g}"
    total, listed = total_pytorch_error(bundle.sets), terms.total_pytorch_error
    if listed and not total <= _ERROR_SLACK * listed:
        return f"it gives PyTorch's own error as {total:.2g}, and the list as {listed:.2g}"
    return None


def _is_as_strict(used: Rule, listed: Rule) -> bool:
    adds_a_limit = (used.name, listed.name) == (FLOAT_DEEP.name, FLOAT.name)
    if used == listed or adds_a_limit or isinstance(used, Exact):
        return True
    # Its limits come from the bundle's own references.
    if used.name == QUANTIZED_SWAYING.name:
        return False
    limits = ("max_steps", "max_mean", "max_share_differing", "max_quantization_noise")
    both_quantized = isinstance(used, QuantizedRule) and isinstance(listed, QuantizedRule)
    return both_quantized and all(
        getattr(used, limit) <= getattr(listed, limit) for limit in limits
    )


def _has_listed_scale(used: OutputRule, scale: float | None, spec: Spec) -> bool:
    if used.grid is None or scale is None:
        return used.grid is None
    if abs(used.grid.zero_point) > _LARGEST_ZERO_POINT:
        return False
    ratio = used.grid.scale / scale
    # A scale of 1 marks integers that the module itself returns.
    is_calibrated = is_inexact(spec.dtype) or scale != 1
    return _FINEST <= ratio <= _SLACK if is_calibrated else ratio == 1
