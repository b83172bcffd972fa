"""What a command stream asks for, as plain data in which the NPUs no longer differ."""

from enum import Enum, IntEnum, auto
from typing import NamedTuple

Shape = tuple[int, int, int]  # height, width, channels

BRICK_CHANNELS = 16
ON_CHIP = -1  # in place of a region number


class ElementType(NamedTuple):
    """The integer type of a feature map's elements."""

    signed: bool
    bits: int

    def __str__(self) -> str:
        return f"{'int' if self.signed else 'uint'}{self.bits}"

    @property
    def bounds(self) -> tuple[int, int]:
        """Return the lowest and the highest value of the type."""
        low = -(1 << self.bits - 1) if self.signed else 0
        return low, low + (1 << self.bits) - 1


UINT8 = ElementType(False, 8)
INT8 = ElementType(True, 8)
INT16 = ElementType(True, 16)
INT32 = ElementType(True, 32)


class Span(NamedTuple):
    """A range of bytes in a memory region."""

    region: int
    address: int
    length: int


class Tile(NamedTuple):
    """A rectangle of a feature map, and the address at which it is stored."""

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
    """A single value that a register supplies in place of a feature map."""

    value: int


class FeatureMap(NamedTuple):
    """A quantized tensor that an operation reads or writes."""

    shape: Shape
    type: ElementType
    zero_point: int
    storage: Tiled | Chained | Immediate


class Rounding(Enum):
    """How a right shift rounds. The double modes round twice, as TFLite does."""

    DOUBLE = auto()
    DOUBLE_ASYMMETRIC = auto()
    NATURAL = auto()
    SYMMETRIC = auto()
    TOWARDS_ZERO = auto()
    DOWNWARDS = auto()


class Scale(NamedTuple):
    """A fixed-point factor, `multiplier / 2**shift`, and how its product is rounded."""

    multiplier: int = 1
    shift: int = 0
    rounding: Rounding = Rounding.NATURAL
    double_rounding_point: int = 0


UNIT_SCALE = Scale()


class ChannelScales(NamedTuple):
    """One record of bias, multiplier and shift for each output channel."""

    records: tuple[Span, ...]  # for each core
    bias_bytes: int
    multiplier_bits: int
    rounding: Rounding
    double_rounding_point: int


class Table(NamedTuple):
    """A look-up table that serves as the activation function."""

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
    """How the input is doubled in height and width before a kernel reads it."""

    NONE = 0
    NEAREST = 1
    ZEROS = 2


class KernelAxis(NamedTuple):
    """A kernel's geometry along the height or the width. A tap is one position in it."""

    taps: int
    stride: int
    dilation: int
    pad_before: int
    pad_after: int

    @property
    def reach(self) -> int:
        """Return the distance that the taps cover, dilation included."""
        return (self.taps - 1) * self.dilation + 1

    def padded_size(self, outputs: int) -> int:
        """Return the size of the padded input that gives this many `outputs`."""
        return (outputs - 1) * self.stride + self.reach

    def real_size(self, outputs: int) -> int:
        """Return the size of the unpadded input for `outputs`, which no register holds."""
        return max(self.padded_size(outputs) - self.pad_before - self.pad_after, 0)


class Kernel(NamedTuple):
    """The window that a convolution or a pool slides over its input."""

    y: KernelAxis
    x: KernelAxis
    upscale: Upscale


class Start(Enum):
    """Whether accumulators start at zero, or keep the previous operation's sums."""

    ZERO = auto()
    PREVIOUS = auto()


class Accumulators(NamedTuple):
    """The wide integers in which an operation sums, before its output is scaled."""

    shape: Shape
    bits: int
    start: Start | FeatureMap


class Traversal(Enum):
    """The order in which a convolution walks over input channels and kernel taps."""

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
    cores: int


class EncodedWeights(NamedTuple):
    """Where a convolution's compressed weights lie, and how they are ordered."""

    streams: tuple[Span, ...]
    layout: WeightLayout


class Convolution(NamedTuple):
    """A convolution, dense or depthwise. Without `output`, its sums stay in the accumulators."""

    ifm: FeatureMap
    kernel: Kernel
    weights: EncodedWeights | FeatureMap  # a feature map makes it a matrix product
    accumulators: Accumulators
    output: Output | None


class PoolMode(IntEnum):
    """What a pool computes over each window. The values are the command's own."""

    MAX = 0
    AVERAGE = 1
    CHANNEL_SUM = 2
    SUM = 3
    NONE = 4
    MIN = 5
    ARGMAX_X = 6
    ARGMAX_Y = 7


class Pool(NamedTuple):
    """A pooling operation. Without `output`, its result stays in the accumulators."""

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
    """What an elementwise operation computes. The values are the command's own."""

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
    """An input of an elementwise operation, and the scale that is applied to it first."""

    source: FeatureMap
    scale: Scale


class Elementwise(NamedTuple):
    """An elementwise operation.

    Leaky ReLU has its input twice: scaled for the positive side, then for the negative.
    """

    mode: ElementwiseMode
    shape: Shape
    operands: tuple[Operand, ...]
    shift_rounding: Rounding
    output: Output


class ResizeMode(IntEnum):
    """How a resize interpolates. The values are the command's own."""

    BILINEAR = 0
    REPLICATE = 1
    NEAREST = 2


class Sampling(NamedTuple):
    """Output `i` lies at input position `(i * step + offset) / unit`."""

    unit: int
    step: int
    offset: int


class Resize(NamedTuple):
    """A change of height and width, on the U85."""

    mode: ResizeMode
    shape: Shape
    ifm: FeatureMap
    y: Sampling
    x: Sampling
    output: Output


class DmaSide(NamedTuple):
    """The source or the destination of a transfer. If `indexed`, the indices choose its rows."""

    region: int
    address: int
    row_stride: int
    plane_stride: int
    indexed: bool


class DmaIndices(NamedTuple):
    """Where the int32 row indices of a gather or a scatter lie, and the highest one allowed."""

    region: int
    address: int
    plane_stride: int
    maximum: int


class Dma(NamedTuple):
    """A transfer of `planes` times `rows` rows of bytes."""

    source: DmaSide
    destination: DmaSide
    planes: int
    rows: int
    row_bytes: int
    indices: DmaIndices | None


class Branch(NamedTuple):
    """A jump to the command at byte `target`. A conditional one tests the last result."""

    target: int
    conditional: bool


class Wait(NamedTuple):
    """A pause until at most `remaining` transfers, or kernel operations, are unfinished."""

    remaining: int


class Stop(NamedTuple):
    """The end of a run."""


Operation = Convolution | Pool | CopyBatch | Elementwise | Resize | Dma | Branch | Wait | Stop
