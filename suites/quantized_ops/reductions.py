"""Norms and reductions."""

from torch import nn

from harness import Input
from harness.suites.parts import trained_norm
from harness.suites.quantized_ops.common import IMAGE, ROWS, full, layer, op

CASES = [
    layer("layer_norm", "layer_norm", lambda: trained_norm(nn.LayerNorm(24)), ROWS),
    layer(
        "layer_norm_large_epsilon",
        "layer_norm",
        lambda: trained_norm(nn.LayerNorm(24, eps=0.5)),
        ROWS,
    ),
    layer("group_norm", "group_norm", lambda: trained_norm(nn.GroupNorm(2, 6)), IMAGE, tier="full"),
    op("sum", "sum", lambda x: x.sum(-1), Input((40, 6))),
    full("mean", "mean", lambda x: x.mean((2, 3), keepdim=True), Input((2, 20, 2, 3))),
    op("amax", "amax", lambda x: x.amax(-1), Input((40, 3))),
]
