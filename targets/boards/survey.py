"""The state of each board, found without taking it from anybody or waiting for it."""

import functools

from harness.interfaces.device import Unit
from harness.targets.boards import facts, locks
from harness.targets.boards.attempt import BoardAttempt
from harness.targets.boards.devicefarm import DeviceFarm
from harness.targets.boards.faults import BoardFault, Busy, Unavailable, Unfit
from harness.targets.boards.keeper import LockKeeper
from harness.targets.boards.member import Member, Needs, members
from harness.targets.boards.pool import NO_BOARDS, lease, quarantine_text
from harness.targets.boards.runners import runner_for
from harness.targets.boards.settings import BoardLab, BoardSettings, PoolTable
from harness.targets.boards.small_program import run_small_program

_SHOWN = ("model", "chipset", "os", "machine", "runner", "launcher")


def survey(lab: BoardLab, needs: Needs) -> list[Unit]:
    """Return the state of each board of `lab`, for programs with these `needs`."""
    try:
        found = members(lab)
    except BoardFault as fault:
        return [_unusable("adb", fault)]
    units = [_examine(member, lab.pool, needs) for member in found.members]
    units += [_unusable(serial, fault) for serial, fault in found.unusable.items()]
    return units or [Unit("adb", "missing", NO_BOARDS, usable=False)]


def _examine(member: Member, pool: PoolTable, needs: Needs) -> Unit:
    name = member.board.name
    try:
        member.require(needs)
        found = _probe(member.board, pool)
        if isinstance(found, Unavailable):
            raise found
        fit = member.fit(found, needs)
        with locks.locked(member.transport.key) as lock:
            history = lock.history
        quarantined = history.quarantine_left(pool)
        if not quarantined and (fault := _try_runner(member.board, pool, found.platform)):
            raise fault
    except Busy as busy:
        return Unit(name, busy.state, busy.text, usable=True)
    except (BoardFault, Unfit) as reason:
        return _unusable(name, reason)
    except OSError as error:
        return _unusable(name, BoardFault("broken", str(error)))
    if quarantined:
        text = f"{quarantine_text(history, pool)}. A new run tries it once if no other board works"
        return Unit(name, "quarantined", text, usable=True, faulty=True)
    shown = [fit.identity[key] for key in _SHOWN if key in fit.identity]
    if fit.emulated:
        shown.append("emulated, so no evidence about hardware")
    return Unit(name, "ready", ", ".join(shown), usable=True)


# Several targets ask about the same board, and one that hangs takes long to say nothing.
@functools.cache
def _probe(board: BoardSettings, pool: PoolTable) -> facts.BoardFacts | Unavailable:
    member = Member(board, pool)
    transport = member.transport
    with LockKeeper() as keeper:
        try:
            place = member.place(locks.history_of(transport.key).id)
            if holder := place and place.holder(keeper):
                return Busy("reserved", f"its labgrid place is acquired by {holder}")
            if not isinstance(transport, DeviceFarm):
                transport.connect(keeper)
            elif not transport.has_device(keeper):
                return Busy("unassigned", "the farm has assigned no device. A run joins its queue")
            return facts.ask(transport, keeper)
        except BoardFault as fault:
            return fault


@functools.cache
def _try_runner(board: BoardSettings, pool: PoolTable, platform: str) -> Unavailable | None:
    """Run a small program on the board, under a lease, and return why that failed, or None."""
    member = Member(board, pool)
    try:
        with lease(member) as (lock, keeper):
            if place := member.place(lock.history.id):
                place.acquire(keeper)
            runner, lock_id = runner_for(board.runner, platform), lock.history.id
            attempt = BoardAttempt(board, member.transport, keeper, runner, lock_id, pool.patience)
            run_small_program(attempt)
    except Unavailable as reason:
        return reason
    return None


def _unusable(name: str, reason: Unavailable) -> Unit:
    return Unit(
        name, reason.state, reason.text, usable=False, faulty=isinstance(reason, BoardFault)
    )
