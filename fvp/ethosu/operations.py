"""What a command stream asks for, as plain data in which the two NPUs no longer differ."""

from enum import Enum, IntEnum, auto
from typing import NamedTuple

Shape = tuple[int, int, int]  # height, width, channels

BRICK_CHANNELS = 16
ON_CHIP = -1  # in place of a region number


class ElementType(NamedTuple):
    signed: bool
    bits: int

    def __str__(self) -> str:
        return f"{'int' if self.signed else 'uint'}{self.bits}"

    @property
    def bounds(self) -> tuple[int, int]:
        low = -(1 << self.bits - 1) if self.signed else 0
        return low, low + (1 << self.bits) - 1


UINT8 = ElementType(False, 8)
INT8 = ElementType(True, 8)
INT16 = ElementType(True, 16)
INT32 = ElementType(True, 32)


class Span(NamedTuple):
    region: int
    address: int
    length: int


class Tile(NamedTuple):
    top: int
    left: int
    height: int
    width: int
    address: int


class Tiled(NamedTuple):
    """A feature map in memory. Strides are in bytes; only the brick layout has one for channels."""

    region: int
    tiles: tuple[Tile, ...]
    stride_y: int
    stride_x: int
    brick_stride: int | None


class Chained(NamedTuple):
    """A feature map that one U85 operation hands to the next on the chip."""

    buffer: int


class Immediate(NamedTuple):
    value: int


class FeatureMap(NamedTuple):
    shape: Shape
    type: ElementType
    zero_point: int
    storage: Tiled | Chained | Immediate


class Rounding(Enum):
    DOUBLE = auto()
    DOUBLE_ASYMMETRIC = auto()
    NATURAL = auto()
    SYMMETRIC = auto()
    TOWARDS_ZERO = auto()
    DOWNWARDS = auto()


class Scale(NamedTuple):
    multiplier: int = 1
    shift: int = 0
    rounding: Rounding = Rounding.NATURAL
    double_rounding_point: int = 0


UNIT_SCALE = Scale()


class ChannelScales(NamedTuple):
    """One record of bias, multiplier and shift for each output channel."""

    records: Span
    bias_bytes: int
    multiplier_bits: int
    rounding: Rounding
    double_rounding_point: int


class Table(NamedTuple):
    address: int  # in on-chip memory
    input: ElementType
    output: ElementType


class Curve(NamedTuple):
    """The 16-bit tanh or sigmoid."""

    is_tanh: bool
    address: int | None  # of its table in on-chip memory; the U55 has one built in


class Output(NamedTuple):
    """The steps from a raw result to memory, in the order of the fields."""

    scale: Scale | ChannelScales
    clamp: tuple[int, int] | None  # after the zero point is added; without it, results wrap
    table: Table | Curve | None
    reversed_axis: int | None
    axis_order: tuple[int, int, int]
    ofm: FeatureMap  # its shape is the stored one, after the axes are reordered


class Upscale(IntEnum):
    NONE = 0
    NEAREST = 1
    ZEROS = 2


class KernelAxis(NamedTuple):
    taps: int
    stride: int
    dilation: int
    pad_before: int
    pad_after: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def padded_size(self, outputs: int) -> int:
        return (outputs - 1) * self.stride + self.reach

    def real_size(self, outputs: int) -> int:
        """No register holds the input's size: it is whatever the padding leaves."""
        return max(self.padded_size(outputs) - self.pad_before - self.pad_after, 0)


class Kernel(NamedTuple):
    y: KernelAxis
    x: KernelAxis
    upscale: Upscale


class Start(Enum):
    ZERO = auto()
    PREVIOUS = auto()


class Accumulators(NamedTuple):
    shape: Shape
    bits: int
    start: Start | FeatureMap


class Traversal(Enum):
    DEPTH_FIRST = auto()
    PART_KERNEL_FIRST = auto()
    DEPTHWISE = auto()


class WeightLayout(NamedTuple):
    """Everything besides the NPU that decides the order of the weights in their streams."""

    traversal: Traversal
    output_channels: int
    input_channels: int  # 1 if depthwise
    y: KernelAxis
    x: KernelAxis
    input_bits: int
    block_depth: int
    microblock_depth: int
    sparse: bool
    fast: bool


class EncodedWeights(NamedTuple):
    streams: tuple[Span, ...]
    layout: WeightLayout


class Convolution(NamedTuple):
    ifm: FeatureMap
    kernel: Kernel
    weights: EncodedWeights | FeatureMap  # a feature map makes it a matrix product
    accumulators: Accumulators
    output: Output | None


class PoolMode(IntEnum):
    MAX = 0
    AVERAGE = 1
    CHANNEL_SUM = 2
    SUM = 3
    NONE = 4
    MIN = 5
    ARGMAX_X = 6
    ARGMAX_Y = 7


class Pool(NamedTuple):
    mode: PoolMode
    ifm: FeatureMap | None  # None in the mode that only passes the accumulators on
    kernel: Kernel
    accumulators: Accumulators
    output: Output | None


class CopyBatch(NamedTuple):
    """Consecutive 1x1 pools that differ only in where they read and write."""

    first: Pool
    offsets: list[int]  # of their commands
    sources: list[int]
    destinations: list[int]


class ElementwiseMode(IntEnum):
    MULTIPLY = 0
    ADD = 1
    SUBTRACT = 2
    MIN = 3
    MAX = 4
    LEAKY_RELU = 5
    ABS = 6
    LEADING_ZEROS = 7
    SHIFT_RIGHT = 8
    SHIFT_LEFT = 9
    LOGICAL_SHIFT_RIGHT = 10
    DIVIDE = 11
    EQUAL = 16
    NOT_EQUAL = 17
    GREATER_EQUAL = 18
    GREATER = 19
    AND = 33
    OR = 34
    XOR = 35
    NOT = 36
    AND_NOT = 42


class Operand(NamedTuple):
    source: FeatureMap
    scale: Scale


class Elementwise(NamedTuple):
    """Leaky ReLU has its input twice: scaled for the positive side, then for the negative."""

    mode: ElementwiseMode
    shape: Shape
    operands: tuple[Operand, ...]
    shift_rounding: Rounding
    output: Output


class ResizeMode(IntEnum):
    BILINEAR = 0
    REPLICATE = 1
    NEAREST = 2


class Sampling(NamedTuple):
    """Output `i` lies at input position `(i * step + offset) / unit`."""

    unit: int
    step: int
    offset: int


class Resize(NamedTuple):
    mode: ResizeMode
    shape: Shape
    ifm: FeatureMap
    y: Sampling
    x: Sampling
    output: Output


class DmaSide(NamedTuple):
    region: int
    address: int
    row_stride: int
    plane_stride: int
    indexed: bool


class DmaIndices(NamedTuple):
    region: int
    address: int
    plane_stride: int
    maximum: int


class Dma(NamedTuple):
    source: DmaSide
    destination: DmaSide
    planes: int
    rows: int
    row_bytes: int
    indices: DmaIndices | None


class Branch(NamedTuple):
    target: int
    conditional: bool


class Stop(NamedTuple):
    pass


Operation = Convolution | Pool | CopyBatch | Elementwise | Resize | Dma | Branch | Stop
