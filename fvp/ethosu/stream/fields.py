"""The bit fields of the registers.

A register's value is the command's 16-bit parameter, with the 32-bit payload above it.
"""

from typing import NamedTuple

from fvp.ethosu.stream.isa import Register

PAYLOAD = 16


class Field(NamedTuple):
    """A run of `bits` bits in a register, starting at bit `low`."""

    register: Register
    low: int = 0
    bits: int = 16


class Port(NamedTuple):
    """The registers that describe one of the three feature maps."""

    signed: Field
    log2_bytes: Field
    layout: Field
    storage: Field  # U85
    zero_point: Field
    region: Field
    width0_m1: Field
    height0_m1: Field
    height1_m1: Field
    bases: tuple[Register, ...]
    stride_x: Register
    stride_y: Register
    stride_c: Register


def _port(name: str, size_bit: int) -> Port:
    def register(suffix: str) -> Register:
        return Register[f"{name}_{suffix}"]

    precision = register("PRECISION")
    return Port(
        signed=Field(precision, 0, 1),
        log2_bytes=Field(precision, size_bit, 2),
        layout=Field(precision, 6, 2),
        storage=Field(precision, 14, 2),
        zero_point=Field(register("ZERO_POINT")),
        region=Field(register("REGION"), 0, 3),
        width0_m1=Field(register("WIDTH0_M1")),
        height0_m1=Field(register("HEIGHT0_M1")),
        height1_m1=Field(register("HEIGHT1_M1")),
        bases=tuple(register(f"BASE{tile}") for tile in range(4)),
        stride_x=register("STRIDE_X"),
        stride_y=register("STRIDE_Y"),
        stride_c=register("STRIDE_C"),
    )


IFM = _port("IFM", size_bit=2)
IFM2 = _port("IFM2", size_bit=2)
OFM = _port("OFM", size_bit=1)

IFM_DEPTH_M1 = Field(Register.IFM_DEPTH_M1)
IFM_UPSCALE = Field(Register.IFM_UPSCALE, 0, 2)
OFM_HEIGHT_M1 = Field(Register.OFM_HEIGHT_M1)
OFM_WIDTH_M1 = Field(Register.OFM_WIDTH_M1)
OFM_DEPTH_M1 = Field(Register.OFM_DEPTH_M1)
OFM_BLOCK_DEPTH_M1 = Field(Register.OFM_BLOCK_DEPTH_M1, 0, 10)
OFM_BLOCK_M1 = (
    Field(Register.OFM_BLOCK_HEIGHT_M1, 0, 7),
    Field(Register.OFM_BLOCK_WIDTH_M1, 0, 7),
    OFM_BLOCK_DEPTH_M1,
)
BLOCK_DEPENDENCY = Field(Register.BLOCK_DEPENDENCY, 0, 3)
OFM_USES_SCALE_REGISTER = Field(Register.OFM_PRECISION, 8, 1)
ACCUMULATOR_WIDTH = Field(Register.ACCUMULATOR_FORMAT, 0, 2)
ACTIVATION_FUNCTION = Field(Register.ACTIVATION, 0, 5)
ACTIVATION_MIN = Field(Register.ACTIVATION_MIN)
ACTIVATION_MAX = Field(Register.ACTIVATION_MAX)
PART_KERNEL_FIRST = Field(Register.KERNEL_STRIDE, 2, 1)
SMALL_SUB_KERNELS = Field(Register.KERNEL_STRIDE, 5, 1)
WEIGHT_REGION = Field(Register.WEIGHT_REGION, 0, 3)
WEIGHT_STREAMS = tuple(
    (Register[f"WEIGHT{stream}_BASE"], Field(Register[f"WEIGHT{stream}_LENGTH"], PAYLOAD, 32))
    for stream in range(4)
)
SCALE_REGION = Field(Register.SCALE_REGION, 0, 3)
SCALE_STREAMS = (
    (Register.SCALE_BASE, Field(Register.SCALE_LENGTH, PAYLOAD, 20)),
    (Register.WEIGHT2_BASE, Field(Register.WEIGHT2_LENGTH, PAYLOAD, 20)),
)
U65_CORES_M1 = Field(Register.PARALLEL_MODE, 0, 1)


class KernelAxisFields(NamedTuple):
    """The fields that describe one axis of a kernel."""

    size_m1: Field
    stride_low_bit: Field
    stride_high_bit: Field
    dilated: Field
    pad_before: Field
    pad_after: Field


KERNEL_Y = KernelAxisFields(
    size_m1=Field(Register.KERNEL_HEIGHT_M1),
    stride_low_bit=Field(Register.KERNEL_STRIDE, 1, 1),
    stride_high_bit=Field(Register.KERNEL_STRIDE, 9, 1),
    dilated=Field(Register.KERNEL_STRIDE, 4, 1),
    pad_before=Field(Register.PAD_TOP, 0, 7),
    pad_after=Field(Register.PAD_BOTTOM, 0, 8),
)
KERNEL_X = KernelAxisFields(
    size_m1=Field(Register.KERNEL_WIDTH_M1),
    stride_low_bit=Field(Register.KERNEL_STRIDE, 0, 1),
    stride_high_bit=Field(Register.KERNEL_STRIDE, 6, 1),
    dilated=Field(Register.KERNEL_STRIDE, 3, 1),
    pad_before=Field(Register.PAD_LEFT, 0, 7),
    pad_after=Field(Register.PAD_RIGHT, 0, 8),
)


class ScaleFields(NamedTuple):
    """The fields that describe one fixed-point scale."""

    multiplier: Field
    shift: Field
    rounding: Field
    double_rounding_point: Field  # U85


def _u55_scale(register: Register, precision: Register) -> ScaleFields:
    return ScaleFields(
        Field(register, PAYLOAD, 32),
        Field(register, 0, 6),
        Field(precision, 14, 2),
        Field(register, 0, 0),
    )


def _u85_scale(register: Register, rounding_bits: int) -> ScaleFields:
    return ScaleFields(
        Field(register, PAYLOAD, 31),
        Field(register, 0, 6),
        Field(register, 13, rounding_bits),
        Field(register, 6, 5),
    )


U55_OFM_SCALE = _u55_scale(Register.OFM_SCALE, Register.OFM_PRECISION)
U55_WIDE_OPERAND_SCALE = _u55_scale(Register.OPERAND_A_SCALE, Register.IFM_PRECISION)
U55_OPERAND_A_FACTOR = Field(Register.OPERAND_A_SCALE, PAYLOAD, 16)
U55_OPERAND_B_FACTOR = Field(Register.OPERAND_B_SCALE, PAYLOAD, 16)
U55_OPERAND_SCALING = Field(Register.IFM_PRECISION, 8, 2)
U55_BROADCAST_AXES = Field(Register.IFM2_BROADCAST, 0, 3)
U55_OPERANDS_SWAPPED = Field(Register.IFM2_BROADCAST, 6, 1)
U55_IFM2_IS_SCALAR = Field(Register.IFM2_BROADCAST, 7, 1)
U55_SCALAR = Field(Register.IFM2_SCALAR)
U55_FORCED_RANGE = Field(Register.ACTIVATION, 12, 3)

U85_OFM_SCALE = _u85_scale(Register.OFM_SCALE, rounding_bits=3)
U85_IFM_SCALE = _u85_scale(Register.OPERAND_A_SCALE, rounding_bits=1)
U85_IFM2_SCALE = _u85_scale(Register.OPERAND_B_SCALE, rounding_bits=1)
U85_IFM_BROADCAST = Field(Register.IFM_BROADCAST, 0, 4)
U85_IFM2_BROADCAST = Field(Register.IFM2_BROADCAST, 0, 4)
U85_SCALAR = Field(Register.OPERAND_SCALAR, PAYLOAD, 32)
U85_REVERSE = Field(Register.OFM_PRECISION, 9, 2)
U85_TRANSPOSE = Field(Register.OFM_PRECISION, 11, 3)
U85_ACCUMULATOR_START = Field(Register.ACCUMULATOR_FORMAT, 4, 2)
U85_OUTPUT_SUPPRESSED = Field(Register.ACCUMULATOR_FORMAT, 6, 1)
U85_MICROBLOCK = Field(Register.ACCUMULATOR_FORMAT, 8, 3)
U85_TABLE_NUMBER = Field(Register.ACTIVATION, 5, 3)
U85_UNCLAMPED = Field(Register.ACTIVATION, 12, 1)
U85_FAST_WEIGHTS = Field(Register.WEIGHT_FORMAT, 0, 1)
U85_SPARSE_WEIGHTS = Field(Register.WEIGHT_FORMAT, 4, 1)


class ResizeAxis(NamedTuple):
    """The fields that describe one axis of a resize."""

    input_size_m1: Field
    numerator_m1: Field
    offset: Field
    step_whole: Field
    step_remainder: Field


def _resize_axis(name: str, kernel: KernelAxisFields) -> ResizeAxis:
    step = Register[f"RESIZE_{name}_STEP"]
    return ResizeAxis(
        input_size_m1=kernel.size_m1,
        numerator_m1=Field(Register[f"RESIZE_{name}_NUMERATOR_M1"], 0, 11),
        offset=Field(Register[f"RESIZE_{name}_OFFSET"], 0, 12),
        step_whole=Field(step, 0, 4),
        step_remainder=Field(step, PAYLOAD, 11),
    )


RESIZE_Y = _resize_axis("Y", KERNEL_Y)
RESIZE_X = _resize_axis("X", KERNEL_X)


class DmaPort(NamedTuple):
    """The fields and registers that describe one side of a transfer."""

    region: Field
    on_chip: Field
    indexed: Field
    address: Register
    row_stride: Register
    plane_stride: Register


def _dma_port(name: str) -> DmaPort:
    region = Register[f"DMA_{name}_REGION"]
    return DmaPort(
        region=Field(region, 0, 3),
        on_chip=Field(region, 8, 1),
        indexed=Field(region, 11, 1),
        address=Register[f"DMA_{name}"],
        row_stride=Register[f"DMA_{name}_ROW_STRIDE"],
        plane_stride=Register[f"DMA_{name}_PLANE_STRIDE"],
    )


DMA_SOURCE = _dma_port("SOURCE")
DMA_DESTINATION = _dma_port("DESTINATION")
DMA_DIMENSIONS_M1 = Field(Register.DMA_SOURCE_REGION, 9, 2)
U65_DMA_DESTINATION_DIMENSIONS_M1 = Field(Register.DMA_DESTINATION_REGION, 9, 2)
DMA_ROWS = Field(Register.DMA_ROWS)
DMA_PLANES = Field(Register.DMA_PLANES)
DMA_INDEX_REGION = Field(Register.DMA_INDEX_REGION, 0, 3)
DMA_INDEX_MAX = Field(Register.DMA_INDEX_MAX, PAYLOAD, 31)
