"""Holds a board's labgrid place, so that hosts take turns."""

import getpass
import os
import re
import shutil
import socket
import sysconfig
from dataclasses import dataclass

from fvp.process import Finished
from harness.targets.boards.faults import BoardFault, Busy, last_lines
from harness.targets.boards.keeper import Command, LockKeeper

_SECONDS = 60.0
_TAKEN = re.compile(r"already acquired|was not reserved for")


def client() -> str | None:
    """Return the path of labgrid-client, or None if it is not installed."""
    name = "labgrid-client"
    return shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)


def missing() -> str | None:
    """Return how to install labgrid-client, or None if it is installed."""
    return None if client() else "labgrid-client was not found; run `pip install labgrid`"


@dataclass(frozen=True)
class Place:
    """A labgrid place, which stands for one board at a coordinator."""

    name: str
    coordinator: str | None
    # Of this host's lock on the board. It keeps us from releasing anybody else's hold.
    lock_id: str

    def acquire(self, keeper: LockKeeper) -> None:
        """Hold the place until `keeper` ends. The caller must hold this host's lock on the board.

        Raises Busy if somebody else holds the place, and BoardFault if labgrid fails.
        """
        release = self._command("release-from", f"{self._host}/{self._user}")
        finished = keeper.run(self._command("acquire"), undo=release)
        if re.search(r"You have already acquired place \S+\.$", finished.output, re.MULTILINE):
            # We have the lock, so whoever acquired it under that lock is dead, keeper and all.
            keeper.at_end(release)
        elif finished.status != 0:
            if _TAKEN.search(finished.output):
                said = last_lines(finished.output, 1).partition(". To work")[0]
                raise Busy("reserved", said.rpartition("error: ")[2])
            raise self._fault(finished)

    def holder(self, keeper: LockKeeper) -> str | None:
        """Return who else holds the place, or None. Raises BoardFault if labgrid fails."""
        finished = keeper.run(self._command("show"))
        found = re.search(r"^\s*acquired: (.+)$", finished.output, re.MULTILINE)
        if finished.status != 0 or found is None:
            raise self._fault(finished)
        return None if found[1] in ("None", f"{self._host}/{self._user}") else found[1]

    @property
    def _host(self) -> str:
        return os.environ.get("LG_HOSTNAME") or socket.gethostname()

    @property
    def _user(self) -> str:
        try:
            user = os.environ.get("LG_USERNAME") or getpass.getuser()
        except (KeyError, OSError):
            user = str(os.getuid())
        return f"{user}.etconform-{self.lock_id}"

    def _command(self, *words: str) -> Command:
        # An environment file would put its own places in the stead of ours.
        environment = ["env", "-u", "LG_ENV", "-u", "LG_STATE", "-u", "STATE"]
        environment += ["-u", "LG_INITIAL_STATE", f"LG_USERNAME={self._user}"]
        where = [f"--coordinator={self.coordinator}"] if self.coordinator else []
        return Command(
            [*environment, str(client()), *where, f"--place={self.name}", *words], _SECONDS
        )

    def _fault(self, finished: Finished) -> BoardFault:
        said = last_lines(finished.output, 1) or "no answer"
        remedy = "Check labgrid_place, and pool.labgrid_coordinator or LG_COORDINATOR"
        return BoardFault("labgrid", f"{said}. {remedy}", finished.output)
