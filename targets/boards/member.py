"""One board of the pool: how to reach it, and whether it can take a target's programs."""

from collections.abc import Mapping
from dataclasses import dataclass

from harness.interfaces.device import Job
from harness.targets.boards import adb, labgrid
from harness.targets.boards.chipsets import CHIPSETS
from harness.targets.boards.devicefarm import DeviceFarm
from harness.targets.boards.facts import BoardFacts
from harness.targets.boards.faults import BoardFault, Unfit
from harness.targets.boards.keeper import LockKeeper
from harness.targets.boards.runners import BoardRunner, runner_for
from harness.targets.boards.settings import BoardLab, BoardSettings, PoolTable
from harness.targets.boards.ssh import Ssh
from harness.targets.boards.transport import Transport

_TRANSPORTS: dict[str, type[Transport]] = {"adb": adb.Adb, "ssh": Ssh, "devicefarm": DeviceFarm}
# Boards that adb has shown as ready. One that drops out later is a fault, not an absence.
_known_serials: dict[str, None] = {}


@dataclass(frozen=True)
class Needs:
    """What a program asks of a board."""

    # `enn`, or None for what runs on the CPU.
    delegate: str | None = None
    chipset: str | None = None


@dataclass(frozen=True)
class Fit:
    """How a board that suits a program will run it, and what results record of the board."""

    runner: BoardRunner
    identity: Mapping[str, str]
    emulated: bool


@dataclass(frozen=True)
class Discovery:
    """The boards to try, and those that adb lists but that cannot be used, by serial."""

    members: list["Member"]
    unusable: dict[str, BoardFault]


class Member:
    """A board of the pool, with the transport that reaches it."""

    def __init__(self, board: BoardSettings, pool: PoolTable) -> None:
        self.board = board
        self.transport = _TRANSPORTS[board.transport](board, pool)
        self._pool = pool

    @property
    def identity(self) -> dict[str, str]:
        """Return what the lab file says about the board, for results."""
        board = self.board
        known = {"board": board.name, "transport": board.transport, "address": board.address}
        return {name: value for name, value in known.items() if value}

    def place(self, lock_id: str) -> labgrid.Place | None:
        """Return the board's labgrid place, to be held under `lock_id`, or None if it has none."""
        name = self.board.labgrid_place
        return labgrid.Place(name, self._pool.labgrid_coordinator, lock_id) if name else None

    def require(self, needs: Needs) -> None:
        """Raise Unfit if the board cannot meet `needs`, judging without contacting it."""
        if absent := self.transport.missing() or (self.board.labgrid_place and labgrid.missing()):
            raise Unfit("missing", absent)
        if self.board.chipset is not None:
            _require_chipset(self.board.chipset, needs)

    def fit(self, facts: BoardFacts, needs: Needs, job: Job | None = None) -> Fit:
        """Choose the runner for `job`, given the board's `facts` and the program's `needs`.

        Raises:
            Unfit: The board or its runner is not for this program.
            BoardFault: The lab file is wrong about the board or its runner.
            Failure: The runner does not support the job's inputs or outputs.
        """
        board = self.board
        if board.chipset and facts.chipset and board.chipset != facts.chipset:
            raise BoardFault(
                "mislabelled",
                f"it is an {facts.chipset}, and the lab file says {board.chipset}. "
                f"Correct board.{board.name}.chipset",
            )
        _require_chipset(facts.chipset or board.chipset, needs)
        runner = runner_for(board.runner, facts.platform)
        runner.dialect.require(job, needs.delegate)
        identity = {
            **self.identity,
            **facts.identity,
            "runner": runner.dialect.binary,
            "runner_sha256": runner.binary_sha256,
            **({"launcher": " ".join(board.launcher)} if board.launcher else {}),
        }
        # An Arm core runs 32-bit Arm programs itself.
        foreign = runner.machine is not None and not facts.platform.startswith(runner.machine)
        foreign &= (runner.machine, facts.platform[:7]) != ("arm", "aarch64")
        under_qemu = any("qemu" in word for word in board.launcher)
        return Fit(runner, identity, facts.emulated or foreign or under_qemu)


def _require_chipset(chipset: str | None, needs: Needs) -> None:
    if needs.chipset in (None, chipset):
        return
    if chipset is None:
        text = f"it does not say that it is an {needs.chipset}. If it is, give its `chipset`"
        raise Unfit("unfit", f"{text} in the lab file")
    text = f"it is an {chipset}, and the program is for the {needs.chipset}"
    if chipset in CHIPSETS:
        text += (
            f". Compile for it with ETCONFORM_CHIPSET={chipset}, or exynos.chipset in the lab file"
        )
    raise Unfit("unfit", text)


def members(lab: BoardLab) -> Discovery:
    """Find the boards of `lab` or, if it lists none, those that adb sees. Raises BoardFault."""
    if lab.boards:
        return Discovery([Member(board, lab.pool) for board in lab.boards], {})
    with LockKeeper() as keeper:
        states = adb.attached(keeper)
    unusable = {serial: adb.state_fault(state) for serial, state in states.items()}
    if states.pop(adb.NO_SERIAL, None):
        unusable[adb.NO_SERIAL] = BoardFault("nameless", "adb cannot address it. Give it a serial")
    _known_serials.update(
        dict.fromkeys(serial for serial, state in states.items() if state == adb.READY)
    )
    found = [Member(BoardSettings(serial, "adb", serial), lab.pool) for serial in _known_serials]
    faults = {serial: fault for serial, fault in unusable.items() if serial not in _known_serials}
    return Discovery(found, faults)
