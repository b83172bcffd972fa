"""A package made on a board says what the board is, and nothing of the lab around it."""

import getpass
import socket
import sys

import pytest

from harness.certification.verification import verify
from harness.targets.boards.small_program import PROGRAM_FILE
from harness.targets.runner.build import runner_path
from tests.packages import Package
from tests.support import BIN, ROOT, run, script
from tests.targets.boards.rig import over_ssh, write_lab

KEY = "k3y-0f-the-launcher"
BOARD = "bench_of_alice"
# It prints what it knows of the lab. After the self-test, its first run is lost and its second
# crashes.
RUNNER = """
for word; do /usr/bin/cmp -s -- "${{word#*=}}" {small} && exec {binary} "$@"; done
echo "licence $LICENCE, in $PWD, as {login}, on {host}" >&2
[ -e {marks}/lost ] || {{ : >{marks}/lost; kill -9 $$; }}
[ -e {marks}/crashed ] || {{ : >{marks}/crashed; kill -11 $$; }}
exec {binary} "$@"
"""


@pytest.mark.parametrize("transport", ["ssh", "adb"])
def test_no_member_holds_a_login_a_host_a_secret_or_a_path(transport, request, tmp_path):
    login, host = f"{getpass.getuser()}@", f"{socket.gethostname()}.lab"
    body = RUNNER.format(
        login=login, host=host, marks=tmp_path, binary=runner_path(), small=PROGRAM_FILE
    )
    board = {
        "runner": script(tmp_path / "runner/etconform_runner", body),
        "launcher": ["/usr/bin/env", f"LICENCE={KEY}"],
    }
    if transport == "ssh":
        sshd = request.getfixturevalue("sshd")
        board |= over_ssh(sshd, tmp_path / "board", host=f"{login}{sshd.host}")
    else:
        board["serial"] = request.getfixturevalue("plug_in")().serial
    lab = write_lab(tmp_path / "private-lab.toml", {BOARD: board})
    options = ["--target=cpu", "--device=board", "--tier=smoke", f"--lab={lab}", "--out=cpu.zip"]
    finished = run(BIN / "etconform", "certify", *options, cwd=tmp_path)
    assert finished.returncode == 1, finished.stdout + finished.stderr

    found = verify(tmp_path / "cpu.zip")
    (problem,) = found.problems
    assert "crash at run" in problem
    assert sum(len(result.earlier_attempts) for result in found.results) == 1
    (device,) = found.manifest.devices
    assert (device.identity["transport"], device.identity["launcher"]) == (transport, "used")
    assert len(device.identity["runner_sha256"]) == 64

    in_the_lab = [KEY, BOARD, login, host, str(tmp_path), lab.name]
    in_the_lab.append(board.get("host") or board["serial"])
    (logs,) = tmp_path.glob("cpu.zip.logs-*")
    assert logs.name in finished.stdout
    assert logs.stat().st_mode & 0o077 == 0
    kept = b"".join(path.read_bytes() for path in logs.rglob("*") if path.is_file())
    assert [text for text in in_the_lab if text.encode() not in kept] == []
    private = [*in_the_lab, str(ROOT), sys.prefix, "127.0.0.1"]
    members = Package(tmp_path / "cpu.zip").items()
    assert [(n, text) for n, data in members for text in private if text.encode() in data] == []
