"""Commands that only Vela's TFLite front end emits, against LiteRT's reference kernels."""

import math
import re

import numpy as np
import pytest

from fvp.ethosu.listing import disassemble
from tests.fvp.ethosu.toolchain import U55, U85, compile_graph, emulate

pytest.importorskip("ai_edge_litert")
from tests.fvp.ethosu.tflite_model import Model, Tensor

IMAGE = (1, 9, 11, 20)
EVERY_INT16 = (1, 64, 64, 16)
LEGACY_CORE = "--debug-force-legacy-core"
on_both = pytest.mark.parametrize("npu", [U55, U85], ids=str)


def run(model, npu, *options):
    """Requires LiteRT's exact output, and returns the listing."""
    blob = compile_graph(model, npu, options)
    np.testing.assert_array_equal(emulate(model, blob)[0], model.reference())
    return "\n".join(disassemble(blob))


def quantized(shape, type, scale, offset=0):
    zero_point = {"int8": offset, "uint8": 128 + offset, "int16": 0}[type]
    return Tensor(shape, type, scale, zero_point)


@on_both
@pytest.mark.parametrize("scale", [1 / 4096, 1 / 2048, 0.00037, 0.0011, 0.00004])
@pytest.mark.parametrize(("operator", "name"), [("TANH", "tanh"), ("LOGISTIC", "sigmoid")])
def test_16_bit_curves_on_every_input(npu, operator, name, scale):
    x, y = Tensor(EVERY_INT16, "int16", scale), Tensor(EVERY_INT16, "int16", 2**-15)
    assert f"activation   {name}" in run(Model(operator, [x], y), npu)


@on_both
def test_unsigned_table(npu):
    x, y = Tensor(IMAGE, "uint8", 0.03, 120), Tensor(IMAGE, "uint8", 2**-8, 0)
    assert "table from uint8 to uint8" in run(Model("LOGISTIC", [x], y), npu)


@on_both
def test_leaky_relu(npu):
    x = Tensor(EVERY_INT16, "int16", 0.001)
    model = Model("LEAKY_RELU", [x], x, "LeakyReluOptions", alpha=0.13)
    assert "elementwise leaky_relu" in run(model, npu)


def scaled(values, factor):
    """TFLite's fixed-point product, for a factor of at least a half."""
    fraction, exponent = math.frexp(factor)
    return (values.astype(np.int64) << exponent) * round(fraction * 2**31) + 2**30 >> 31


def leaky_relu(npu, scales, alpha):
    """Returns negative inputs, the emulator's and LiteRT's outputs for them, and the listing."""
    x, y = (Tensor(EVERY_INT16, "int16", scale) for scale in scales)
    model = Model("LEAKY_RELU", [x], y, "LeakyReluOptions", alpha=alpha)
    blob, (values,) = compile_graph(model, npu), model.input_values
    unclamped = (values > -10_000) & (values < 0)
    arrays = values, emulate(model, blob)[0], model.reference()
    return *(array[unclamped] for array in arrays), "\n".join(disassemble(blob))


@on_both
def test_vela_computes_a_leaky_relus_factor_in_float32_where_litert_uses_float64(npu):
    scale_in, scale_out, alpha = map(np.float32, (0.00022, 0.00014, 1.5))
    narrow = float(scale_in * alpha / scale_out)
    wide = float(scale_in) * float(alpha) / float(scale_out)
    values, emulated, litert, listing = leaky_relu(npu, (scale_in, scale_out), alpha)
    assert f"{round(narrow * 2**29)} >> 29" in listing
    np.testing.assert_array_equal(emulated, scaled(values, narrow))
    np.testing.assert_array_equal(litert, scaled(values, wide))
    assert np.abs(emulated - litert).max() == 1


@on_both
def test_vela_negates_before_it_rounds_a_negative_slope_and_litert_after(npu):
    values, emulated, litert, listing = leaky_relu(npu, (0.001, 0.001), -0.5)
    assert re.search(r"int16 scalar -1\n +scale +1073741824 >> 31", listing)
    np.testing.assert_array_equal(emulated, scaled(-values, 0.5))
    np.testing.assert_array_equal(litert, -scaled(values, 0.5))
    assert np.abs(emulated - litert).max() == 1


@on_both
@pytest.mark.parametrize(("type", "point"), [("int8", 20), ("uint8", 20), ("int16", 15)])
@pytest.mark.parametrize("operator", ["Add", "Sub"])
@pytest.mark.parametrize("scales", [(0.011, 0.037), (0.037, 0.011)])
@pytest.mark.parametrize("first_shape", [EVERY_INT16, (1, 1, 64, 16)])
def test_addition_moves_the_double_rounding_point(npu, type, point, operator, scales, first_shape):
    a, b = quantized(first_shape, type, scales[0], 5), quantized(EVERY_INT16, type, scales[1], -9)
    model = Model(
        operator.upper(), [a, b], quantized(EVERY_INT16, type, 0.03), f"{operator}Options"
    )
    assert f"rounding double {point} bits lower" in run(model, npu)


@on_both
@pytest.mark.parametrize("type", ["int8", "int16"])
@pytest.mark.parametrize("largest", [0.5, 8, 200])
def test_softmax(npu, type, largest):
    """With a wide input range one value dominates, and 32-bit products reach their limit."""
    shape = (300, 7)
    x = quantized(shape, type, largest / np.iinfo(type).max, 3)
    y = Tensor(shape, type, 2**-8, -128) if type == "int8" else Tensor(shape, type, 2**-15)
    listing = run(Model("SOFTMAX", [x], y, "SoftmaxOptions", beta=1.0), npu)
    assert ("table from int8 to int32" if type == "int8" else "leading_zeros") in listing


@on_both
@pytest.mark.parametrize("type", ["int8", "uint8", "int16"])
def test_padded_average_rounds_ties_away_from_zero(npu, type):
    x = quantized(IMAGE, type, 0.1, 7)
    settings = {"strideW": 1, "strideH": 1, "filterWidth": 3, "filterHeight": 2}
    assert "pool average" in run(Model("AVERAGE_POOL_2D", [x], x, "Pool2DOptions", **settings), npu)


def resize(operator, options, type, size, **settings):
    x, y = quantized(IMAGE, type, 0.1, 7), quantized((1, *size, IMAGE[3]), type, 0.1, 7)
    return Model(operator, [x, Tensor((2,), "int32", values=size)], y, options, **settings)


def test_nearest_upscaling():
    model = resize("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions", "int8", (18, 22))
    assert "upscaled with nearest" in run(model, U55)


@pytest.mark.parametrize("type", ["int8", "int16"])
def test_symmetric_rounding(type):
    model = resize("RESIZE_BILINEAR", "ResizeBilinearOptions", type, (18, 22))
    assert "rounding symmetric" in run(model, U85)


@on_both
def test_unsigned_convolution_with_nine_bit_weights(npu):
    rng = np.random.default_rng(0)
    inputs = [
        Tensor(IMAGE, "uint8", 0.02, 131),
        Tensor((12, 3, 3, 20), "uint8", 0.01, 20, rng.integers(0, 256, (12, 3, 3, 20))),
        Tensor((12,), "int32", 0.0002, 0, rng.integers(-9000, 9000, 12)),
    ]
    y = Tensor((*IMAGE[:3], 12), "uint8", 0.6, 128)
    model = Model("CONV_2D", inputs, y, "Conv2DOptions", strideW=1, strideH=1)
    assert "uint8" in run(model, npu)


def test_gather_with_64_bit_indices():
    x = Tensor((9, 20), "int8", 0.1)
    indices = Tensor((4,), "int64", values=[8, 0, 3, 3])
    model = Model("GATHER", [x, indices], x._replace(shape=(4, 20)), "GatherOptions")
    assert "4x1x20 bytes" in run(model, U85)


@pytest.mark.parametrize(("npu", "type"), [(U55, "int32"), (U85, "int32"), (U85, "int64")], ids=str)
def test_argmax(npu, type):
    inputs = [Tensor(IMAGE, "int8", 0.1), Tensor((), "int32", values=3)]
    output_type = {"int32": 2, "int64": 4}[type]
    model = Model(
        "ARG_MAX", inputs, Tensor(IMAGE[:3], type), "ArgMaxOptions", outputType=output_type
    )
    assert ("argmax_x" if npu is U85 else "table from int16") in run(model, npu)


def test_four_tiles_repeat_the_edges_of_a_resize():
    options = "RESIZE_BILINEAR", "ResizeBilinearOptions"
    model = resize(*options, "int8", (18, 22), halfPixelCenters=True)
    assert re.search(r"from \(0, \d+\) and \S+ from \(\d+, \d+\)", run(model, U55, LEGACY_CORE))
