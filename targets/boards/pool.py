"""Finds a board for a job, leases it, and keeps track of those that fail."""

import contextlib
import enum
import hashlib
import logging
import time
from collections.abc import Iterator, Mapping

from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import Execution, Job
from harness.targets.boards import facts, locks
from harness.targets.boards.attempt import BoardAttempt
from harness.targets.boards.faults import BoardFault, Busy, Unavailable, Unfit
from harness.targets.boards.keeper import LockKeeper
from harness.targets.boards.member import Member, Needs, members
from harness.targets.boards.settings import BoardLab, PoolTable

logger = logging.getLogger(__name__)

NO_BOARDS = "adb lists no board. Attach one with USB debugging on, or list yours in a lab file"
_LOCK_PAUSE = 0.05
# Between tries that cost a connection.
_LONG_PAUSE = 2.0

# Boards that have failed this process since its last good run. The retry goes to another.
_failed_lately: set[str] = set()
# Boards that have failed this process since their own last good run in it.
_failed_here: set[str] = set()


class _Rank(enum.IntEnum):
    """The order in which boards are tried. A busy board is awaited before one of a later rank."""

    SOUND = 0
    FAILED_LATELY = 1
    # Out of the pool since an earlier run. It may have been mended, so it gets one try.
    QUARANTINED = 2


class _MaybeRebooting(Unavailable):
    """It answered a moment ago, and may be rebooting."""


class BoardSearch:
    """The search for a board to run one job on.

    Processes share boards through lock files alone, so the search polls. Each round tries the
    remaining boards in order of rank. A board that is unfit or faulty drops out. One that is busy
    or may be rebooting stays in, until `pool.wait` has passed. The first board to be leased and to
    answer gets the job. A fault after that ends the search, and the caller's retry prefers another
    board.

    `identity` and `emulated` describe the board that took the job.
    """

    def __init__(self, lab: BoardLab, needs: Needs, job: Job) -> None:
        self._lab = lab
        self._needs = needs
        self._job = job
        self._reasons: dict[str, Unavailable] = {}
        self._not_before: dict[str, float] = {}
        self.identity: Mapping[str, str] = {}
        self.emulated = False

    def run(self) -> Execution:
        """Run the job on the first board that takes it, and return its outputs.

        Raises:
            Failure: The program failed, no board can run it (`not_run`), or the boards are faulty
                or stayed busy (`infra_error`).
        """
        try:
            found = members(self._lab)
        except BoardFault as fault:
            raise Failure(Verdict.INFRA_ERROR, fault.text, fault.log) from None
        self._reasons |= {
            name: Unfit(reason.state, reason.text) for name, reason in found.unusable.items()
        }
        left = [member for member in found.members if self._may_fit(member)]
        expiry = time.monotonic() + self._lab.pool.wait
        while left:
            if (execution := self._try_boards(left)) is not None:
                return execution
            left = [member for member in left if not self._is_out(member)]
            if left and time.monotonic() > expiry:
                waited = f"No board came free within {self._lab.pool.wait:g} s (pool.wait)"
                raise self._failure(Verdict.INFRA_ERROR, waited)
            time.sleep(_LOCK_PAUSE if left else 0)
        if any(isinstance(reason, BoardFault) for reason in self._reasons.values()):
            raise self._failure(Verdict.INFRA_ERROR, "No board is working")
        heading = "No board can run this program" if self._reasons else NO_BOARDS
        raise self._failure(Verdict.NOT_RUN, heading)

    def _try_boards(self, left: list[Member]) -> Execution | None:
        ranked = [(order, member) for member in left if (order := self._rank(member))]
        awaited = _Rank.QUARANTINED
        for (rank, _), member in sorted(ranked, key=lambda pair: pair[0]):
            name = member.board.name
            if rank > awaited:
                break
            if time.monotonic() >= self._not_before.get(name, 0.0):
                try:
                    return self._lease_and_run(member)
                except Unavailable as reason:
                    if name not in self._reasons or self._reasons[name].state != reason.state:
                        logger.info("The board %s is unavailable (%s)", name, reason.state)
                    self._reasons[name] = reason
                    if reason.state != "busy":
                        pause = min(_LONG_PAUSE, self._lab.pool.patience / 4)
                        self._not_before[name] = time.monotonic() + pause
            if isinstance(self._reasons[name], Busy):
                awaited = rank
        return None

    def _rank(self, member: Member) -> tuple[_Rank, int] | None:
        key, pool = member.transport.key, self._lab.pool
        history = locks.history_of(key)
        if not history.quarantine_left(pool):
            return _Rank.FAILED_LATELY if key in _failed_lately else _Rank.SOUND, history.failures
        if key not in _failed_here:
            return _Rank.QUARANTINED, history.failures
        self._reasons[member.board.name] = BoardFault("quarantined", quarantine_text(history, pool))
        return None

    def _lease_and_run(self, member: Member) -> Execution:
        key = member.transport.key
        with lease(member) as (lock, keeper):
            found = self._reach(member, lock, keeper)
            fit = member.fit(found, self._needs, self._job)
            self.identity, self.emulated = fit.identity, fit.emulated
            attempt = BoardAttempt(
                member.board,
                member.transport,
                keeper,
                fit.runner,
                lock.history.id,
                self._lab.pool.patience,
            )
            try:
                execution = attempt.run(self._job)
            except BoardFault as fault:
                self._note_failure(member, lock, fault, _digest(self._job))
                _failed_lately.add(key)
                message = f"The board '{member.board.name}' failed: {fault.text}"
                raise Failure(Verdict.INFRA_ERROR, message, fault.log) from None
            except Failure:
                _note_success(key, lock)
                raise
            finally:
                lock.note(answered_at=time.time())
            _note_success(key, lock)
            return execution

    def _reach(self, member: Member, lock: locks.Lock, keeper: LockKeeper) -> facts.BoardFacts:
        try:
            if place := member.place(lock.history.id):
                place.acquire(keeper)
            member.transport.connect(keeper)
            return facts.ask(member.transport, keeper)
        except BoardFault as fault:
            if abs(time.time() - lock.history.answered_at) < self._lab.pool.patience:
                raise _MaybeRebooting(fault.state, fault.text) from None
            self._note_failure(member, lock, fault)
            raise

    def _note_failure(
        self, member: Member, lock: locks.Lock, fault: BoardFault, job: str = ""
    ) -> None:
        lock.note_failure(fault.text, job)
        _failed_here.add(member.transport.key)
        # Only the state is logged: the text may quote the board's output, and so its launcher.
        logger.info("The board %s failed (%s)", member.board.name, fault.state)
        if seconds := lock.history.quarantine_left(self._lab.pool):
            logger.info("Quarantined the board %s for %.0f s", member.board.name, seconds)

    def _may_fit(self, member: Member) -> bool:
        try:
            member.require(self._needs)
        except Unfit as reason:
            self._reasons[member.board.name] = reason
            return False
        return True

    def _is_out(self, member: Member) -> bool:
        return isinstance(self._reasons.get(member.board.name), BoardFault | Unfit)

    def _failure(self, verdict: Verdict, heading: str) -> Failure:
        lines = [
            f"{name} ({reason.state}): {reason.text}" for name, reason in self._reasons.items()
        ]
        log = "".join(reason.log for reason in self._reasons.values())
        return Failure(verdict, "\n".join([f"{heading}:", *lines]) if lines else heading, log)


@contextlib.contextmanager
def lease(member: Member) -> Iterator[tuple[locks.Lock, LockKeeper]]:
    """Hold the board's lock, with a keeper that cleans up before it ends. Raises Busy."""
    with locks.locked(member.transport.key) as lock:
        logger.info("Leased the board %s", member.board.name)
        try:
            with LockKeeper([lock.descriptor]) as keeper:
                yield lock, keeper
        finally:
            logger.info("Releasing the board %s", member.board.name)


def quarantine_text(history: locks.BoardHistory, pool: PoolTable) -> str:
    """Say why a board with this `history` is out of `pool`, and for how long."""
    return (
        f"out of the pool for up to {pool.rest:g} s after {history.failures} failures in a row. "
        f"The first: {history.first_cause}"
    )


def _note_success(key: str, lock: locks.Lock) -> None:
    """Record that the board did its part, whatever became of the program."""
    lock.note_success()
    _failed_lately.clear()
    _failed_here.discard(key)


def _digest(job: Job) -> str:
    inputs = b"".join(value.data for values in job.input_sets for value in values)
    return hashlib.sha256(b"".join([job.program, *job.data.values(), inputs])).hexdigest()[:16]
