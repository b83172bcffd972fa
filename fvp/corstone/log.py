"""Reads the console of a Corstone FVP. Its exit status says nothing about the guest."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import IO

from fvp.corstone.boards import SHIM_MARK

COMPLETION_MARKER = "Program complete, exiting."


class Fault(Enum):
    """The ways in which a run on a simulator can fail."""

    CONFIG_MISMATCH = auto()
    HARD_FAULT = auto()
    MISSING_OPERATOR = auto()
    MISSING_BACKEND = auto()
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
    """A fault, and the message that explains it to the user."""

    fault: Fault
    # What happened, then the remedy.
    message: str


_BUILD = "Rebuild the firmware with build_executor_runner.sh"
# The start of a line. Each pattern begins with fixed text, so a long log is searched quickly.
_LINE = r"\n[ \t]*"
# A cause comes before the errors that follow from it. `[EF][: ]` has to leave out the harmless
# "Failed to initialize timing-adapter".
_SIGNS = (
    (
        Fault.CONFIG_MISMATCH,
        ("NPU config mismatch", "No driver for product", "ethosu_reserve_driver_ex failed"),
        "The program, the firmware and the simulator disagree about the NPU. "
        f"{_BUILD} for the same --target, or set [npu] in the lab file to the firmware's",
    ),
    (
        Fault.HARD_FAULT,
        ("Hard fault",),
        "Look up pc and lr with `arm-none-eabi-addr2line -e FIRMWARE`, "
        "and check that the firmware was built for the program's memory mode",
    ),
    (
        Fault.MISSING_OPERATOR,
        (r"kernel '([^'\n]{1,200})' not found", r"Missing operator: \[\d+\] (\S{1,200})"),
        f"{_BUILD}, with {{name}} added to --select_ops_list",
    ),
    (
        Fault.MISSING_BACKEND,
        (r"Backend (\S{1,200}) is not registered",),
        "The firmware was built without {name}. Choose a target whose devices have that back end",
    ),
    (
        Fault.POOL_EXHAUSTED,
        ("Failed to allocate scratch buffer",),
        f"{_BUILD} and a larger "
        "--extra_build_flags=-DET_ARM_BAREMETAL_SCRATCH_TEMP_ALLOCATOR_POOL_SIZE=BYTES",
    ),
    (
        Fault.POOL_EXHAUSTED,
        ("Failed to allocate input file",),
        f"{_BUILD} and a larger "
        "--extra_build_flags=-DET_ARM_BAREMETAL_SEMIHOSTING_FILE_ALLOCATOR_POOL_SIZE=BYTES",
    ),
    (
        Fault.POOL_EXHAUSTED,
        ("Could not allocate memory for", "Memory allocation failed"),
        f"{_BUILD} and a larger "
        "--extra_build_flags=-DET_ARM_BAREMETAL_METHOD_ALLOCATOR_POOL_SIZE=BYTES",
    ),
    (
        Fault.BAD_FILES,
        ("Could not open file",),
        "The firmware cannot reach the run's folder. If the simulator runs in a container, "
        "point TMPDIR at a folder that it mounts",
    ),
    (
        Fault.REFUSED,
        ("Ethos-U invocation failed", r"of method \S{1,400} failed with status", rf"{_LINE}E[: ]"),
        "The runtime refused the program. Compare with --device emulator, "
        "and check that the firmware comes from the ExecuTorch version that lowered it",
    ),
    (
        Fault.FAILED_CHECK,
        (rf"{_LINE}(?:F[: ]|\[critical\])", "Assertion"),
        "The firmware stopped itself. Check that it comes from the ExecuTorch version "
        "that lowered the program",
    ),
    (
        Fault.TIME_LIMIT,
        ("CPU time has been exceeded",),
        "Allow more with --deadline. If the firmware printed nothing, "
        "check that it was built with --pte=semihosting",
    ),
)
_COUNTER = re.compile(r"\b(ethosu_pmu_(?:cycle_cntr|cntr\d+))\s*:\s*(\d{1,20})")
_EVENT_NAMES = re.compile(r"Ethos-U PMU Events:\s*\[([^\]]{0,2000})\]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Whatever is read from a log: if it is too long to keep, a line with each of these stays.
_NOTABLE = (
    *(sign for _, signs, _ in _SIGNS for sign in signs),
    *map(re.escape, (COMPLETION_MARKER, SHIM_MARK)),
    _EVENT_NAMES.pattern,
    *(rf"ethosu_pmu_{name}\s*:\s*\d" for name in ("cycle_cntr", *(f"cntr{n}" for n in range(8)))),
)
_CHUNK_BYTES = 1 << 20
# How far a quoted line reaches to either side of its sign.
_REACH = 500


def diagnose(log: str) -> Diagnosis | None:
    """Say what went wrong in a run. None only if the firmware ran to its end without one error."""
    text = _plain(f"\n{log}")
    for fault, signs, remedy in _SIGNS:
        matches = filter(None, (re.search(sign, text) for sign in signs))
        if found := min(matches, key=re.Match.start, default=None):
            name = "".join(found.groups())
            return Diagnosis(fault, f"{_line_of(found)}\n{remedy.format(name=name)}")
    if COMPLETION_MARKER in text:
        return None
    return Diagnosis(
        Fault.INCOMPLETE, f"The firmware never printed '{COMPLETION_MARKER}'\n{startup_advice(log)}"
    )


def notable_lines(log: IO[bytes]) -> str:
    """Pick from a long log the lines that decide its diagnosis and counters, a piece at a time."""
    lines: dict[str, str] = {}
    piece = b"\n"
    while chunk := log.read(_CHUNK_BYTES) + log.readline(_REACH):
        # The pieces overlap, so that no sign is split, even within an endless line.
        piece = piece[-_REACH:] + chunk
        text = _plain(piece.decode(errors="replace"))
        for pattern in _NOTABLE:
            if pattern not in lines and (found := re.search(pattern, text)):
                lines[pattern] = _line_of(found)
    return "\n".join(dict.fromkeys(lines.values()))


def _plain(log: str) -> str:
    """Return `log` without colours, and with one kind of line end."""
    return _COLOUR.sub("", log).replace("\r", "\n")


def _line_of(found: re.Match[str]) -> str:
    text, start, end = found.string, found.start() + 1, found.end()
    before = text[max(0, start - _REACH) : start].rpartition("\n")[2]
    after = text[end : end + _REACH].partition("\n")[0]
    return (before + text[start:end] + after).strip()


def startup_advice(log: str) -> str:
    """Give the remedy for a simulator that ended early, or else its last words."""
    if "libpython" in log:
        return "Put the simulator's own python/lib folder on LD_LIBRARY_PATH"
    if "executable stack" in log:
        return (
            "This host refuses the simulator's libraries. "
            "Clear their flag with `patchelf --clear-execstack`, or use an older distribution"
        )
    last = [line[-_REACH:] for line in log.strip().splitlines()[-3:]]
    return "\n".join(["The simulator's last words:", *last]) if last else "It printed nothing"


def read_counters(log: str) -> dict[str, int]:
    """Return the NPU's performance counters in `log`, under their event names if it has those."""
    listed = _EVENT_NAMES.search(log)
    events = listed[1].replace(",", " ").split() if listed else []
    names = {f"ethosu_pmu_cntr{number}": event.lower() for number, event in enumerate(events)}
    return {names.get(name, name): int(count) for name, count in _COUNTER.findall(log)}
