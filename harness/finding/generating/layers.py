"""The layers that generated cases are made of.

A layer adds calls to the draft `d` that read the value `x`, and returns their result. It draws its
arguments across their range, and raises DoesNotFit if it cannot take `x`.
"""

import dataclasses
import math
from collections.abc import Callable

from harness.finding.generating.drafts import DoesNotFit, Draft
from harness.finding.graph_form.graph import Ref

Layer = Callable[[Draft, Ref], Ref]

# Around the multiples of 8 and 16, where kernels and accelerators change their blocking.
CHANNELS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 17, 24, 33)
_KERNELS = (1, 2, 3, 3, 3, 4, 5, 7)
_STRIDES = (1, 1, 2, 2, 3, 4)
_DILATIONS = (1, 1, 1, 2, 3)


def _per_axis(d: Draft, axes: int, choose: Callable[[int], int]) -> list[int]:
    """Choose a value for each axis. Half of the time all are alike, as in most real layers."""
    return [choose(0)] * axes if d.one_in(2) else [choose(axis) for axis in range(axes)]


def _spatial_axes(d: Draft, x: Ref, *allowed: int) -> int:
    if (axes := len(d.shape(x)) - 2) not in allowed:
        raise DoesNotFit
    return axes


def _axis(d: Draft, x: Ref) -> int:
    return d.among(range(len(d.shape(x))))


def _weights(d: Draft, shape: list[int], outputs: int) -> tuple[Ref, Ref | None]:
    """Add a weight and maybe a bias, scaled as in torch.nn so that values keep their size."""
    limit = float(f"{math.sqrt(outputs / math.prod(shape)):.2g}")
    weight = d.parameter("weight", shape, -limit, limit)
    return weight, None if d.one_in(4) else d.parameter("bias", [outputs], -limit, limit)


def _grouping(d: Draft, channels: int) -> tuple[int, int]:
    """Draw the groups and output channels of a dense, depthwise or grouped convolution."""
    divisors = [count for count in range(1, channels + 1) if channels % count == 0]
    groups = d.pick(1, channels, d.among(divisors))
    if groups == 1:
        return 1, d.pick(channels, d.among(CHANNELS))
    return groups, groups * d.pick(channels // groups, 1, 2, 3)


def _convolution(d: Draft, x: Ref) -> Ref:
    axes = _spatial_axes(d, x, 1, 2)
    name, channels = d.offered(f"conv{axes}d"), d.shape(x)[1]
    groups, outputs = _grouping(d, channels)
    kernel = _per_axis(d, axes, lambda _: d.among(_KERNELS))
    dilation = _per_axis(d, axes, lambda _: d.among(_DILATIONS))
    weight, bias = _weights(d, [outputs, channels // groups, *kernel], outputs)
    if d.one_in(10):
        return d.call(f"{name}.padding", x, weight, bias, [1] * axes, "same", dilation, groups)
    stride = _per_axis(d, axes, lambda _: d.among(_STRIDES))
    padding = _per_axis(d, axes, lambda axis: d.among(range(kernel[axis] // 2 + 2)))
    return d.call(name, x, weight, bias, stride, padding, dilation, groups)


def _transposed_convolution(d: Draft, x: Ref) -> Ref:
    _spatial_axes(d, x, 2)
    name, channels = d.offered("conv_transpose2d"), d.shape(x)[1]
    groups, outputs = _grouping(d, channels)
    kernel = _per_axis(d, 2, lambda _: d.among(_KERNELS))
    stride = _per_axis(d, 2, lambda _: d.among(_STRIDES))
    padding = _per_axis(d, 2, lambda axis: d.among(range(kernel[axis] // 2 + 1)))
    extra = [d.pick(0, d.among(range(step))) for step in stride]
    weight, bias = _weights(d, [channels, outputs // groups, *kernel], outputs)
    return d.call(f"{name}.input", x, weight, bias, stride, padding, extra, groups)


def _linear(d: Draft, x: Ref) -> Ref:
    features = d.shape(x)[-1]
    outputs = d.pick(features, d.among(CHANNELS))
    return d.call(d.offered("linear"), x, *_weights(d, [outputs, features], outputs))


def _matrix_product(d: Draft, x: Ref) -> Ref:
    _spatial_axes(d, x, 1)
    batch, _, inner = d.shape(x)
    return d.call(d.offered("bmm"), x, d.input([batch, inner, d.among(CHANNELS)]))


def _repeat(d: Draft, x: Ref) -> Ref:
    """Repeat an earlier layer with the same weights, on `x` or on an input of its own."""
    call = d.among([call for call in d.calls if d.weights(call)])
    first = Ref(call.operands[0])
    operand = d.pick(x, x, d.input(d.shape(first)))
    repeated = call.with_refs(lambda ref: operand if ref == first else ref)
    result = d.add(dataclasses.replace(repeated, name=d.fresh(call.family)))
    if operand != x:
        d.outputs.append(x.name)
    return result


def _pool(d: Draft, x: Ref) -> Ref:
    _spatial_axes(d, x, 2)
    name = d.offered("max_pool2d", "avg_pool2d")
    kernel = _per_axis(d, 2, lambda _: d.among(_KERNELS))
    stride = _per_axis(d, 2, lambda _: d.among(_STRIDES))
    padding = [d.among(range(size // 2 + 1)) for size in kernel]
    if name == "max_pool2d":
        dilation = _per_axis(d, 2, lambda _: d.among(_DILATIONS))
        return d.call(name, x, kernel, stride, padding, dilation, d.one_in(4))
    return d.call(name, x, kernel, stride, padding, d.one_in(4), d.one_in(2))


def _resize(d: Draft, x: Ref) -> Ref:
    _spatial_axes(d, x, 2)
    name = d.offered("upsample_nearest2d", "upsample_bilinear2d")
    factors = _per_axis(d, 2, lambda _: d.pick(2, 2, 3, 4))
    size = [length * factor for length, factor in zip(d.shape(x)[2:], factors, strict=True)]
    corners = [d.one_in(2)] if name == "upsample_bilinear2d" else []
    return d.call(f"{name}.vec", x, size, *corners, None)


def _activation(d: Draft, x: Ref) -> Ref:
    name = d.offered(
        *("relu", "relu", "hardtanh", "sigmoid", "tanh", "gelu", "silu", "elu", "leaky_relu"),
        *("hardswish", "hardsigmoid", "softmax"),
    )
    if name == "softmax":
        return d.call("softmax.int", x, _axis(d, x))
    return d.call(name, x, *(d.pick((0.0, 6.0), (-0.5, 1.0)) if name == "hardtanh" else ()))


def _norm(d: Draft, x: Ref) -> Ref:
    name = d.offered("batch_norm", "layer_norm")
    shape = d.shape(x)
    if len(shape) < 2:
        raise DoesNotFit
    size = [shape[1] if name == "batch_norm" else shape[-1]]
    affine = d.parameter("weight", size, 0.5, 1.5), d.parameter("bias", size, -0.5, 0.5)
    if name == "layer_norm":
        return d.call(name, x, size, *affine)
    statistics = d.buffer("mean", size, -0.5, 0.5), d.buffer("variance", size, 0.5, 1.5)
    return d.call(name, x, *affine, *statistics, False, 0.1, 1e-5, False)


def _unary(d: Draft, x: Ref) -> Ref:
    name = d.offered("abs", "neg", "clamp")
    return d.call(name, x, *((d.pick(None, -1, 0), d.pick(1, 2)) if name == "clamp" else ()))


def _arithmetic(d: Draft, x: Ref) -> Ref:
    """Combine `x` with an earlier value, a new input, or a broadcast input or constant."""
    name = d.offered("add", "add", "sub", "mul", "maximum", "minimum")
    shape = d.shape(x)
    narrowed = [d.pick(size, 1) for size in shape][d.among(range(len(shape) + 1)) :]
    makers: list[Callable[[], Ref]] = [
        lambda: d.among(d.alike(x)),
        lambda: d.input(shape),
        lambda: d.input(narrowed),
        lambda: d.buffer("constant", narrowed, 1, 3),
    ]
    operands = [x, d.among(makers)()][:: d.pick(1, -1)]
    return d.call(name if name.endswith("imum") else f"{name}.Tensor", *operands)


def _division(d: Draft, x: Ref) -> Ref:
    whole = not d.dtype.is_floating_point
    name = d.offered(*(("remainder", "fmod", "floor_divide") if whole else ("div",)))
    return d.call(
        name if name == "floor_divide" else f"{name}.Tensor", x, d.input(d.shape(x), (1, 4))
    )


def _reduction(d: Draft, x: Ref) -> Ref:
    name = d.offered("sum", "amax", "amin", *(["mean"] if d.dtype.is_floating_point else []))
    axes = sorted({_axis(d, x), _axis(d, x)})
    keep = len(axes) == len(d.shape(x)) or d.one_in(2)
    overload = {"sum": "sum.dim_IntList", "mean": "mean.dim"}.get(name, name)
    options = {"dtype": d.dtype} if name == "sum" and not d.dtype.is_floating_point else {}
    return d.call(overload, x, axes, keep, **options)


def _concatenation(d: Draft, x: Ref) -> Ref:
    axis, shape = _axis(d, x), list(d.shape(x))
    shape[axis] = d.pick(shape[axis], 1, 3, 8)
    other = d.among(d.alike(x)) if d.one_in(2) else d.input(shape)
    return d.call(d.offered("cat"), [x, other][:: d.pick(1, -1)], axis)


def _movement(d: Draft, x: Ref) -> Ref:
    shape, axis = list(d.shape(x)), _axis(d, x)
    match d.offered("slice", "pad", "permute", "view"):
        case "slice":
            start = d.among(range(shape[axis]))
            end = d.among(range(start, shape[axis])) + 1
            return d.call("slice.Tensor", x, axis, start, end, d.pick(1, 1, 1, 2))
        case "pad":
            widths = [d.pick(0, 1, 2) for _ in range(2 * (len(shape) - axis))]
            return d.call("pad", x, widths, "constant", d.pick(None, 1.0))
        case "permute":
            rest = list(range(len(shape)))
            return d.call("permute", x, [rest.pop(d.among(range(len(rest)))) for _ in shape])
    merged = [*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :]]
    return d.call("reshape", x, merged)


# Each as often as it has arguments to vary, roughly.
ON_ANY_DTYPE: list[Layer] = [
    *[_arithmetic, _movement] * 2,
    *(_unary, _division, _reduction, _concatenation),
]
ON_FLOATS: list[Layer] = [
    *ON_ANY_DTYPE,
    *[_convolution] * 8,
    *[_transposed_convolution, _linear, _pool, _activation, _repeat] * 2,
    *(_matrix_product, _resize, _norm),
]
