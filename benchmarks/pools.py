"""Compares `Result.pools` with what Arm's firmware uses on QEMU: `python benchmarks/pools.py DIR`.

DIR holds programs for `cpu` or `u55` at any depth, as `--save-bundles` writes them.
"""

import re
import sys
from pathlib import Path

from harness.core.values import Value
from harness.core.verdicts import Failure
from harness.interfaces.device import Job
from harness.programs.pte import read_program
from harness.targets.devices.qemu import Qemu


def measure(data: bytes) -> tuple[int, int, int, int]:
    """Return the estimated and the used bytes of the runtime's structures, and of the temp pool."""
    program = read_program(data)
    method = program.methods["forward"]
    inputs = tuple(Value(value.spec, bytes(value.spec.nbytes)) for value in method.inputs)
    job = Job(data, (inputs,), (tuple(value.spec for value in method.outputs),), 0, 600)
    log = Qemu().run(job).log
    structures = re.findall(r"Method memory allocated: (\d+)", log)[-1]
    temporary = re.findall(r"Temp memory: Used: \d+; Peak: (\d+)", log)[-1]
    return method.runtime_bytes, int(structures), program.pools["scratch_pool"], int(temporary)


def main() -> None:
    """Print a line for each program that the firmware can run."""
    print("structures: estimated, used; temp pool: stated, used")
    for path in sorted(Path(sys.argv[1]).rglob("*.pte")):
        try:
            print(*(f"{size:9,}" for size in measure(path.read_bytes())), path)
        except Failure as failure:
            print(f"{failure.verdict:>39}", path)


if __name__ == "__main__":
    main()
