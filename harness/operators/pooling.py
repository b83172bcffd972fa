"""Pooling and resampling of images."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as fn

from harness.operators.rows import X, at_least, aten, overload
from harness.traits.operators import Operand, Operator

_WINDOW = {"kernel_size": (2, 3)}
_GEOMETRY: dict[str, dict[str, Any]] = {
    "stride": {"stride": (1, 2)},
    "padding": {"padding": 1},
    "ceil_mode": {"ceil_mode": True, "padding": 1},
}
_SIZES: dict[str, dict[str, Any]] = {
    "size": {"scale_factor": None, "size": (8, 9)},
    "fraction": {"scale_factor": 1.7},
    "smaller": {"scale_factor": 0.5},
}
_CORNERS = {**_SIZES, "align_corners": {"align_corners": True}}
_TWICE = {"scale_factor": 2}

_pool = functools.partial(Operator, options=_WINDOW, ranks=(3, 4), fit=at_least(3, 2))
_resample = functools.partial(Operator, options=_TWICE, variants=_CORNERS, ranks=(4,))


def _of_one_image(name: str, function: Callable[..., Any]) -> Operator:
    return overload(f"{name}_of_one_image", function, shape=(1, 3, 5, 7), needs=name)


def _max_pool_gradient(x: torch.Tensor, gradient: torch.Tensor) -> Any:
    geometry = ([2, 2], [2, 2], [0, 0], [1, 1], False)
    indices = aten.max_pool2d_with_indices(x, *geometry)[1]
    return aten.max_pool2d_with_indices_backward(gradient, x, *geometry, indices)


OPERATORS = (
    _pool(
        "max_pool2d",
        fn.max_pool2d,
        with_neighbours=True,
        variants={**_GEOMETRY, "dilation": {"dilation": 2}},
    ),
    _pool("max_pool2d_indices", functools.partial(fn.max_pool2d, return_indices=True)),
    _pool(
        "avg_pool2d",
        fn.avg_pool2d,
        needs="avg_pool2d batch_of_images",
        options={**_WINDOW, "count_include_pad": False},
        variants={
            **_GEOMETRY,
            "count_include_pad": {"padding": 1, "count_include_pad": True},
            "ceil_mode_with_pad": {"padding": 1, "count_include_pad": True, "ceil_mode": True},
            "divisor_override": {"divisor_override": 5},
        },
    ),
    _pool(
        "adaptive_avg_pool2d",
        fn.adaptive_avg_pool2d,
        needs="adaptive_avg_pool2d batch_of_images",
        options={"output_size": (2, 3)},
        variants={"larger": {"output_size": (6, 8)}},
        long=(1, 2, 130, 190),
    ),
    _resample(
        "upsample_nearest2d",
        fn.interpolate,
        needs="upsample_nearest2d batch_of_images",
        variants=_SIZES,
    ),
    _of_one_image("avg_pool2d", lambda x: fn.avg_pool2d(x, 2)),
    _of_one_image("adaptive_avg_pool2d", lambda x: fn.adaptive_avg_pool2d(x, (2, 3))),
    _of_one_image("upsample_nearest2d", lambda x: fn.interpolate(x, scale_factor=2)),
    _resample("upsample_bilinear2d", functools.partial(fn.interpolate, mode="bilinear")),
    _resample(
        "upsample_bilinear2d_aa", functools.partial(fn.interpolate, mode="bilinear", antialias=True)
    ),
    _resample(
        "upsample_bicubic2d_aa", functools.partial(fn.interpolate, mode="bicubic", antialias=True)
    ),
    Operator(
        "grid_sampler_2d",
        fn.grid_sample,
        (X, Operand(lambda shape: (shape[0], 4, 6, 2), low=-1.2, high=1.2)),
        options={"align_corners": False},
        variants={
            "align_corners": {"align_corners": True},
            "nearest": {"mode": "nearest"},
            "bicubic": {"mode": "bicubic"},
            "border": {"padding_mode": "border"},
            "reflection": {"padding_mode": "reflection"},
        },
        ranks=(4,),
        without={"infinities": "PyTorch does not define where an infinite coordinate points"},
        keeps="grid_sampler_2d.default",
    ),
    overload(
        "max_pool2d_backward",
        _max_pool_gradient,
        X,
        Operand(lambda shape: (*shape[:2], shape[2] // 2, shape[3] // 2)),
    ),
)
