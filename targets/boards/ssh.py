"""Boards that OpenSSH's client reaches. Files travel as tar, so a board needs no scp or sftp."""

import functools
import io
import math
import posixpath
import shlex
import tarfile
from collections.abc import Mapping

from fvp.process import run_process
from harness.targets.boards.faults import BoardFault, last_lines
from harness.targets.boards.keeper import LockKeeper
from harness.targets.boards.transport import Transport, new_folder, require_plausible

# Comes ahead of an archive, and after whatever the start-up files of the account print.
_START = b"etconform-archive:"
# What ssh says, the state that it stands for, and the remedy.
_CAUSES = (
    ("Permission denied", "unauthorized", "Add your public key to it, as with ssh-copy-id"),
    ("Host key verification failed", "untrusted", "Check its host key, and log in once by hand"),
    ("Could not resolve hostname", "unknown", "Correct `host` in the lab file"),
    ("Can't open user config file", "unknown", "Correct `ssh_config` in the lab file"),
)


class Ssh(Transport):
    """The transport for a Linux board that runs an ssh server."""

    program = "ssh"
    remedy = "Install openssh-client"

    @property
    def key(self) -> str:
        """Return the lock key, which holds the host and port behind any alias."""
        return (
            f"ssh {_resolved(*self._ssh, '-G', '--', self._board.address) or self._board.address}"
        )

    def shell_words(self, line: str) -> list[str]:
        """Return the ssh command that runs `line` and never prompts."""
        seconds = math.ceil(self.brief)
        options = ["BatchMode=yes", f"ConnectTimeout={seconds}", f"ServerAliveInterval={seconds}"]
        words = [*self._ssh, "-T", *(f"-o{option}" for option in options)]
        # The account's own shell need not be a Bourne shell.
        return [*words, "--", self._board.address, f"sh -c {shlex.quote(line)}"]

    def upload(self, keeper: LockKeeper, files: Mapping[str, bytes], folder: str) -> None:
        """Copy `files` into `folder` as one tar archive."""
        archive = new_folder(keeper) / "files.tar"
        with tarfile.open(archive, "w", format=tarfile.USTAR_FORMAT) as tar:
            for name, data in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
        words = self.shell_words(f"cd {shlex.quote(folder)} && tar xf -")
        self._transfer(keeper, words, "uploading", archive.stat().st_size, stdin=archive)

    def download(self, keeper: LockKeeper, folder: str, size: int) -> dict[str, bytes]:
        """Fetch the files in `folder` as one tar archive. About `size` bytes are expected."""
        archive = new_folder(keeper) / "files.tar"
        line = f"cd {shlex.quote(folder)} && printf %s {_START.decode()} && tar cf - ."
        self._transfer(keeper, self.shell_words(line), "downloading", size, stdout=archive)
        require_plausible(archive.stat().st_size, size)
        stream = io.BytesIO(archive.read_bytes().partition(_START)[2])
        try:
            with tarfile.open(fileobj=stream, mode="r:") as tar:
                # A sparse member unpacks to more than the archive holds.
                require_plausible(sum(member.size for member in tar), size)
                return {
                    posixpath.normpath(member.name): file.read()
                    for member in tar
                    if member.isfile() and (file := tar.extractfile(member))
                }
        except tarfile.TarError:
            raise BoardFault("dropped", "the download was cut off") from None

    def explain(self, keeper: LockKeeper, fault: BoardFault) -> BoardFault:
        """Return `fault` with the state and the remedy that ssh's own words point to."""
        said = (last_lines(fault.log) or fault.text).rstrip(".")
        for marker, state, remedy in _CAUSES:
            if marker in fault.log:
                return BoardFault(state, f"{said}. {remedy}", fault.log)
        return BoardFault(
            "offline", f"{said}. Check its power, its network and its sshd", fault.log
        )

    @property
    def _ssh(self) -> list[str]:
        board = self._board
        return [
            self.program,
            *(["-F", str(board.ssh_config)] if board.ssh_config else []),
            *(["-p", str(board.port)] if board.port else []),
        ]


@functools.cache
def _resolved(*words: str) -> str | None:
    """Return the host and port behind an alias, from ssh's configuration alone."""
    lines = run_process(words, 30).output.splitlines()
    said = {name: value for name, _, value in (line.partition(" ") for line in lines)}
    if "hostname" not in said:
        return None
    # Boards behind different gateways often have one private address.
    return " ".join(filter(None, map(said.get, ("hostname", "port", "proxyjump"))))
