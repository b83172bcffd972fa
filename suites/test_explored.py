"""Failures that `etconform explore` found, each in its plainest form."""

import torch
from torch import nn

from harness import Case, Input, suite
from harness.suites.parts import Function

IMAGE = Input((1, 6, 4, 9))
NHWC_IMAGE = Input((1, 6, 4, 9), channels_last=True)

LAYOUTS = [
    Case("add_mixed_layouts", lambda: Function(torch.add), [NHWC_IMAGE, IMAGE], needs=["add"]),
    Case("mul_mixed_layouts", lambda: Function(torch.mul), [NHWC_IMAGE, IMAGE], needs=["mul"]),
    Case(
        "cat_nhwc",
        lambda: Function(lambda x, y: torch.cat([x, y])),
        [NHWC_IMAGE, NHWC_IMAGE],
        needs=["cat"],
    ),
    Case("linear_nhwc", lambda: nn.Linear(9, 5), [NHWC_IMAGE], needs=["linear"]),
]

SPLIT_KERNELS = [
    Case(
        "conv1d_grouped_batch",
        lambda: nn.Conv1d(6, 4, 3, padding=1, groups=2),
        [Input((2, 6, 9))],
        needs=["conv1d"],
    ),
    Case(
        "conv2d_grouped_batch",
        lambda: nn.Conv2d(6, 4, 3, padding=1, groups=2),
        [Input((2, 6, 4, 9))],
        needs=["conv2d"],
    ),
    Case(
        "conv2d_padded_stride_4",
        lambda: nn.Conv2d(4, 4, 4, stride=(1, 4), padding=(0, 1)),
        [Input((1, 4, 5, 13))],
        needs=["conv2d", "wide_stride"],
    ),
    Case(
        "conv2d_padded_stride_and_dilation_3",
        lambda: nn.Conv2d(2, 2, 3, stride=3, padding=1, dilation=3),
        [Input((1, 2, 13, 13))],
        needs=["conv2d"],
    ),
    Case(
        "conv2d_stride_wider_than_kernel",
        lambda: nn.Sequential(nn.Conv2d(8, 8, 1), nn.Conv2d(8, 16, 1, stride=2)),
        [Input((1, 8, 19, 19))],
        needs=["conv2d"],
    ),
    Case(
        "avg_pool_padded_batch",
        lambda: nn.AvgPool2d(4, padding=1, count_include_pad=False),
        [Input((2, 17, 10, 2))],
        needs=["avg_pool2d", "wide_stride"],
    ),
]

SLICED_PRODUCTS = [
    Case(
        "matmul_two_heads",
        lambda: Function(lambda x: x[0] @ x[1].transpose(2, 3)),
        [Input((2, 1, 2, 6, 4))],
        needs=["bmm", "select"],
    ),
    Case(
        "matmul_of_column_slices",
        lambda: Function(lambda x: x[..., :32] @ x[..., 32:64].transpose(1, 2)),
        [Input((1, 8, 96))],
        needs=["bmm", "expand", "slice"],
    ),
]

CHAINS = [
    Case(
        "conv2d_branches",
        lambda: Function(
            lambda point, window, x: (point(x), window(x)), nn.Conv2d(4, 8, 1), nn.Conv2d(4, 8, 3)
        ),
        [Input((1, 4, 6, 7))],
        needs=["conv2d"],
    ),
    Case("relu_neg", lambda: Function(lambda x: -x.relu()), [IMAGE], needs=["relu", "neg"]),
    Case(
        "conv2d_linear",
        lambda: nn.Sequential(nn.Conv2d(32, 32, 1, stride=2, bias=False), nn.Linear(4, 4)),
        [Input((1, 32, 6, 7))],
        needs=["conv2d", "linear"],
    ),
]


def batch_norm_of_small_variance() -> nn.Module:
    """Build a batch norm whose running variance is well below one."""
    norm = nn.BatchNorm2d(6)
    norm.get_buffer("running_var").uniform_(0.1, 0.3)
    return norm


# A small variance lies where the reciprocal square root curves most.
NORMS = [
    Case(
        "layer_norm_small_variance",
        lambda: nn.LayerNorm(20, elementwise_affine=False),
        [Input((16, 20), low=-1, high=1)],
        tier="full",
        needs=["layer_norm"],
    ),
    Case(
        "batch_norm_small_variance",
        batch_norm_of_small_variance,
        [Input((1, 6, 4, 9), low=-1, high=1)],
        tier="full",
        needs=["batch_norm"],
    ),
]

INTEGERS = [
    Case(
        "floor_divide_int32",
        lambda: Function(torch.floor_divide),
        [
            Input((6, 9), dtype=torch.int32, low=-7, high=-2),
            Input((6, 9), dtype=torch.int32, low=1, high=4),
        ],
        needs=["floor_divide", "dtype_int32"],
        # The U55 has no cast from int32, and the values are what this case is about.
        on_cpu=["dim_order_ops._to_dim_order_copy", "quantized_decomposed"],
    ),
]

test_explored = suite([*LAYOUTS, *SPLIT_KERNELS, *SLICED_PRODUCTS, *CHAINS, *NORMS, *INTEGERS])
