"""Published Ethos-U programs, with the outputs that their publisher tests on hardware."""

import json
from pathlib import Path

import numpy as np
import pytest

import fvp.ethosu

VECTORS = Path(__file__).resolve().parents[3] / "shared" / "data" / "npu-vectors"


@pytest.mark.skipif(not VECTORS.is_dir(), reason=f"{VECTORS} is absent")
@pytest.mark.parametrize("name", ["kws-u55-128", "kws-u55-256", "kws-u85-256"])
def test_output_is_byte_exact(name):
    files = {path.stem: path.read_bytes() for path in (VECTORS / name).iterdir()}
    layout = json.loads(files["layout"])
    garbage = np.random.default_rng(0)
    scratch = bytearray(garbage.bytes(layout["scratch_bytes"]))
    fast_bytes = layout["fast_scratch_bytes"]
    fast_scratch = scratch if fast_bytes is None else bytearray(garbage.bytes(fast_bytes))
    scratch[layout["input_offset"] : layout["input_offset"] + len(files["input"])] = files["input"]

    fvp.ethosu.execute(files["payload"], {0: files["constants"], 1: scratch, 2: fast_scratch})

    assert scratch[layout["output_offset"] :][: len(files["expected"])] == files["expected"]
