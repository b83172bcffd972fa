"""Real servers that tests start for themselves, on loopback."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from fvp.process import kill_group
from tests.support import BIN

LOOPBACK = "127.0.0.1"


def require(program, package):
    """The program's path. Where it is absent the test skips, except in CI, which installs it."""
    path = shutil.which(program, path=os.pathsep.join([str(BIN), os.environ["PATH"], "/usr/sbin"]))
    if path is None:
        lacking(f"{program} was not found; install {package}")
    return path


def lacking(remedy):
    (pytest.fail if os.environ.get("ETCONFORM_TEST_ALL_PARTS") else pytest.skip)(remedy)


def free_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, log, ready, **options):
    """Yields the process once `ready()` is true."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    try:
        expiry = time.monotonic() + 60
        while not ready():
            assert process.poll() is None and time.monotonic() < expiry, log.read_text()
            time.sleep(0.02)
        yield process
    finally:
        kill_group(process)


@dataclass(frozen=True)
class Sshd:
    """`ssh -F config host COMMAND` runs a command as this user, with no key or agent of theirs."""

    config: Path
    port: int
    host: str = "loopback"


@contextlib.contextmanager
def sshd(folder, more_config=""):
    server = require("sshd", "openssh-server")
    keygen = require("ssh-keygen", "openssh-client")
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("host_key", "user_key"):
        command = [keygen, "-q", "-t", "ed25519", "-N", "", "-f", folder / name]
        subprocess.run(command, check=True, timeout=60)
    if os.geteuid() == 0:
        # As root, sshd insists on the empty folder that its service would have made.
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    started = Sshd(folder / "ssh_config", free_port())
    (folder / "sshd_config").write_text(f"""
        ListenAddress {LOOPBACK}:{started.port}
        HostKey "{folder}/host_key"
        AuthorizedKeysFile "{folder}/user_key.pub"
        AuthenticationMethods publickey
        # The default exchange takes a tenth of a second.
        KexAlgorithms curve25519-sha256
        # Keeps the user's start-up files out of it.
        SetEnv "HOME={folder}"
        PermitUserRC no
        DisableForwarding yes
        StrictModes no
        PidFile none
        Subsystem sftp internal-sftp
        {more_config}
    """)
    host_key = (folder / "host_key.pub").read_text()
    (folder / "known_hosts").write_text(f"[{LOOPBACK}]:{started.port} {host_key}")
    started.config.write_text(f"""
        Host *
        HostName {LOOPBACK}
        Port {started.port}
        User {getpass.getuser()}
        IdentityFile "{folder}/user_key"
        IdentitiesOnly yes
        IdentityAgent none
        UserKnownHostsFile "{folder}/known_hosts"
        BatchMode yes
    """)
    log = folder / "sshd.log"
    command = [server, "-D", "-e", "-f", folder / "sshd_config"]
    with serving(command, log, lambda: "Server listening" in log.read_text()):
        yield started


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@contextlib.contextmanager
def adb_server(folder):
    """Yields the variables that name it. It looks for no device: not on USB, nor by any scan."""
    adb, port = require("adb", "adb"), free_port()
    folder.mkdir(parents=True, exist_ok=True)
    variables = {
        "ADB_SERVER_SOCKET": f"tcp:{LOOPBACK}:{port}",
        **dict.fromkeys(("ADB_MDNS", "ADB_EMU", "ADB_USB", "ADB_LOCAL_TRANSPORT_MAX_PORT"), "0"),
    }
    # It makes its key in the home folder.
    own = {"HOME": str(folder), "TMPDIR": str(folder), "PATH": os.environ["PATH"]}
    command = [adb, "-L", f"tcp:{port}", "server", "nodaemon"]
    with serving(command, folder / "adb.log", lambda: is_listening(port), env=variables | own):
        yield variables


@contextlib.contextmanager
def labgrid_coordinator(folder):
    """Yields its address."""
    program = require("labgrid-coordinator", "labgrid, with pip")
    folder.mkdir(parents=True, exist_ok=True)
    address, log = f"{LOOPBACK}:{free_port()}", folder / "coordinator.log"
    command = [program, "--listen", address]
    with serving(command, log, lambda: "Coordinator ready" in log.read_text(), cwd=folder):
        yield address
