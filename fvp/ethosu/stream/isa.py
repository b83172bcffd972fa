"""The opcodes of the NPUs. A code is the low half of a command's first word."""

from enum import IntEnum

# Commands with this bit set have a second word, and an opcode space of their own.
LONG = 0x4000


class Opcode(IntEnum):
    """Commands that do something."""

    STOP = 0x00
    INTERRUPT = 0x01
    CONVOLUTION = 0x02
    DEPTHWISE = 0x03
    POOL = 0x05
    ELEMENTWISE = 0x06
    RESIZE = 0x07
    DMA_START = 0x10
    DMA_WAIT = 0x11
    KERNEL_WAIT = 0x12
    COUNTER_MASK = 0x13
    BRANCH = LONG | 0x100


class Register(IntEnum):
    """Commands that set a register. Sizes ending in M1 hold the value minus one."""

    PAD_TOP = 0x100
    PAD_LEFT = 0x101
    PAD_RIGHT = 0x102
    PAD_BOTTOM = 0x103
    IFM_DEPTH_M1 = 0x104
    IFM_PRECISION = 0x105
    IFM_UPSCALE = 0x107
    IFM_BROADCAST = 0x108
    IFM_ZERO_POINT = 0x109
    IFM_WIDTH0_M1 = 0x10A
    IFM_HEIGHT0_M1 = 0x10B
    IFM_HEIGHT1_M1 = 0x10C
    IFM_BUFFER_END = 0x10D
    IFM_REGION = 0x10F
    OFM_WIDTH_M1 = 0x111
    OFM_HEIGHT_M1 = 0x112
    OFM_DEPTH_M1 = 0x113
    OFM_PRECISION = 0x114
    OFM_BLOCK_WIDTH_M1 = 0x115
    OFM_BLOCK_HEIGHT_M1 = 0x116
    OFM_BLOCK_DEPTH_M1 = 0x117
    OFM_ZERO_POINT = 0x118
    OFM_WIDTH0_M1 = 0x11A
    OFM_HEIGHT0_M1 = 0x11B
    OFM_HEIGHT1_M1 = 0x11C
    OFM_REGION = 0x11F
    KERNEL_WIDTH_M1 = 0x120
    KERNEL_HEIGHT_M1 = 0x121
    KERNEL_STRIDE = 0x122
    PARALLEL_MODE = 0x123
    ACCUMULATOR_FORMAT = 0x124
    ACTIVATION = 0x125
    ACTIVATION_MIN = 0x126
    ACTIVATION_MAX = 0x127
    WEIGHT_REGION = 0x128
    SCALE_REGION = 0x129
    RESIZE_X_NUMERATOR_M1 = 0x12A
    RESIZE_Y_NUMERATOR_M1 = 0x12B
    RESIZE_X_OFFSET = 0x12C
    RESIZE_Y_OFFSET = 0x12D  # on the U55, where the accumulator buffer starts
    WEIGHT_FORMAT = 0x12E
    BLOCK_DEPENDENCY = 0x12F
    DMA_SOURCE_REGION = 0x130
    DMA_DESTINATION_REGION = 0x131
    DMA_ROWS = 0x132
    DMA_PLANES = 0x133
    DMA_INDEX_REGION = 0x134
    IFM2_BROADCAST = 0x180
    IFM2_SCALAR = 0x181
    IFM2_PRECISION = 0x185
    IFM2_ZERO_POINT = 0x189
    IFM2_WIDTH0_M1 = 0x18A
    IFM2_HEIGHT0_M1 = 0x18B
    IFM2_HEIGHT1_M1 = 0x18C
    IFM2_BUFFER_START = 0x18D
    IFM2_REGION = 0x18F

    IFM_BASE0 = LONG | 0x00
    IFM_BASE1 = LONG | 0x01
    IFM_BASE2 = LONG | 0x02
    IFM_BASE3 = LONG | 0x03
    IFM_STRIDE_X = LONG | 0x04
    IFM_STRIDE_Y = LONG | 0x05
    IFM_STRIDE_C = LONG | 0x06
    OFM_BASE0 = LONG | 0x10
    OFM_BASE1 = LONG | 0x11
    OFM_BASE2 = LONG | 0x12
    OFM_BASE3 = LONG | 0x13
    OFM_STRIDE_X = LONG | 0x14
    OFM_STRIDE_Y = LONG | 0x15
    OFM_STRIDE_C = LONG | 0x16
    WEIGHT0_BASE = LONG | 0x20
    WEIGHT0_LENGTH = LONG | 0x21
    SCALE_BASE = LONG | 0x22
    SCALE_LENGTH = LONG | 0x23
    OFM_SCALE = LONG | 0x24
    OPERAND_A_SCALE = LONG | 0x25
    OPERAND_B_SCALE = LONG | 0x26
    OPERAND_SCALAR = LONG | 0x27
    DMA_SOURCE = LONG | 0x30
    DMA_DESTINATION = LONG | 0x31
    DMA_LENGTH = LONG | 0x32
    DMA_SOURCE_ROW_STRIDE = LONG | 0x33
    DMA_SOURCE_PLANE_STRIDE = LONG | 0x34
    DMA_DESTINATION_ROW_STRIDE = LONG | 0x35
    DMA_DESTINATION_PLANE_STRIDE = LONG | 0x36
    DMA_INDEX = LONG | 0x37
    DMA_INDEX_MAX = LONG | 0x38
    DMA_INDEX_SKIP = LONG | 0x39
    IFM2_BASE0 = LONG | 0x80
    IFM2_BASE1 = LONG | 0x81
    IFM2_BASE2 = LONG | 0x82
    IFM2_BASE3 = LONG | 0x83
    IFM2_STRIDE_X = LONG | 0x84
    IFM2_STRIDE_Y = LONG | 0x85
    IFM2_STRIDE_C = LONG | 0x86
    WEIGHT1_BASE = LONG | 0x90
    WEIGHT1_LENGTH = LONG | 0x91
    WEIGHT2_BASE = LONG | 0x92  # on the U65, this pair locates the second core's scales
    WEIGHT2_LENGTH = LONG | 0x93
    WEIGHT3_BASE = LONG | 0x94
    WEIGHT3_LENGTH = LONG | 0x95
    RESIZE_X_STEP = LONG | 0x96
    RESIZE_Y_STEP = LONG | 0x97


_U55_AND_U65_ONLY = {Register.IFM_BUFFER_END, Register.IFM2_BUFFER_START, Register.IFM2_SCALAR}
_U65_ONLY = {Register.PARALLEL_MODE}
_SECOND_CORE = {
    Register.WEIGHT1_BASE,
    Register.WEIGHT1_LENGTH,
    Register.WEIGHT2_BASE,
    Register.WEIGHT2_LENGTH,
}
_U85_ONLY = {
    Opcode.RESIZE,
    Opcode.BRANCH,
    Register.IFM_BROADCAST,
    Register.RESIZE_X_NUMERATOR_M1,
    Register.RESIZE_Y_NUMERATOR_M1,
    Register.RESIZE_X_OFFSET,
    Register.RESIZE_X_STEP,
    Register.RESIZE_Y_STEP,
    Register.WEIGHT_FORMAT,
    Register.OPERAND_SCALAR,
    Register.DMA_INDEX_REGION,
    Register.DMA_DESTINATION_ROW_STRIDE,
    Register.DMA_DESTINATION_PLANE_STRIDE,
    Register.DMA_INDEX,
    Register.DMA_INDEX_MAX,
    Register.DMA_INDEX_SKIP,
    Register.WEIGHT3_BASE,
    Register.WEIGHT3_LENGTH,
}
_ALL: list[Opcode | Register] = [*Opcode, *Register]

COMMANDS: dict[str, dict[int, Opcode | Register]] = {
    "u55": {int(code): code for code in _ALL if code not in _U85_ONLY | _U65_ONLY | _SECOND_CORE},
    "u65": {int(code): code for code in _ALL if code not in _U85_ONLY},
    "u85": {int(code): code for code in _ALL if code not in _U55_AND_U65_ONLY | _U65_ONLY},
}
