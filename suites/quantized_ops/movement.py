"""Operators that move, join, pad or resize tensors."""

import torch
from torch.nn import functional as fn

from harness import Input
from harness.core.verdicts import Failure, Stage, Verdict
from harness.programs.pte import read_methods
from harness.suites.quantized_ops.common import (
    EVEN_IMAGE,
    IMAGE,
    NHWC_IMAGE,
    ROWS,
    STRONG,
    full,
    op,
)
from harness.testing.chain import Chain

# On the scale of STRONG, this still spans 25 steps. An input of 0.02 at most would be all zeros.
TENTH = Input((5, 24), low=-8, high=10)


def keeping_channels_last(chain: Chain) -> None:
    """Require the program to take its input in the layout that it was exported with.

    Inputs are fed in whatever layout a program states, so its outputs cannot show a lost one.
    """
    program = chain.export().to_edge().partition().to_executorch().program
    order = read_methods(program)["forward"].inputs[0].spec.dim_order
    if order != (0, 2, 3, 1):
        message = f"The program takes a channels-last input in the dim order {order}"
        raise Failure(Verdict.LOWERING_ERROR, message, stage=Stage.TO_EXECUTORCH)


CASES = [
    op("cat", "cat", lambda x, y: torch.cat([x, y], 1), IMAGE, Input((1, 3, 9, 11))),
    full("cat_unequal_scales", "cat", lambda x, y: torch.cat([x, y]), STRONG, TENTH),
    full("cat_empty", "cat", lambda x, y, z: torch.cat([x, y, z]), ROWS, Input((0, 24)), ROWS),
    op("slice", "slice", lambda x: x[:, 1:5, :, 2:-1], IMAGE),
    op("slice_from_the_end", "slice", lambda x: x[:, -7:-2], ROWS),
    op("pad", "pad", lambda x: fn.pad(x, (1, 2, 0, 1), value=0.5), IMAGE),
    op(
        "pad_nhwc",
        "pad",
        lambda x: fn.pad(x, (1, 2, 0, 1), value=0.5),
        Input((1, 3, 4, 5), channels_last=True),
    ),
    op("input_stays_nhwc", "cpu_kernel", torch.relu, NHWC_IMAGE, stages=keeping_channels_last),
    op("permute", "permute", lambda x: x.permute(0, 3, 1, 2).contiguous(), IMAGE),
    full("reshape", "reshape", lambda x: x.reshape(2, 1, 60), ROWS),
    op(
        "resize_nearest",
        "upsample_nearest2d",
        lambda x: fn.interpolate(x, scale_factor=2),
        EVEN_IMAGE,
    ),
    op(
        "resize_bilinear",
        "upsample_bilinear2d",
        lambda x: fn.interpolate(x, scale_factor=2, mode="bilinear"),
        EVEN_IMAGE,
    ),
]
