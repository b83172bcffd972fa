"""Writes command streams by hand, for what Vela never emits and for faults."""

import struct

import numpy as np

from fvp.ethosu import execute
from fvp.ethosu.stream.isa import LONG, Opcode, Register

CONFIGURATION_WORDS = {"u55": 0x00001807, "u65": 0x10003008, "u85": 0x20000117}
SCRATCH = 1
ON_CHIP_FLAG = 1 << 8
GLOBAL_SCALE = 1 << 8
U85_UNCLAMPED = 1 << 12
OUTPUT_ADDRESS = 0x800
SECOND_INPUT_ADDRESS = 0x400


def pack_payload(words, configuration):
    header = [1, configuration, 0, 5, 5, 5, 2 | (len(words) & 0xFFFF) << 16 | len(words) >> 16 << 8]
    return b"COP1" + struct.pack(f"<{len(header) + len(words)}I", *header, *words)


class Stream:
    def __init__(self, family):
        self.family = family
        self.words = []

    @property
    def offset(self):
        return 4 * len(self.words)

    def emit(self, code, parameter=0, payload=0):
        self.words.append(code | (parameter & 0xFFFF) << 16)
        if code & LONG:
            self.words.append(payload & 0xFFFFFFFF)
        return self

    def set(self, **values):
        """A long register takes an address, or a pair of parameter and payload."""
        for name, value in values.items():
            register = Register[name.upper()]
            if not register & LONG:
                self.emit(register, value)
            elif isinstance(value, tuple):
                self.emit(register, *value)
            else:
                self.emit(register, value >> 32 & 0xFF, value)
        return self

    def feature_map(self, port, shape, type, address, flags=0):
        """A dense NHWC map in scratch."""
        dtype = np.dtype(type)
        size_field = (dtype.itemsize.bit_length() - 1) << (1 if port == "ofm" else 2)
        values = {
            "precision": (dtype.kind == "i") | size_field | flags,
            "zero_point": 0,
            "region": SCRATCH,
            "base0": address,
            "height0_m1": shape[0] - 1,
            "height1_m1": shape[0] - 1,
            "width0_m1": shape[1] - 1,
            "stride_y": shape[1] * shape[2] * dtype.itemsize,
            "stride_x": shape[2] * dtype.itemsize,
        }
        return self.set(**{f"{port}_{name}": value for name, value in values.items()})

    def prepare(self, shape, input_type="int8", output_type="int8", output_flags=0):
        """Every register that a 1x1 pool or an elementwise operation reads, set to do nothing."""
        self.feature_map("ifm", shape, input_type, 0)
        self.feature_map("ifm2", shape, input_type, SECOND_INPUT_ADDRESS)
        self.feature_map("ofm", shape, output_type, OUTPUT_ADDRESS, GLOBAL_SCALE | output_flags)
        self.set(ofm_height_m1=shape[0] - 1, ofm_width_m1=shape[1] - 1, ofm_depth_m1=shape[2] - 1)
        self.set(ifm_depth_m1=shape[2] - 1, ifm_upscale=0, ifm2_broadcast=0)
        self.set(kernel_height_m1=0, kernel_width_m1=0, kernel_stride=0, accumulator_format=0)
        self.set(pad_top=0, pad_left=0, pad_bottom=0, pad_right=0)
        self.set(ofm_scale=(0, 1), operand_a_scale=(0, 1), operand_b_scale=(0, 1))
        limits = np.iinfo(output_type if np.dtype(output_type).itemsize <= 2 else "int16")
        self.set(activation=0, activation_min=limits.min, activation_max=limits.max)
        if self.family == "u85":
            self.set(ifm_broadcast=0)
            if np.dtype(output_type).itemsize > 2:
                self.set(activation=U85_UNCLAMPED)
        return self

    def copy(self, source, destination, length):
        """A plain DMA between two pairs of region and address."""
        self.set(dma_source_region=source[0], dma_source=source[1], dma_length=length)
        self.set(dma_destination_region=destination[0], dma_destination=destination[1])
        return self.emit(Opcode.DMA_START)

    def payload(self, stop=True):
        words = [*self.words, Opcode.STOP] if stop else self.words
        return pack_payload(words, CONFIGURATION_WORDS[self.family])

    def run(self, first=b"", second=b"", constants=b""):
        """Scratch from the output address on."""
        scratch = bytearray(0x1000)
        for address, values in ((0, first), (SECOND_INPUT_ADDRESS, second)):
            data = bytes(values)
            scratch[address : address + len(data)] = data
        execute(self.payload(), {0: constants, SCRATCH: scratch})
        return bytes(scratch[OUTPUT_ADDRESS:])
