"""Runs one program once on a Corstone FVP."""

import math
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fvp.corstone.boards import MAX_COMMAND_LINE, Corstone
from fvp.corstone.log import Diagnosis, Fault, diagnose, notable_lines, read_counters
from fvp.process import MAX_PRINTED_BYTES, Finished, run_process

_PROGRAM = "program.pte"
_OUTPUT = "out"
# The simulator's own limit leaves out start-up and shutdown, and should expire before ours.
_MOST_GRACE_SECONDS = 30.0
_LEAST_GRACE_SECONDS = 3.0


class SimulationError(Exception):
    """A run failed. `fault` says how, and `log` is what the simulator printed."""

    def __init__(self, diagnosis: Diagnosis, log: str = "") -> None:
        super().__init__(diagnosis.message)
        self.fault = diagnosis.fault
        self.log = log


@dataclass(frozen=True)
class Simulation:
    """The outputs, the log and the NPU's counters of a completed run."""

    outputs: tuple[bytes, ...]
    log: str
    counters: dict[str, int]


@dataclass(frozen=True)
class Simulator:
    """A simulator's binary, with the firmware and the NPU size to start it with."""

    board: Corstone
    binary: Path
    firmware: Path
    macs: int
    # Skips the NPU's timing, after which its counters mean nothing.
    fast: bool

    def run(
        self, program: bytes, inputs: Sequence[bytes], output_sizes: Sequence[int], deadline: float
    ) -> Simulation:
        """Run `program` on `inputs`, allowing it `deadline` seconds.

        Raises SimulationError unless the run completed and wrote outputs of `output_sizes` bytes.
        """
        guest_line = _guest_command_line(len(inputs))
        # A new folder, so that no earlier run's output can be taken for this one's.
        with tempfile.TemporaryDirectory(prefix="etconform-fvp-") as name:
            folder = Path(name)
            (folder / _PROGRAM).write_bytes(program)
            for number, data in enumerate(inputs):
                (folder / f"i{number}").write_bytes(data)
            grace = min(max(deadline, _LEAST_GRACE_SECONDS), _MOST_GRACE_SECONDS)
            finished = run_process(
                self._command(folder, guest_line, deadline),
                deadline + grace,
                cwd=folder,
                env=simulator_environment(self.binary),
                excerpt=notable_lines,
            )
            if diagnosis := _diagnosis(finished, deadline):
                raise SimulationError(diagnosis, finished.output)
            outputs = _read_outputs(folder, output_sizes, finished.output)
        counters = {} if self.fast else read_counters(finished.output)
        return Simulation(outputs, finished.output, counters)

    def _command(self, folder: Path, guest_line: str, deadline: float) -> list[str]:
        board = self.board
        semihosting = {
            "enable": 1,
            "stack_base": 0,
            "heap_limit": 0,
            "cwd": folder,
            "cmd_line": guest_line,
        }
        parameters = [
            f"{board.macs_parameter}={self.macs}",
            *board.console,
            *(
                f"{board.semihosting_parameter(name)}={value}"
                for name, value in semihosting.items()
            ),
            *([f"{board.subsystem}ethosu.extra_args=--fast"] if self.fast else []),
        ]
        return [
            str(self.binary),
            *(word for parameter in parameters for word in ("-C", parameter)),
            *("-a", str(self.firmware), "--timelimit", str(math.ceil(deadline))),
        ]


def simulator_environment(binary: Path) -> dict[str, str]:
    """Return the environment for `binary`. The Corstone-320 needs its own Python library."""
    environment = dict(os.environ)
    libraries = (binary.resolve().parent / "../../python/lib").resolve()
    if libraries.is_dir():
        paths = [str(libraries), environment.get("LD_LIBRARY_PATH", "")]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))
    return environment


def _guest_command_line(inputs: int) -> str:
    line = f"executor_runner -m {_PROGRAM} -o {_OUTPUT}"
    line += "".join(f" -i i{number}" for number in range(inputs))
    if inputs and len(line) <= MAX_COMMAND_LINE:
        return line
    reason = f"{inputs} inputs do not fit the simulator's command line"
    if not inputs:
        reason = "The firmware cannot run a program without inputs"
    raise SimulationError(Diagnosis(Fault.BEYOND_FIRMWARE, f"{reason}. Use --device emulator"))


def _diagnosis(finished: Finished, deadline: float) -> Diagnosis | None:
    found = diagnose(finished.output)
    if found is not None and found.fault is not Fault.INCOMPLETE:
        return found
    if finished.printed_too_much:
        message = (
            f"The simulator was stopped after it printed more than {MAX_PRINTED_BYTES >> 20} MiB. "
            "If it is verbose and not stuck, build the firmware to print less"
        )
        return Diagnosis(Fault.TIME_LIMIT, message)
    if finished.status is None:
        message = f"The simulator ignored its limit of {deadline:g} s. Allow more with --deadline"
        return Diagnosis(Fault.TIME_LIMIT, message)
    if finished.status < 0:
        return Diagnosis(
            Fault.FAILED_CHECK, f"The simulator was killed by signal {-finished.status}"
        )
    if found is None and finished.status > 0:
        return Diagnosis(Fault.INCOMPLETE, f"The simulator exited with status {finished.status}")
    return found


def _read_outputs(folder: Path, sizes: Sequence[int], log: str) -> tuple[bytes, ...]:
    expected = {f"{_OUTPUT}-{number}.bin": size for number, size in enumerate(sizes)}
    found = {path.name: path.stat().st_size for path in sorted(folder.glob(f"{_OUTPUT}-*.bin"))}
    if found != expected:
        message = (
            f"The firmware wrote files of these sizes: {found}, where {expected} were due. "
            "Check the free space in the temporary folder"
        )
        raise SimulationError(Diagnosis(Fault.BAD_FILES, message), log)
    return tuple((folder / name).read_bytes() for name in expected)
