"""Applies one rule to one output, over all the input sets.

`dispatch` is the way in. The rules are in `quantized`, `floats` and `graph_free`.
Each check asks whether a figure is within its limit, never whether it is beyond, so NaN fails.
"""

from harness.judging.compare.dispatch import compare, is_well_formed, is_wrong_at_the_start
from harness.judging.compare.samples import Comparison, Figures, QParams, Sample, widened

__all__ = [
    "Comparison",
    "Figures",
    "QParams",
    "Sample",
    "compare",
    "is_well_formed",
    "is_wrong_at_the_start",
    "widened",
]
