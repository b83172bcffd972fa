"""What the tests of boards share. They run a stored bundle, so that nothing need be lowered."""

import contextlib
import json
import signal
import subprocess
import sys
import time

from harness.interfaces.registry import load_target
from harness.judging.bundle_files import load_bundle
from harness.running.engine import run_once
from harness.targets.boards import locks
from harness.targets.boards.faults import Busy
from harness.targets.boards.member import Member
from harness.targets.lab import read_boards
from harness.targets.runner.build import runner_path
from tests.support import ROOT, script

BUNDLE = load_bundle(ROOT / "tests/formats/v1/cpu-bundle")

# The real runner. Where a stand-in board sets FAULT, it goes wrong in that way.
_RUNNER = """
case $FAULT in
    killed) kill -9 $$ ;;
    shutdown) kill -15 $$ ;;
    silent) exit 0 ;;
    crash) kill -11 $$ ;;
    stuck) echo $$ >../stuck; exec sleep 300 ;;
esac
{binary} "$@" || exit
case $FAULT in
    wrong) echo wrong 1<>"$4/0.bin" ;;
    short) : >"$4/0.bin" ;;
esac
"""


def small_runner(folder):
    return script(folder / "runner" / "etconform_runner", _RUNNER.format(binary=runner_path()))


def write_lab(path, boards, **pool):
    tables = {f"board.{name}": keys for name, keys in boards.items()} | {"pool": pool}
    path.write_text(
        "".join(
            f"[{table}]\n"
            + "".join(f"{key} = {json.dumps(value, default=str)}\n" for key, value in keys.items())
            for table, keys in tables.items()
        )
    )
    return path


def over_ssh(server, folder, **keys):
    return {"host": server.host, "ssh_config": server.config, "folder": folder, **keys}


def attempt(lab, target="cpu", bundle=BUNDLE, deadline=60):
    (board,) = (device for device in load_target(target, lab).devices if device.name == "board")
    return run_once(bundle, board, deadline)


def board_of(outcome):
    return outcome.details["device_identity"].get("board")


def lock_keys(lab):
    read = read_boards(lab)
    return [Member(board, read.pool).transport.key for board in read.boards]


def wait_until(holds):
    expiry = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < expiry
        time.sleep(0.02)


@contextlib.contextmanager
def holder(lab, count=1, *, lasting=False):
    """Another process that runs the bundle. It leads a group, as a shell's job does."""
    command = [sys.executable, "-m", "tests.targets.boards.holder", str(lab), str(count)]
    with subprocess.Popen(
        command,
        cwd=ROOT,
        stdin=subprocess.PIPE if lasting else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # A test run in the background would pass on that it ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def is_free(lab):
    try:
        for key in lock_keys(lab):
            with locks.locked(key):
                pass
    except Busy:
        return False
    return True
