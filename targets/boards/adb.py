"""Boards that adb reaches. adb's own variables, such as ADB_SERVER_SOCKET, choose the server."""

import os
import posixpath
import re
from collections.abc import Mapping

from harness.targets.boards.faults import BoardFault, last_lines
from harness.targets.boards.keeper import Command, LockKeeper
from harness.targets.boards.transport import Transport, files_in, new_folder, staged

READY = "device"
NO_SERIAL = "(no serial number)"
_LISTING_SECONDS = 60.0
_NOT_IN_ANDROID = "it has not started Android. Reboot it"
_REMEDIES = {
    "unauthorized": (
        "it does not trust this computer's key. Unlock it and accept the USB debugging prompt, "
        "or name a key that it trusts in ADB_VENDOR_KEYS and restart the adb server"
    ),
    "offline": (
        "adb sees it, but it does not answer. Wait if it is booting; otherwise run "
        "`adb reconnect offline`, or plug it in again"
    ),
    "authorizing": "it is checking this computer's key. Try again in a moment",
    "connecting": "adb is connecting to it. Try again in a moment",
    "no permissions": (
        "this user may not open its USB device. Add a udev rule for it, join the plugdev group, "
        "and restart the adb server"
    ),
    **dict.fromkeys(("bootloader", "recovery", "rescue", "sideload"), _NOT_IN_ANDROID),
    "absent": "`adb devices` does not list it. Check the cable, USB debugging and the serial",
}
_ENTRY = re.compile(rf"({re.escape(NO_SERIAL)}|\S+)\t(no permissions|\S+)")


def server_is_named() -> bool:
    """Return whether the environment names an adb server."""
    names = ("ADB_SERVER_SOCKET", "ANDROID_ADB_SERVER_ADDRESS", "ANDROID_ADB_SERVER_PORT")
    return any(os.environ.get(name) for name in names)


def parse_devices(listing: str) -> dict[str, str]:
    """Return the state of each serial in `listing`, which `adb devices` printed."""
    entries = filter(None, map(_ENTRY.match, listing.splitlines()))
    return {entry[1]: entry[2] for entry in entries}


def attached(keeper: LockKeeper) -> dict[str, str]:
    """Ask adb for the state of each attached board, by serial. Raises BoardFault."""
    finished = keeper.run(Command([Adb.program, "devices"], _LISTING_SECONDS))
    if finished.status != 0:
        said = last_lines(finished.output) or "no answer"
        raise BoardFault("broken", f"`adb devices` failed: {said}. Restart the adb server")
    return parse_devices(finished.output)


def state_fault(state: str) -> BoardFault:
    """Return the fault, with its remedy, for a board that adb lists in `state`."""
    text = _REMEDIES.get(state, f"adb gives its state as '{state}'. Reboot it")
    return BoardFault("forbidden" if state == "no permissions" else state, text)


class Adb(Transport):
    """The transport for an Android board, over USB or the network."""

    program = "adb"
    remedy = "Install Debian's adb or Android's platform tools"

    @property
    def key(self) -> str:
        """Return the lock key, which holds the board's serial."""
        return f"adb {self._board.address}"

    def shell_words(self, line: str) -> list[str]:
        """Return the `adb shell` command that runs `line`."""
        return [*self._adb, "shell", line]

    def upload(self, keeper: LockKeeper, files: Mapping[str, bytes], folder: str) -> None:
        """Copy `files` into `folder` with one `adb push`."""
        words = [*self._adb, "push", *staged(keeper, files), f"{folder}/"]
        self._transfer(keeper, words, "uploading", sum(map(len, files.values())))

    def download(self, keeper: LockKeeper, folder: str, size: int) -> dict[str, bytes]:
        """Fetch the files in `folder` with `adb pull`. About `size` bytes are expected."""
        local = new_folder(keeper)
        self._transfer(keeper, [*self._adb, "pull", folder, str(local)], "downloading", size)
        return files_in(local / posixpath.basename(folder), size)

    def connect(self, keeper: LockKeeper) -> None:
        """Connect to a board on the network, which adb forgets after a restart or an absence."""
        serial = self._board.address
        if re.fullmatch(r".+:\d+", serial) and serial not in attached(keeper):
            keeper.run(Command([self.program, "connect", serial], self.brief))

    def explain(self, keeper: LockKeeper, fault: BoardFault) -> BoardFault:
        """Return the fault for the board's state in adb, or `fault` if adb calls it ready."""
        state = attached(keeper).get(self._board.address, "absent")
        return fault if state == READY else state_fault(state)

    @property
    def _adb(self) -> list[str]:
        return [self.program, "-s", self._board.address]
