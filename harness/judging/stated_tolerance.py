"""A test's own `atol`, `rtol` and `qtol`. Outputs must meet them as well as their rule."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from harness.core.stored import Record
from harness.judging.compare import Comparison, Figures, Sample, widened
from harness.judging.compare.samples import equal
from harness.judging.error_map import Spread
from harness.judging.where import locate

# What messages and a result's `errors` call the comparison.
STATED_TOLERANCE = "test's tolerance"

_ROUNDINGS = 2 * float(np.finfo(np.float32).eps)

_Size = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class StatedTolerance(Record):
    """Each element may be off by `atol`, plus `rtol` times its reference, plus `qtol` steps."""

    atol: _Size
    rtol: _Size
    qtol: _Size

    def __str__(self) -> str:
        return f"atol={self.atol:g}, rtol={self.rtol:g}, qtol={self.qtol:g}"


def compare_stated(stated: Sequence[tuple[Sample, StatedTolerance]], step: float) -> Comparison:
    """Hold one output of each input set to that set's tolerance.

    Args:
        stated: Each sample, which must be well formed, with its tolerance.
        step: The output's scale, or 0 if it is not quantized.
    """
    problem = spread = None
    figures: Figures = {"max_abs": 0.0, "max_share_of_bound": 0.0}
    for sample, own in stated:
        got, wanted = widened(sample.actual), widened(sample.reference)
        with np.errstate(all="ignore"):
            same = equal(got, wanted)
            error = np.where(same, 0, np.abs(got - wanted))
            allowed = own.atol + own.qtol * step + own.rtol * np.abs(wanted)
            if step:
                # A difference of whole steps carries the roundings of both dequantized values.
                allowed = allowed + own.qtol * _ROUNDINGS * (np.abs(wanted) + step)
            shares = np.nan_to_num(np.where(same, 0, error / allowed), nan=np.inf, posinf=np.inf)
        for name, values in (("max_abs", error), ("max_share_of_bound", shares)):
            figures[name] = max(figures[name], float(values.max(initial=0)))
        if problem is None and (shares > 1).any():
            problem = f"{sample.label}: beyond {own} in {locate(shares > 1, got, wanted, shares)}"
            spread = Spread(sample.label, shares, "times the tolerance")
    return Comparison(problem, figures, spread)
