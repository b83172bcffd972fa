"""What a program costs: its memory, whether that fits, and the compiler's estimates."""

from dataclasses import dataclass
from typing import Any

from harness.interfaces.backend import Estimates
from harness.interfaces.device import Device
from harness.judging.bundle import Bundle
from harness.judging.fit import MemoryUse, describe_misfit, memory_uses
from harness.programs.flatbuffer import FormatError
from harness.programs.pte import read_program


@dataclass(frozen=True)
class Fit:
    """A program's needs beside each known size, and the message if it is beyond any."""

    uses: tuple[MemoryUse, ...] = ()
    problem: str | None = None

    @property
    def can_run(self) -> bool:
        """Whether the device itself has the room. A budget does not stop a program running."""
        return all(use.fits for use in self.uses if use.limit_from == "device")


def assess_fit(bundle: Bundle, device: Device) -> Fit:
    """Hold the bundle's program to the sizes of `device`, and to its budget."""
    try:
        program = read_program(bundle.program)
    except FormatError:
        # It is for the device to refuse it.
        return Fit()
    files = {"program": len(bundle.program), "data_files": sum(map(len, bundle.data.values()))}
    uses = memory_uses(program, files, device.budget, device.memory)
    if all(use.fits for use in uses):
        return Fit(uses)
    return Fit(uses, describe_misfit(uses, program, device.budget))


def memory_fields(program: bytes) -> dict[str, dict[str, int]]:
    """Return the fields `memory` and `pools` of a result, or none if `program` cannot be read."""
    try:
        read = read_program(program)
    except FormatError:
        return {}
    return {"memory": read.memory, "pools": read.pools}


def estimate_fields(estimates: Estimates | None) -> dict[str, Any]:
    """Return the fields of a result that hold `estimates`."""
    if estimates is None:
        return {}
    return {"estimates": estimates.totals, "estimated_layer_cycles": estimates.layer_cycles}
