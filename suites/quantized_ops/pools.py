"""Pooling."""

from torch.nn import functional as fn

from harness import Input
from harness.suites.quantized_ops.common import EVEN_IMAGE, IMAGE, NHWC_IMAGE, full, op

CASES = [
    op("max_pool", "max_pool2d", lambda x: fn.max_pool2d(x, 3, 2, 1), IMAGE),
    op(
        "max_pool_unequal_axes_ceil",
        "max_pool2d",
        lambda x: fn.max_pool2d(x, (2, 3), (2, 3), ceil_mode=True),
        IMAGE,
    ),
    op(
        "avg_pool_unequal_axes",
        "avg_pool2d",
        lambda x: fn.avg_pool2d(x, (2, 3), count_include_pad=False),
        EVEN_IMAGE,
    ),
    full("max_pool_nhwc", "max_pool2d", lambda x: fn.max_pool2d(x, 2), NHWC_IMAGE),
    op(
        "avg_pool", "avg_pool2d", lambda x: fn.avg_pool2d(x, 2, count_include_pad=False), EVEN_IMAGE
    ),
    full(
        "avg_pool_padded",
        "avg_pool2d",
        lambda x: fn.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
        IMAGE,
    ),
    op("global_avg_pool", "mean", lambda x: fn.adaptive_avg_pool2d(x, 1), Input((1, 40, 3, 3))),
]
