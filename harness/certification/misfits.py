"""Decides whether a listed case is excused for being too large for the device."""

from harness.certification.departures import departure
from harness.certification.must_pass import Listed
from harness.core.verdicts import Verdict
from harness.interfaces.device import DeviceMemory, MemoryBudget
from harness.judging.bundle import Bundle
from harness.judging.fit import MemoryUse, memory_uses
from harness.programs.flatbuffer import FormatError
from harness.programs.pte import read_program
from harness.results.result import Result


def sram_shortage(listed: Listed, result: Result, bundle: Bundle) -> MemoryUse | None:
    """Return the shortage of SRAM that excuses `result`, or None if none does.

    The list must allow it for this case, and the need is read again from the packed program. A
    budget or a pool excuses nothing, since the vendor chooses those.
    """
    if result.verdict is not Verdict.DOES_NOT_FIT or not listed.may_not_fit:
        return None
    stated = [u for u in result.memory_uses if (u.memory, u.limit_from) == ("sram", "device")]
    if not stated or bundle.delegation_problem or departure(listed, bundle):
        return None
    try:
        program = read_program(bundle.program)
    except FormatError:
        return None
    uses = memory_uses(program, {}, MemoryBudget(), DeviceMemory(sram=stated[0].available))
    return next((use for use in uses if not use.fits), None)
