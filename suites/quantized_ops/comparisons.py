"""Comparisons, and selection by them."""

import torch

from harness import Input
from harness.suites.quantized_ops.common import ROWS, full, op

CASES = [
    op("greater", "gt", torch.gt, ROWS, ROWS),
    full("greater_or_equal", "ge", torch.ge, ROWS, Input((1, 24))),
    full("equal", "eq", torch.eq, ROWS, ROWS),
    op("where", "where gt", lambda x, y: torch.where(x > y, x, -y), ROWS, ROWS, tier="full"),
]
