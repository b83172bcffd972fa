"""Published Ethos-U programs, with the outputs that their publisher tests on hardware."""

import json
from pathlib import Path

import numpy as np
import pytest

import fvp.ethosu
from fvp.ethosu.machine import Machine
from fvp.ethosu.operations import ON_CHIP, Dma, Pool, Wait
from fvp.ethosu.stream.isa import Opcode
from fvp.ethosu.stream.program import DecodedCommand, DecodedStream, decode_program

VECTORS = Path(__file__).resolve().parents[4] / "shared" / "data" / "npu-vectors"

pytestmark = [
    pytest.mark.skipif(not VECTORS.is_dir(), reason=f"{VECTORS} is absent"),
    pytest.mark.parametrize("name", ["kws-u55-128", "kws-u55-256", "kws-u85-256"]),
]


def read(name, file):
    return (VECTORS / name / file).read_bytes()


def memory(name):
    """The regions, with garbage in scratch, and the layout of input and output."""
    layout = json.loads(read(name, "layout.json"))
    garbage = np.random.default_rng(0)
    scratch = bytearray(garbage.bytes(layout["scratch_bytes"]))
    fast_bytes = layout["fast_scratch_bytes"]
    fast_scratch = scratch if fast_bytes is None else bytearray(garbage.bytes(fast_bytes))
    return {0: read(name, "constants.bin"), 1: scratch, 2: fast_scratch}, layout


def test_output_is_byte_exact(name):
    regions, layout = memory(name)
    data, expected = read(name, "input.bin"), read(name, "expected.bin")
    regions[1][layout["input_offset"] : layout["input_offset"] + len(data)] = data
    fvp.ethosu.execute(read(name, "payload.bin"), regions)
    assert regions[1][layout["output_offset"] :][: len(expected)] == expected


def test_softmax_of_one_dominant_class(name):
    """Older Velas double the reciprocal of the sum, which then reaches 2**31 and must saturate."""
    npu, steps = decode_program(read(name, "payload.bin"))
    first = next(at for at, step in enumerate(steps) if isinstance(step.operation, Pool))
    transfers = [step for step in steps[:first] if isinstance(step.operation, Dma)]
    tables = [step for step in transfers if step.operation.destination.region == ON_CHIP]
    logits = steps[first].operation.ifm.storage
    one_hot = np.array([127] + [-128] * 11, "int8").tobytes()
    regions, layout = memory(name)
    regions[logits.region][logits.tiles[0].address : logits.tiles[0].address + 12] = one_hot
    wait = DecodedCommand(0, Opcode.DMA_WAIT, Wait(0))
    Machine(DecodedStream(npu, (*tables, wait, *steps[first:]))).run(regions)
    assert regions[1][layout["output_offset"] :][:12] == one_hot
