"""Arm's prebuilt firmware: the inference runner of its ML Embedded Evaluation Kit.

It takes a program and its inputs from fixed addresses, runs the first method once, and copies the
outputs to another fixed address. The addresses and sizes here were read from the images of one
release of the package, so no other release is used.
"""

import functools
import importlib.metadata
import random
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

from fvp.corstone.boards import Corstone, Pools
from fvp.corstone.log import (
    ERROR_LINE,
    FATAL_LINE,
    MISSING_KERNEL,
    Console,
    Fault,
    Sign,
    SimulationError,
)
from fvp.corstone.simulator import Simulation, Simulator

PACKAGE, VERSION = "mlia-ethos-u", "0.1.0"
# Its one dependency is a tool that we never import, and that pins old releases of others.
INSTALL = f"`pip install --no-deps {PACKAGE}=={VERSION}`, or the same with `./run uv pip`"

PROGRAM_ADDRESS, INPUT_ADDRESS, OUTPUT_ADDRESS = 0x9000_0000, 0x9200_0000, 0x9300_0000
SCRATCH_POOL_ADDRESS = 0x9400_0000
_PROGRAM_BYTES = _SCRATCH_POOL_BYTES = 32 << 20
_TENSOR_AREA_BYTES = 16 << 20

_FILE = (
    "mlia/resources/backends/applications/"
    "inference_runner-sse-{}-26.03.0-executorch-ethos-{}-Default-noTA/mlek_inference_runner.axf"
)
# By NPU: the platform, the memory mode, and the bytes of fast scratch and of the method pool.
_BUILDS = {
    "u55": (300, "Shared_Sram", 0, 2 << 20),
    "u85": (320, "Dedicated_Sram_384KB", 384 << 10, 15_000_000),
}
NPUS = tuple(_BUILDS)

_COPIED = re.compile(r"(\d{1,9}) output tensor/s worth (\d{1,9}) bytes copied")
_COUNTER = re.compile(r"INFO - (NPU \w+): (\d{1,20}) (?:cycles|beats)")
_OWN_BUILD = "Choose another device, or an FVP with firmware of your own"
CONSOLE = Console(
    "Inference completed.",
    (
        Sign(
            Fault.POOL_EXHAUSTED,
            ("Memory allocation failed",),
            "The program does not fit a pool of Arm's prebuilt firmware. The method pool holds "
            f"the planned tensors and a copy of each input. Make the tensors smaller. {_OWN_BUILD}",
        ),
        Sign(
            Fault.HARD_FAULT,
            (r"Exception caught by function",),
            "The core took a fault. Compare with --device emulator or --device host",
        ),
        Sign(
            Fault.MISSING_OPERATOR,
            MISSING_KERNEL,
            f"Arm's prebuilt firmware has no kernel for {{name}}. {_OWN_BUILD}",
        ),
        Sign(
            Fault.MISSING_BACKEND,
            (r"Backend (\S{1,200}) is not registered",),
            "Arm's prebuilt firmware has no {name}. Choose a target whose devices have it",
        ),
        Sign(
            Fault.CONFIG_MISMATCH,
            ("NPU config mismatch", "Failed to initialise platform"),
            "The program, the firmware and the simulator disagree about the NPU",
        ),
        Sign(
            Fault.BEYOND_FIRMWARE,
            ("integer inputs, got ScalarType id Byte",),
            f"The firmware's Ethos-U back end is older than uint8 inputs. {_OWN_BUILD}",
        ),
        Sign(
            Fault.REFUSED,
            (r"E \[ExecuTorch: (?:EthosUBackend|VelaBinStream)",),
            "The Ethos-U back end or Arm's driver refused the program",
        ),
        Sign(
            Fault.FAILED_CHECK_IN_OLDER_RUNTIME,
            (r"F \[ExecuTorch:",),
            "The firmware's runtime, from March 2026, stopped itself",
        ),
        Sign(
            Fault.REFUSED_BY_OLDER_RUNTIME,
            (r"E \[ExecuTorch:", r"of method \S{1,400} failed with status"),
            "The firmware's runtime, from March 2026, refused the program",
        ),
        Sign(Fault.FAILED_CHECK, (FATAL_LINE, "terminate called"), "The firmware stopped itself"),
        Sign(Fault.REFUSED, (ERROR_LINE, "ERROR - "), "The firmware refused the program"),
        Sign(Fault.TIME_LIMIT, ("CPU time has been exceeded",), "Allow more with --deadline"),
    ),
    (_COPIED.pattern,),
)


@dataclass(frozen=True)
class Image:
    """One firmware file, with what it was built for. Its driver takes an NPU of any size."""

    path: Path
    memory_mode: str
    pools: Pools


@functools.cache
def find_image(board: Corstone) -> Image | None:
    """Return the installed image for `board`, or None. Nothing of the package is imported."""
    try:
        package = importlib.metadata.distribution(PACKAGE)
    except importlib.metadata.PackageNotFoundError:
        return None
    if package.version != VERSION or board.npu not in _BUILDS:
        return None
    platform, memory_mode, fast_scratch, method_pool = _BUILDS[board.npu]
    path = Path(str(package.locate_file(_FILE.format(platform, board.npu.upper()))))
    pools = Pools(fast_scratch, _SCRATCH_POOL_BYTES, method_pool, _PROGRAM_BYTES)
    return Image(path, memory_mode, pools) if path.is_file() else None


def run_on_fvp(
    simulator: Simulator,
    program: bytes,
    inputs: Sequence[bytes],
    output_sizes: Sequence[int],
    deadline: float,
) -> Simulation:
    """Run `program` once on `simulator`, whose firmware is a prebuilt image.

    Raises:
        SimulationError: It did not return outputs of `output_sizes` bytes in `deadline` seconds.
    """
    size = sum(output_sizes)
    with tempfile.TemporaryDirectory(prefix="etconform-fvp-") as name:
        folder = Path(name)
        words = []
        for address, file in write_memory(folder, program, inputs, size).items():
            words += ["--data", f"{file}@{address:#x}"]
        dump = folder / "outputs.bin"
        core = f"{simulator.board.subsystem}cpu0"
        words += ["--dump", f"{core}={dump.name}@Memory:{OUTPUT_ADDRESS:#x},{max(size, 1)}"]
        log = simulator.run(folder, words, CONSOLE, deadline)
        if not dump.is_file() or dump.stat().st_size != max(size, 1):
            message = (
                f"The simulator did not write the {size:,} bytes of output to a file. "
                "Check the free space in the temporary folder"
            )
            raise SimulationError(Fault.BAD_FILES, message, log)
        outputs = split_outputs(dump.read_bytes(), output_sizes, log)
    return Simulation(outputs, log, {} if simulator.fast else _read_counters(log))


def write_memory(
    folder: Path, program: bytes, inputs: Sequence[bytes], output_bytes: int
) -> dict[int, str]:
    """Write what must be in memory when the firmware starts, and return each address's file name.

    Raises:
        SimulationError: The program, the inputs or the outputs do not fit their area.
    """
    joined = b"".join(inputs)
    for what, needed, room in (
        ("program", len(program), _PROGRAM_BYTES),
        ("inputs", len(joined), _TENSOR_AREA_BYTES),
        ("outputs", output_bytes, _TENSOR_AREA_BYTES),
    ):
        if needed > room:
            message = f"Arm's prebuilt firmware has {room:,} bytes for the {what}, not {needed:,}"
            raise SimulationError(Fault.POOL_EXHAUSTED, f"{message}. {_OWN_BUILD}")
    contents = {
        PROGRAM_ADDRESS: program,
        INPUT_ADDRESS: joined,
        # Noise, so that an output which was never written cannot be right by luck.
        OUTPUT_ADDRESS: random.Random(0).randbytes(output_bytes),
    }
    names = {address: f"{address:x}.bin" for address, data in contents.items() if data}
    for address, name in names.items():
        (folder / name).write_bytes(contents[address])
    return names


def split_outputs(area: bytes, sizes: Sequence[int], log: str) -> tuple[bytes, ...]:
    """Cut the output `area` into outputs of `sizes` bytes.

    Raises:
        SimulationError: The console `log` does not confirm that just those were copied there.
    """
    found = _COPIED.search(log)
    count, size = map(int, found.groups()) if found else (0, 0)
    if (count, size) != (len(sizes), sum(sizes)):
        message = (
            f"The firmware returned {count} outputs of {size:,} bytes in all, "
            f"where {len(sizes)} of {sum(sizes):,} were due"
        )
        raise SimulationError(Fault.REFUSED, message, log)
    return tuple(area[start:end] for start, end in pairwise([0, *accumulate(sizes)]))


def _read_counters(log: str) -> dict[str, int]:
    """Return the NPU's performance counters in `log`. Its total of cycles is called `cycles`."""
    return {
        "cycles" if name == "NPU TOTAL" else name.lower().replace(" ", "_"): int(count)
        for name, count in _COUNTER.findall(log)
    }
