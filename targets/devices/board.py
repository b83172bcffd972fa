"""The pool of boards, as one device. It has never met a real board."""

import dataclasses
from collections.abc import Mapping, Sequence

from harness.interfaces.device import Device, DeviceKind, Execution, Job, Unit
from harness.targets.boards import adb
from harness.targets.boards.chipsets import compiled_for
from harness.targets.boards.faults import Unfit
from harness.targets.boards.jobs import require_fitting_inputs
from harness.targets.boards.member import Member, Needs
from harness.targets.boards.pool import BoardSearch
from harness.targets.boards.settings import BoardLab
from harness.targets.boards.survey import survey


class Board(Device):
    """Runs each job on a board of the pool. With `exynos`, the board must have the right NPU."""

    name = "board"
    # That is etconform's runner. Samsung's refuses such a job itself.
    runs_scenarios = True
    loads_data = True

    def __init__(self, lab: BoardLab, *, exynos: bool = False) -> None:
        self._lab = lab
        self._needs = Needs("enn", lab.chipset) if exynos else Needs()
        self._latest: BoardSearch | None = None
        self.on_request = not exynos

    @property
    def kind(self) -> DeviceKind:
        """Return `hardware`, unless the latest job ran on an emulated board."""
        emulated = self._latest is not None and self._latest.emulated
        return DeviceKind.EMULATED if emulated else DeviceKind.HARDWARE

    @property
    def identity(self) -> Mapping[str, str]:
        """Return what the board that took the latest job said about itself."""
        return {} if self._latest is None else self._latest.identity

    def missing(self) -> str | None:
        """Return the tools that are lacking to reach any board, or None. It contacts no board."""
        if not self._lab.boards:
            absent = adb.Adb.missing()
            return absent and f"{absent}, or list your boards in a lab file"
        problems = []
        for board in self._lab.boards:
            try:
                Member(board, self._lab.pool).require(Needs())
                return None
            except Unfit as reason:
                problems.append(reason.text)
        return "; ".join(dict.fromkeys(problems))

    def self_test(self) -> str | None:
        """Run a small program on each board, and return why none is usable, or None if one is."""
        units = survey(self._lab, self._needs)
        if any(unit.usable for unit in units):
            return None
        return "\n".join(f"{unit.name} ({unit.state}): {unit.text}" for unit in units)

    def survey(self, *, wanted: bool) -> Sequence[Unit]:
        """Return each board's state. It starts adb's server to find boards only if `wanted`."""
        if self._lab.boards or wanted or adb.server_is_named():
            return survey(self._lab, self._needs)
        text = (
            "`etconform doctor --device board` looks for attached boards, and starts adb's server"
        )
        return [Unit("adb", "unasked", text, usable=False)]

    def describe(self) -> str:
        """Return the boards' names and transports. It contacts no board."""
        names = (f"{board.name} ({board.transport})" for board in self._lab.boards)
        return ", ".join(names) or "whichever boards adb lists"

    def run(self, job: Job) -> Execution:
        """Lease a board that suits `job`, and run the job on it. Raises Failure."""
        self._latest = None
        require_fitting_inputs(job)
        needs = self._needs
        # A bundle, or a partitioner of the user's own, may be for another chipset than the lab's.
        if needs.chipset is not None and (chipset := compiled_for(job.program)):
            needs = dataclasses.replace(needs, chipset=chipset)
        self._latest = BoardSearch(self._lab, needs, job)
        return self._latest.run()
