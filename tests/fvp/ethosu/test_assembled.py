"""Hand-written streams, for features that no compiled graph reaches.

These pin the emulator's reading of the formats. They cannot confirm it.
"""

import math
from fractions import Fraction

import numpy as np
import pytest

from fvp.ethosu.operations import ElementwiseMode, PoolMode
from fvp.ethosu.stream.isa import Opcode
from tests.fvp.ethosu.assembler import ON_CHIP_FLAG, OUTPUT_ADDRESS, SCRATCH, Stream

HALF = Fraction(1, 2)
VALUES = np.arange(-100, 100, dtype="int16")


def away_from_zero(x):
    return int(math.copysign(math.floor(abs(x) + HALF), x))


def twice(finish):
    """TFLite's two steps, here for a total shift of 34."""
    return lambda x: finish(Fraction(math.floor(8 * x + HALF), 8))


def natural(x):
    return math.floor(x + HALF)


@pytest.mark.parametrize(
    ("family", "code", "rounded"),
    [
        ("u55", 0, twice(away_from_zero)),
        ("u55", 1, math.trunc),
        ("u55", 2, natural),
        ("u85", 0, twice(away_from_zero)),
        ("u85", 1, natural),
        ("u85", 2, twice(natural)),
        ("u85", 3, away_from_zero),
        ("u85", 4, math.trunc),
        ("u85", 5, math.floor),
    ],
)
@pytest.mark.parametrize("multiplier", [1 << 30, 1234567891])
def test_rounding_modes(family, code, rounded, multiplier):
    stream = Stream(family).prepare((1, 1, 200), "int16", "int16", (family == "u55") * code << 14)
    stream.set(ofm_scale=(34 | (family == "u85") * code << 13, multiplier))
    result = stream.emit(Opcode.POOL, PoolMode.AVERAGE).run(VALUES)
    expected = [rounded(Fraction(value * multiplier, 2**34)) for value in VALUES.tolist()]
    assert np.frombuffer(result, "int16", 200).tolist() == expected


def test_products_beyond_64_bits_are_exact():
    values = [2**47 - 1, -(2**47), 123456789012345]
    stream = Stream("u85").prepare((1, 1, 3), "int64", "int64")
    stream.set(accumulator_format=1 | 2 << 4, ofm_scale=(40 | 1 << 13, 2**31 - 1))
    result = stream.emit(Opcode.POOL, PoolMode.NONE).run(second=np.array(values))
    expected = [natural(Fraction(value * (2**31 - 1), 2**40)) for value in values]
    assert np.frombuffer(result, "int64", 3).tolist() == expected


def test_accumulators_wrap():
    stream = Stream("u85").prepare((1, 1, 2), "int32", "int64").set(ofm_depth_m1=0)
    result = stream.emit(Opcode.POOL, PoolMode.CHANNEL_SUM).run(np.array([2**31 - 1, 3], "int32"))
    assert np.frombuffer(result, "int64", 1)[0] == -(2**31) + 2


@pytest.mark.parametrize("family", ["u55", "u85"])
def test_four_tiles(family):
    """The columns split at different heights. Every tile is read from the top of one image."""
    image = np.arange(20, dtype="int8").reshape(4, 5)
    stream = Stream(family).prepare((4, 5, 1))
    stream.set(ifm_width0_m1=1, ifm_height0_m1=0, ifm_height1_m1=2)
    stream.set(ifm_base1=1, ifm_base2=2, ifm_base3=0).emit(Opcode.POOL, PoolMode.MAX)
    left, right = (
        np.vstack([image[:1, :2], image[:3, 2:4]]),
        np.vstack([image[:3, 1:4], image[:1, :3]]),
    )
    assert stream.run(image)[:20] == np.hstack([left, right]).tobytes()


def test_argmax_along_y():
    stream = Stream("u85").prepare((4, 2, 1), "int8", "int32")
    stream.set(ofm_height_m1=0, kernel_height_m1=3, ofm_scale=(16 | 5 << 13, 1))
    stream.emit(Opcode.POOL, PoolMode.ARGMAX_Y)
    result = stream.run(np.array([[-9, 1], [-2, 0], [-2, 3], [-5, 7]], "int8"))
    assert np.frombuffer(result, "int32", 2).tolist() == [1, 3]


def test_table_from_int8_to_int16():
    table = (np.arange(256) * 199 - 20000).astype("int16")
    stream = Stream("u85").copy((0, 0), (ON_CHIP_FLAG, 2 * 512), 512).emit(Opcode.DMA_WAIT)
    stream.prepare((1, 1, 3), "int8", "int16").set(activation=5 | 2 << 5)
    stream.emit(Opcode.POOL, PoolMode.SUM)
    result = stream.run(np.array([-128, 0, 127], "int8"), constants=table.tobytes())
    assert result[:6] == table[[0, 128, 255]].tobytes()


@pytest.mark.parametrize("family", ["u55", "u85"])
def test_forced_clamp_of_a_32_bit_result(family):
    stream = Stream(family).prepare((1, 1, 3), "int32", "int32")
    stream.set(activation=5 << 12 if family == "u55" else 0, activation_min=-5, activation_max=300)
    stream.emit(Opcode.ELEMENTWISE, ElementwiseMode.ADD)
    result = stream.run(np.array([-70000, 7, 70000], "int32"))
    assert np.frombuffer(result, "int32", 3).tolist() == [-5, 7, 300]


@pytest.mark.parametrize(
    ("family", "expected"), [("u55", [2**31 - 1, -(2**31), 10]), ("u85", [-(2**31), 2, 10])]
)
def test_32_bit_results_saturate_on_the_u55_and_wrap_on_the_u85(family, expected):
    stream = Stream(family).prepare((1, 1, 3), "int32", "int32")
    stream.emit(Opcode.ELEMENTWISE, ElementwiseMode.MULTIPLY)
    result = stream.run(np.array([2**30, 2**31 - 1, 5], "int32"), np.array([2, -2, 2], "int32"))
    assert np.frombuffer(result, "int32", 3).tolist() == expected


def test_strided_dma_without_indices():
    data = np.arange(60, dtype="uint8").reshape(3, 4, 5)
    stream = Stream("u85").set(dma_rows=4, dma_planes=3)
    stream.set(dma_source_row_stride=5, dma_source_plane_stride=20)
    stream.set(dma_destination_row_stride=6, dma_destination_plane_stride=2)
    stream.copy((SCRATCH | 2 << 9, 0), (SCRATCH, OUTPUT_ADDRESS), 2)
    assert stream.run(data)[:24] == data[:, :, :2].transpose(1, 0, 2).tobytes()


@pytest.mark.parametrize("family", ["u55", "u85"])
def test_interrupts_waits_and_counter_masks_change_nothing(family):
    stream = Stream(family)
    for opcode in (Opcode.INTERRUPT, Opcode.COUNTER_MASK, Opcode.DMA_WAIT, Opcode.KERNEL_WAIT):
        stream.emit(opcode, 1)
    assert stream.copy((SCRATCH, 0), (SCRATCH, OUTPUT_ADDRESS), 3).run(b"abcd")[:4] == b"abc\0"


def test_nothing_runs_after_the_stop_command():
    stream = Stream("u55").emit(Opcode.STOP).copy((SCRATCH, 0), (SCRATCH, OUTPUT_ADDRESS), 3)
    assert stream.run(b"abc")[:3] == bytes(3)
