"""Samsung's device farm, through `devicefarm-cli`. Written from how ExecuTorch's CI calls it.

No call names a device, so an account has one. Its queue can be long, so the device is kept until
the last process of this user that wanted it has ended.
"""

import atexit
import fcntl
import functools
import logging
import os
import posixpath
import re
import time
from collections.abc import Mapping

from harness.targets.boards.faults import BoardFault, last_lines
from harness.targets.boards.keeper import Command, LockKeeper
from harness.targets.boards.locks import open_shared
from harness.targets.boards.transport import Transport, files_in, new_folder, staged

logger = logging.getLogger(__name__)

_LONGEST_PAUSE = 60.0
# The download may appear a little after the command has ended.
_SETTLING_SECONDS = 1.5


def assignment(report: str) -> str:
    """Classify `report`, the output of `-C`, as waiting, unassigned, assigned or unknown."""
    text = report.lower()
    if "waiting" in text:
        return "waiting"
    if re.search(r"(not[\s_-]*(yet[\s_-]*)?|un-?|no device (is )?)assigned", text):
        return "unassigned"
    return "assigned" if "assigned" in text else "unknown"


class DeviceFarm(Transport):
    """The transport for the one device that the farm assigns to this user."""

    program = "devicefarm-cli"
    remedy = "Download it from Samsung's Exynos developer site, and log in"

    @property
    def key(self) -> str:
        """Return the lock key, which is the same for all of this user's processes."""
        return f"devicefarm {os.getuid()}"

    def shell_words(self, line: str) -> list[str]:
        """Return the command that runs `line` on the assigned device."""
        return [self.program, "-E", line]

    def upload(self, keeper: LockKeeper, files: Mapping[str, bytes], folder: str) -> None:
        """Copy `files` into `folder`, one at a time."""
        for path, data in zip(staged(keeper, files), files.values(), strict=True):
            self._transfer(keeper, [self.program, "-U", path, folder], "uploading", len(data))

    def download(self, keeper: LockKeeper, folder: str, size: int) -> dict[str, bytes]:
        """Fetch the files in `folder`. About `size` bytes are expected."""
        local = new_folder(keeper) / "download"
        self._transfer(keeper, [self.program, "-D", folder, str(local)], "downloading", size)
        if not local.is_dir():
            time.sleep(_SETTLING_SECONDS)
        return files_in(local / posixpath.basename(folder), size)

    def has_device(self, keeper: LockKeeper) -> bool:
        """Return whether the farm has assigned a device, without joining its queue."""
        return self._check(keeper)[0] == "assigned"

    def connect(self, keeper: LockKeeper) -> None:
        """Join the farm's queue if need be, and wait up to `pool.wait` seconds for a device."""
        users = _join_users(self.key, self.brief)
        state, said = self._check(keeper)
        if state in ("unassigned", "unknown"):
            # From here on the device is ours to release. One that was there before is not.
            os.pwrite(users, b"queued\n", 0)
            logger.info("Joining the device farm's queue")
            joined = keeper.run(Command([self.program, "-Q"], self.brief))
            if joined.status != 0:
                said = last_lines(joined.output) or "no answer"
                raise BoardFault("refused", f"`{self.program} -Q` failed: {said}. Check your login")
            state, said = self._check(keeper)
        expiry, pause = time.monotonic() + self._pool.wait, 0.25
        while state != "assigned":
            if state == "unknown":
                raise BoardFault("refused", f"`{self.program} -C` said: {said}. Check your login")
            if time.monotonic() >= expiry:
                text = f"no device within {self._pool.wait:g} s. Raise pool.wait in the lab file"
                raise BoardFault("queued", text)
            time.sleep(min(pause, max(0.0, expiry - time.monotonic())))
            pause = min(2 * pause, _LONGEST_PAUSE)
            state, said = self._check(keeper)

    def _check(self, keeper: LockKeeper) -> tuple[str, str]:
        report = keeper.run(Command([self.program, "-C"], self.brief)).output
        return assignment(report), last_lines(report) or "nothing"


@functools.cache
def _join_users(key: str, deadline: float) -> int:
    """Count this process among the device's users for as long as it lives."""
    users = open_shared(f"{key} users")
    fcntl.flock(users, fcntl.LOCK_SH)
    keeper = LockKeeper([users])
    keeper.at_end(Command([DeviceFarm.program, "-d"], deadline, shared=users))
    atexit.register(keeper.close)
    return users
