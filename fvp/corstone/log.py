"""Reads the console of a Corstone FVP. Its exit status says nothing about the guest."""

import re
from dataclasses import dataclass
from enum import Enum, auto

COMPLETION_MARKER = "Program complete, exiting."


class Fault(Enum):
    CONFIG_MISMATCH = auto()
    HARD_FAULT = auto()
    MISSING_OPERATOR = auto()
    POOL_EXHAUSTED = auto()
    BAD_FILES = auto()
    # The runtime reported an error.
    REFUSED = auto()
    FAILED_CHECK = auto()
    TIME_LIMIT = auto()
    # The simulator ended without running the firmware to its end, and nothing says why.
    INCOMPLETE = auto()
    # A valid program that the firmware has no way to run.
    BEYOND_FIRMWARE = auto()


@dataclass(frozen=True)
class Diagnosis:
    fault: Fault
    # What happened, then the remedy.
    message: str


_BUILD = "Rebuild the firmware with build_executor_runner.sh"
# A cause comes before the errors that follow from it. `^[EF][: ]` has to leave out the harmless
# "Failed to initialize timing-adapter".
_SIGNS = (
    (
        Fault.CONFIG_MISMATCH,
        r"NPU config mismatch|No driver for product|ethosu_reserve_driver_ex failed",
        "The program, the firmware and the simulator disagree about the NPU. "
        f"{_BUILD} for the same --target, or set [npu] in the lab file to the firmware's",
    ),
    (
        Fault.HARD_FAULT,
        r"Hard fault",
        "Look up pc and lr with `arm-none-eabi-addr2line -e FIRMWARE`, "
        "and check that the firmware was built for the program's memory mode",
    ),
    (
        Fault.MISSING_OPERATOR,
        r"kernel '(?P<operator>[^']+)' not found|Missing operator: \[\d+\] (?P<listed>\S+)",
        f"{_BUILD}, with {{operator}} added to --select_ops_list",
    ),
    (
        Fault.POOL_EXHAUSTED,
        r"Failed to allocate scratch buffer",
        f"{_BUILD} and a larger "
        "--extra_build_flags=-DET_ARM_BAREMETAL_SCRATCH_TEMP_ALLOCATOR_POOL_SIZE=BYTES",
    ),
    (
        Fault.POOL_EXHAUSTED,
        r"Failed to allocate input file",
        f"{_BUILD} and a larger "
        "--extra_build_flags=-DET_ARM_BAREMETAL_SEMIHOSTING_FILE_ALLOCATOR_POOL_SIZE=BYTES",
    ),
    (
        Fault.POOL_EXHAUSTED,
        r"Could not allocate memory for|Memory allocation failed",
        f"{_BUILD} and a larger "
        "--extra_build_flags=-DET_ARM_BAREMETAL_METHOD_ALLOCATOR_POOL_SIZE=BYTES",
    ),
    (
        Fault.BAD_FILES,
        r"Could not open file",
        "The firmware cannot reach the run's folder. If the simulator runs in a container, "
        "point TMPDIR at a folder that it mounts",
    ),
    (
        Fault.REFUSED,
        r"Ethos-U invocation failed|of method \S+ failed with status|^E[: ]",
        "The runtime refused the program. Compare with --device emulator, "
        "and check that the firmware comes from the ExecuTorch version that lowered it",
    ),
    (
        Fault.FAILED_CHECK,
        r"^F[: ]|Assertion|^\[critical\]",
        "The firmware stopped itself. Check that it comes from the ExecuTorch version "
        "that lowered the program",
    ),
    (
        Fault.TIME_LIMIT,
        r"CPU time has been exceeded",
        "Allow more with --deadline. If the firmware printed nothing, "
        "check that it was built with --pte=semihosting",
    ),
)
_COUNTER = re.compile(r"\b(ethosu_pmu_(?:cycle_cntr|cntr\d+))\s*:\s*(\d{1,20})")
_EVENT_NAMES = re.compile(r"Ethos-U PMU Events:\s*\[([^\]]*)\]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def diagnose(log: str) -> Diagnosis | None:
    """None only if the firmware ran to its end without one error."""
    lines = [line.strip() for line in _COLOUR.sub("", log).splitlines()]
    for fault, sign, remedy in _SIGNS:
        for line in lines:
            if found := re.search(sign, line):
                operator = next(filter(None, found.groupdict().values()), "")
                return Diagnosis(fault, f"{line}\n{remedy.format(operator=operator)}")
    if any(COMPLETION_MARKER in line for line in lines):
        return None
    return Diagnosis(
        Fault.INCOMPLETE, f"The firmware never printed '{COMPLETION_MARKER}'\n{startup_advice(log)}"
    )


def startup_advice(log: str) -> str:
    if "libpython" in log:
        return "Put the simulator's own python/lib folder on LD_LIBRARY_PATH"
    if "executable stack" in log:
        return (
            "This host refuses the simulator's libraries. "
            "Clear their flag with `patchelf --clear-execstack`, or use an older distribution"
        )
    last = log.strip().splitlines()[-3:]
    return "\n".join(["The simulator's last words:", *last]) if last else "It printed nothing"


def read_counters(log: str) -> dict[str, int]:
    """The NPU's performance counters, under their event names where the log gives those."""
    listed = _EVENT_NAMES.search(log)
    events = listed[1].replace(",", " ").split() if listed else []
    names = {f"ethosu_pmu_cntr{number}": event.lower() for number, event in enumerate(events)}
    return {names.get(name, name): int(count) for name, count in _COUNTER.findall(log)}
