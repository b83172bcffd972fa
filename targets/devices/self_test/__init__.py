"""A small program for each NPU, with which a simulator shows that it works, without torch.

Each quantizes four numbers on the CPU, reverses them with a linear layer on the NPU, and
dequantizes them. `python -m tests.targets.make_self_test_programs` writes the files.
"""

from pathlib import Path

import numpy as np

from harness.core.values import Value
from harness.core.verdicts import Failure
from harness.interfaces.device import Device, Job

FOLDER = Path(__file__).parent
INPUT = np.array([[-1.0, -0.25, 0.5, 1.0]], np.float32)
# Two steps of the programs' quantization.
_TOLERANCE = 0.016
_DEADLINE = 120.0


def run_small_program(device: Device, accelerator: str) -> str | None:
    """Run the program for `accelerator`, such as `ethos-u55-128`. Return what failed, or None."""
    value, due = Value.of(INPUT), INPUT[:, ::-1]
    program = (FOLDER / f"{accelerator}.pte").read_bytes()
    try:
        ((output,),) = device.run(
            Job(program, ((value,),), ((value.spec,),), 0, _DEADLINE)
        ).output_sets
    except Failure as failure:
        return f"a small test program did not run. {failure.message}"
    if not np.allclose(output.array, due, rtol=0, atol=_TOLERANCE):
        return f"a small test program gave {output.array[0]}, where {due[0]} was due"
    return None
