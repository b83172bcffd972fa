"""The forms in which programs ship: integer inputs and outputs, and weights in a data file."""

from torch import nn

from harness import Case, Input, suite
from harness.suites.parts import Function
from harness.suites.stateful import CHANNELS, StreamingConv

IMAGE, ROWS, WIDE_ROWS = Input((1, 4, 6, 7)), Input((5, 8)), Input((5, 8), low=-20, high=5)


def conv() -> nn.Module:
    """Build a plain convolution."""
    return nn.Conv2d(4, 6, 3)


def two_layers() -> nn.Module:
    """Build two layers of one shape, so that either's weights would fit in the other's place."""
    return Function(lambda first, second, x: second(first(x)), nn.Linear(8, 8), nn.Linear(8, 8))


def two_heads() -> nn.Module:
    """Build a module whose two inputs and two outputs all get different scales."""
    return Function(lambda one, other, x, y: (one(x), other(y)), nn.Linear(8, 3), nn.Linear(8, 4))


test_integer_io = suite(
    [
        Case("integer_conv2d", conv, [IMAGE], quantized_io=True, on_variants=True),
        Case("integer_two_each_way", two_heads, [ROWS, WIDE_ROWS], quantized_io=True),
        Case("integer_streaming", StreamingConv, [Input((1, CHANNELS, 16))], quantized_io=True),
    ],
    targets=["xnnpack_int8", "tosa_int", "u[0-9]*"],
)

test_data_file = suite(
    [
        Case("data_file_conv2d", conv, [IMAGE], data_file=True),
        Case("data_file_two_layers", two_layers, [ROWS], data_file=True),
    ],
    targets=["cpu", "portable", "xnnpack*"],
)
