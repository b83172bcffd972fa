"""ExecuTorch's own firmware, `arm_executor_runner`, which reads and writes this machine's files."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fvp.corstone.boards import MAX_COMMAND_LINE, SHIM_MARK, Pools
from fvp.corstone.elf import read_symbols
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

_PROGRAM = "program.pte"
_OUTPUT = "out"
_COUNTER = re.compile(r"\b(ethosu_pmu_(?:cycle_cntr|cntr\d+))\s*:\s*(\d{1,20})")
_EVENT_NAMES = re.compile(r"Ethos-U PMU Events:\s*\[([^\]]{0,2000})\]")

_BUILD = "Rebuild the firmware with build_executor_runner.sh"
_ENLARGE = f"{_BUILD} and a larger --extra_build_flags=-DET_ARM_BAREMETAL_{{}}_POOL_SIZE=BYTES"
CONSOLE = Console(
    "Program complete, exiting.",
    (
        Sign(
            Fault.CONFIG_MISMATCH,
            ("NPU config mismatch", "No driver for product", "ethosu_reserve_driver_ex failed"),
            "The program, the firmware and the simulator disagree about the NPU. "
            f"{_BUILD} for the same --target, or set [npu] in the lab file to the firmware's",
        ),
        Sign(
            Fault.MISSING_OPERATOR,
            MISSING_KERNEL,
            f"{_BUILD}, with {{name}} added to --select_ops_list. "
            "`etconform inspect PROGRAM.pte` prints all that a program needs",
        ),
        Sign(
            Fault.MISSING_BACKEND,
            (r"Backend (\S{1,200}) is not registered",),
            "The firmware was built without {name}. "
            "Choose a target whose devices have that back end",
        ),
        Sign(
            Fault.POOL_EXHAUSTED,
            ("Failed to allocate scratch buffer",),
            _ENLARGE.format("SCRATCH_TEMP_ALLOCATOR")
            + ". The pool must fit the board's SRAM, unless the memory mode is Dedicated_Sram",
        ),
        Sign(
            Fault.POOL_EXHAUSTED,
            ("Failed to allocate input file",),
            _ENLARGE.format("SEMIHOSTING_FILE_ALLOCATOR"),
        ),
        Sign(
            Fault.POOL_EXHAUSTED,
            ("Could not allocate memory for", "Memory allocation failed"),
            _ENLARGE.format("METHOD_ALLOCATOR"),
        ),
        Sign(
            Fault.BAD_FILES,
            ("Could not open (?:output )?file", "Failed to (?:read whole|write whole output) file"),
            "The firmware cannot read or write the run's folder. Check its free space. "
            "If the simulator runs in a container, point TMPDIR at a folder that it mounts",
        ),
        Sign(
            Fault.HARD_FAULT,
            ("Hard fault",),
            "Look up pc and lr with `arm-none-eabi-addr2line -e FIRMWARE`, "
            "and check that the firmware was built for the program's memory mode",
        ),
        Sign(
            Fault.REFUSED,
            ("Ethos-U invocation failed", r"of method \S{1,400} failed with status", ERROR_LINE),
            "The runtime refused the program. Compare with --device emulator, "
            "and check that the firmware comes from the ExecuTorch version that lowered it",
        ),
        Sign(
            Fault.FAILED_CHECK,
            (FATAL_LINE, "Assertion"),
            "The firmware stopped itself. Check that it comes from the ExecuTorch version "
            "that lowered the program",
        ),
        Sign(
            Fault.TIME_LIMIT,
            ("CPU time has been exceeded",),
            "Allow more with --deadline. If the firmware printed nothing, "
            "check that it was built with --pte=semihosting",
        ),
    ),
    (
        re.escape(SHIM_MARK),
        _EVENT_NAMES.pattern,
        r"ethosu_pmu_cycle_cntr\s*:\s*\d",
        *(rf"ethosu_pmu_cntr{number}\s*:\s*\d" for number in range(8)),
    ),
)


def run_on_fvp(
    simulator: Simulator,
    program: bytes,
    inputs: Sequence[bytes],
    output_sizes: Sequence[int],
    deadline: float,
) -> Simulation:
    """Run `program` once on `simulator`, whose firmware was built for semihosting.

    Raises:
        SimulationError: It did not write outputs of `output_sizes` bytes in `deadline` seconds.
    """
    guest_line = _guest_command_line(len(inputs))
    # A new folder, so that no earlier run's output can be taken for this one's.
    with tempfile.TemporaryDirectory(prefix="etconform-fvp-") as name:
        folder = Path(name)
        (folder / _PROGRAM).write_bytes(program)
        for number, data in enumerate(inputs):
            (folder / f"i{number}").write_bytes(data)
        settings = {"enable": 1, "stack_base": 0, "heap_limit": 0, "cwd": folder}
        words = []
        for key, value in (settings | {"cmd_line": guest_line}).items():
            words += ["-C", f"{simulator.board.semihosting_parameter(key)}={value}"]
        log = simulator.run(folder, words, CONSOLE, deadline)
        outputs = _read_outputs(folder, output_sizes, log)
    return Simulation(outputs, log, {} if simulator.fast else read_counters(log))


def read_pools(firmware: Path) -> Pools:
    """Return the sizes of the arrays that hold the pools in the ELF file `firmware`."""
    sizes = {name: symbol.size for name, symbol in read_symbols(firmware).items()}
    scratch = sizes.get("temp_allocation_pool")
    return Pools(
        # Only Dedicated_Sram firmware has this one. Stripped firmware has none of them.
        fast_scratch=sizes.get("dedicated_sram", None if scratch is None else 0),
        scratch_pool=scratch,
        method_pool=sizes.get("method_allocation_pool"),
        program_pool=sizes.get("input_file_allocation_pool"),
    )


def read_counters(log: str) -> dict[str, int]:
    """Return the NPU's performance counters in `log`, under their event names if it has those."""
    listed = _EVENT_NAMES.search(log)
    events = listed[1].replace(",", " ").split() if listed else []
    names = {f"ethosu_pmu_cntr{number}": event.lower() for number, event in enumerate(events)}
    return {names.get(name, name): int(count) for name, count in _COUNTER.findall(log)}


def _guest_command_line(inputs: int) -> str:
    line = f"executor_runner -m {_PROGRAM} -o {_OUTPUT}"
    line += "".join(f" -i i{number}" for number in range(inputs))
    if inputs and len(line) <= MAX_COMMAND_LINE:
        return line
    reason = f"{inputs} inputs do not fit the simulator's command line"
    if not inputs:
        reason = "The firmware cannot run a program without inputs"
    raise SimulationError(Fault.BEYOND_FIRMWARE, f"{reason}. Use --device emulator")


def _read_outputs(folder: Path, sizes: Sequence[int], log: str) -> tuple[bytes, ...]:
    expected = {f"{_OUTPUT}-{number}.bin": size for number, size in enumerate(sizes)}
    found = {path.name: path.stat().st_size for path in sorted(folder.glob(f"{_OUTPUT}-*.bin"))}
    if found != expected:
        message = (
            f"The firmware wrote files of these sizes: {found}, where {expected} were due. "
            "Check the free space in the temporary folder"
        )
        raise SimulationError(Fault.BAD_FILES, message, log)
    return tuple((folder / name).read_bytes() for name in expected)
