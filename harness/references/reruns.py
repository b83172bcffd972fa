"""Measures PyTorch's own error against float64, from runs of a graph that each round otherwise.

One run is a poor measure, since its errors may happen to cancel where an output has few elements.
So the graph is run several times in its own dtypes, and each operator's result is moved at random
by up to one more rounding.
"""

import math
from typing import Any

import torch

from harness.core.values import Value
from harness.graphs import operator_classes
from harness.graphs.fx import family
from harness.graphs.tensors import leaves, map_tensors
from harness.judging import rules
from harness.judging.compare import widened
from harness.references.operator_errors import hidden_term, terms_summed, underflow
from harness.references.traced import Arithmetic, OperatorCall, Traced, is_inexact, widen

# A kernel that adds in order gains a rounding for about this many terms, and those add up in
# quadrature. PyTorch's own sums are nearly exact, while its products have much of that error.
_TERMS_OF_A_SUM, _TERMS_OF_A_PRODUCT = 4, 16


def rerun(
    call: OperatorCall,
    native: Any,
    precision: torch.dtype | None,
    arithmetic: Arithmetic,
    generator: torch.Generator,
) -> tuple[Any, ...]:
    """Return an operator's result in each rerun, or nothing if that is always `native`.

    Args:
        call: The operator, with its operands' reruns.
        native: Its result in the first run.
        precision: The dtype in which the device holds float32 results, if it is narrower.
        arithmetic: What is particular to the device's floats.
        generator: For the roundings.
    """
    name = family(call.node)
    varied = [operand for operand in call.operands if operand.reruns]
    results = [
        call.native({operand: operand.reruns[number] for operand in varied}) if varied else native
        for number in range(rules.RERUNS)
    ]
    if name in operator_classes.UNROUNDED or name == "_to":
        return tuple(results) if varied else ()
    # A normalization also returns its statistics, whose size shows how many terms each sums.
    tensors = [leaf for leaf in leaves(native) if isinstance(leaf, torch.Tensor) and leaf.numel()]
    terms = max((terms_summed(call, name, tensor) for tensor in tensors), default=0)
    terms /= _TERMS_OF_A_PRODUCT if name in operator_classes.CONTRACTIONS else _TERMS_OF_A_SUM
    roundings = math.sqrt(max(terms, 1))

    def rounded(result: torch.Tensor) -> torch.Tensor:
        if not is_inexact(result):
            return result
        held = precision if precision and result.dtype is torch.float32 else result.dtype
        reach = roundings * torch.finfo(held).eps / 2
        noise = torch.empty(result.shape, dtype=torch.promote_types(held.to_real(), torch.float32))
        noise.uniform_(-reach, reach, generator=generator)
        noise *= result.abs().nan_to_num_(0, 0).add_(hidden_term(name, held, arithmetic))
        return (result + noise).to(held).to(result.dtype)

    return tuple(map_tensors(rounded, result) for result in results)


def pytorch_error(traced: Traced, eager: Value) -> float:
    """Return PyTorch's RMS error for one output: the reruns', or its `eager` value's if larger.

    It is at least one rounding of the output, as a device that is no worse may well have.
    """
    first = torch.from_numpy(widened(eager))
    exact = torch.as_tensor(traced.wide, dtype=first.dtype)
    like = torch.empty(0, dtype=getattr(torch, eager.spec.dtype))

    def mean_square(values: torch.Tensor) -> float:
        finite = values[values.isfinite()].abs()
        return float(finite.square().sum()) / max(finite.numel(), 1)

    runs = [mean_square(widen(run) - exact) for run in traced.reruns]
    rounding = torch.finfo(like.dtype).eps / 2 * math.sqrt(mean_square(exact)) + underflow(like)
    measured = max(sum(runs) / max(len(runs), 1), mean_square(first - exact))
    return max(math.sqrt(measured), rounding)
