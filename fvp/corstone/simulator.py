"""Starts a Corstone FVP, and decides from its console whether the firmware finished."""

import functools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fvp.corstone.boards import Corstone
from fvp.corstone.log import Console, Fault, SimulationError, diagnose, notable_lines
from fvp.process import MAX_PRINTED_BYTES, Finished, run_process

# The simulator's own limit leaves out start-up and shutdown, and should expire before ours.
_MOST_GRACE_SECONDS = 30.0
_LEAST_GRACE_SECONDS = 3.0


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

    def run(self, folder: Path, words: Sequence[str], console: Console, deadline: float) -> str:
        """Run the firmware in `folder`, with further arguments `words`, and return the log.

        Raises:
            SimulationError: The log, read as `console`, shows no clean end in `deadline` seconds.
        """
        board = self.board
        parameters = [
            f"{board.macs_parameter}={self.macs}",
            *board.console,
            *([f"{board.subsystem}ethosu.extra_args=--fast"] if self.fast else []),
        ]
        command = [
            str(self.binary),
            *(word for parameter in parameters for word in ("-C", parameter)),
            *("-a", str(self.firmware), *words, "--timelimit", str(math.ceil(deadline))),
        ]
        grace = min(max(deadline, _LEAST_GRACE_SECONDS), _MOST_GRACE_SECONDS)
        finished = run_process(
            command,
            deadline + grace,
            cwd=folder,
            env=simulator_environment(self.binary),
            excerpt=functools.partial(notable_lines, console=console),
        )
        if error := _diagnosis(finished, console, deadline):
            raise error
        return finished.output


def simulator_environment(binary: Path) -> dict[str, str]:
    """Return the environment for `binary`. The Corstone-320 needs its own Python library."""
    environment = dict(os.environ)
    libraries = (binary.resolve().parent / "../../python/lib").resolve()
    if libraries.is_dir():
        paths = [str(libraries), environment.get("LD_LIBRARY_PATH", "")]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))
    return environment


def _diagnosis(finished: Finished, console: Console, deadline: float) -> SimulationError | None:
    log = finished.output
    found = diagnose(log, console)
    if found is not None and found.fault is not Fault.INCOMPLETE:
        return found
    if finished.printed_too_much:
        message = (
            f"The simulator was stopped after it printed more than {MAX_PRINTED_BYTES >> 20} MiB. "
            "If it is verbose and not stuck, build the firmware to print less"
        )
        return SimulationError(Fault.TIME_LIMIT, message, log)
    if finished.status is None:
        message = f"The simulator ignored its limit of {deadline:g} s. Allow more with --deadline"
        return SimulationError(Fault.TIME_LIMIT, message, log)
    if finished.status < 0:
        message = f"The simulator was killed by signal {-finished.status}"
        return SimulationError(Fault.FAILED_CHECK, message, log)
    if found is None and finished.status > 0:
        message = f"The simulator exited with status {finished.status}"
        return SimulationError(Fault.INCOMPLETE, message, log)
    return found
