"""The disassembler's text."""

import pytest

from fvp.ethosu import StreamError
from fvp.ethosu.listing import disassemble
from fvp.ethosu.operations import PoolMode
from fvp.ethosu.stream.isa import Opcode
from tests.fvp.ethosu.assembler import ON_CHIP_FLAG, Stream
from tests.fvp.ethosu.blobs import delegate_blocks, pack_blob


def blob_of(stream):
    tensors = {"inputs": [((2, 3, 4), 1, 0)], "outputs": [((2, 3, 4), 1, 0x800)]}
    return pack_blob(delegate_blocks(stream.payload(), scratch=4096, **tensors))


def test_lists_tensors_and_operations():
    stream = Stream("u85").copy((0, 0x20), (ON_CHIP_FLAG, 0x100), 256).emit(Opcode.DMA_WAIT)
    stream.prepare((2, 3, 4)).set(block_dependency=2)
    stream.set(ofm_block_height_m1=0, ofm_block_width_m1=1, ofm_block_depth_m1=15)
    stream.set(kernel_width_m1=2, pad_left=1, pad_right=1, ifm_zero_point=-7)
    stream.set(ofm_scale=(9 | 1 << 13, 171), activation=4 | 1 << 5)
    pool = stream.offset
    stream.emit(Opcode.POOL, PoolMode.SUM)
    assert list(disassemble(blob_of(stream))) == [
        f"ethos-u85-128, {len(stream.words) + 1} command words, 4096 scratch bytes",
        "input 0: 1x1x1x2x3x4 of 8 bits at r1+0x0",
        "output 0: 1x1x1x2x3x4 of 8 bits at r1+0x800",
        "0x000020  dma_start",
        "          size         256 bytes",
        "          from         r0+0x20",
        "          to           chip+0x100",
        "0x000024  dma_wait 0",
        f"{pool:#08x}  pool sum",
        "          input        2x3x4 int8 NHWC at r1+0x0, strides y 12 x 4, zero point -7",
        "          kernel       1x3, stride 1x1, dilation 1x1,"
        " padding top 0 left 1 bottom 0 right 1",
        "          accumulate   2x3x4 in 32 bits, from zero",
        "          scale        171 >> 9, rounding natural",
        "          activation   clamp -128..127, table from int8 to int8 at chip+0x100",
        "          output       2x3x4 int8 NHWC at r1+0x800, strides y 12 x 4",
        "          blocks       1x2x16, dependency 2",
        f"{pool + 4:#08x}  stop",
    ]


def test_lists_what_comes_before_a_faulty_command():
    lines = []
    with pytest.raises(StreamError, match="offset 0x0024"):
        lines.extend(disassemble(blob_of(Stream("u55").copy((0, 0), (1, 0), 8).emit(0x04))))
    assert "0x000020  dma_start" in lines
