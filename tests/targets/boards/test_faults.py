"""Faults at each step of an attempt. None may pass falsely, lose a result or keep a board."""

import collections
import dataclasses
import itertools
import os
import random
import signal

import pytest

from harness.judging.bundle import Bundle
from harness.targets.boards import locks, pool
from tests import servers
from tests.support import ends_soon, script
from tests.targets.boards.phone import Fault
from tests.targets.boards.rig import (
    BUNDLE,
    attempt,
    board_of,
    holder,
    is_free,
    lock_keys,
    over_ssh,
    wait_until,
    write_lab,
)

LOST_LINK = ["drop", "unplug", "reboot", "hang"]
# Where the fault falls differs from one time to the next for these, so they come most often.
DAMAGE = ["cut", "changed"]
FAULTS = {
    "identify": [*LOST_LINK, "drop after", *["cut"] * 3],
    "prepare": [*LOST_LINK, "drop after", *["cut"] * 3],
    "upload runner": [*LOST_LINK, "full", "lost", *DAMAGE * 8],
    "install": [*LOST_LINK, "drop after", *["cut"] * 3],
    "upload": [*LOST_LINK, *["full", "lost"] * 8, *DAMAGE * 24],
    "run": [
        *(*LOST_LINK, "drop after", "full", "nearly full", "killed", "shutdown", "silent", "short"),
        *["stale"] * 3,
        *["cut"] * 22,
    ],
    "download": [*LOST_LINK, *["swapped"] * 3, *DAMAGE * 14],
}
# A word of the step's command, and what the board's login does in place of running it.
_RUN = 'sh -c "$SSH_ORIGINAL_COMMAND"'
SSH_FAULTS = [
    *itertools.product(
        ["mkdir -p", "tar xf", "sh run.sh", "tar cf"],
        ["kill -9 $PPID", f"{_RUN} >/dev/null; kill -9 $PPID", "exit 0"],
    ),
    *(("tar xf", f"head -c {size} | {_RUN}; true") for size in (100, 1024, 2048)),
    *(("tar cf", f"{_RUN} | head -c {size}") for size in (10, 600, 1560, 2100)),
    ("tar xf", f"ulimit -f 0; {_RUN}"),
    ("sh run.sh", f"ulimit -f 0; {_RUN}"),
    *(("sh run.sh", f"FAULT={kind} {_RUN}") for kind in ("killed", "silent")),
]
# One input set keeps each attempt short.
SHORT = dataclasses.replace(BUNDLE, sets=BUNDLE.sets[:1])


@pytest.fixture
def pair(plug_in, runner, tmp_path):
    """Two boards, and a function that writes their lab file."""
    phones = {"a": plug_in(), "b": plug_in()}
    tables = {name: {"serial": phone.serial, "runner": runner} for name, phone in phones.items()}

    def lab(only="ab", **settings):
        return write_lab(tmp_path / "lab.toml", {name: tables[name] for name in only}, **settings)

    return *phones.values(), lab


def other_job(number) -> Bundle:
    """The runtime overlooks what follows a program."""
    return dataclasses.replace(SHORT, program=SHORT.program + bytes(number))


def test_there_are_over_200_faults():
    assert sum(map(len, FAULTS.values())) + len(SSH_FAULTS) > 200


@pytest.mark.parametrize("step", FAULTS)
def test_each_fault_is_an_infra_error_and_the_retry_passes_elsewhere(step, pair):
    a, b, lab = pair
    assert attempt(lab(), bundle=SHORT).verdict == "pass"
    seen = collections.Counter()
    for number, kind in enumerate(FAULTS[step]):
        if step in ("upload runner", "install"):
            for kept in a.tmp.rglob("etconform_runner"):
                kept.unlink()
        with locks.locked(lock_keys(lab())[0]) as lock:
            lock.note_success()
        pool._failed_lately.clear()
        a.wait_until_attached()
        a.fault = fault = Fault(step, kind, random.Random(number))

        # A board that hangs in the run is given the program's deadline as well.
        deadline = 1 if (step, kind) == ("run", "hang") else 60
        first = attempt(lab(patience=3 if kind == "hang" else 60), bundle=SHORT, deadline=deadline)
        assert fault.fired, (kind, first.message)
        assert is_free(lab())
        if step == "identify":
            # Nothing had begun, so the same attempt goes on to the other board.
            assert (first.verdict, board_of(first)) == ("pass", "b"), (kind, first.message)
            continue
        assert (first.verdict, board_of(first)) == ("infra_error", "a"), (kind, first.message)
        # A retry is the same whatever came before, so once for each kind is enough.
        if not seen[kind]:
            retry = attempt(lab(), bundle=SHORT)
            assert (retry.verdict, board_of(retry)) == ("pass", "b"), (kind, retry.message)
        seen[kind] += 1
    a.fault = None
    a.wait_until_attached()
    assert attempt(lab("a"), bundle=SHORT).verdict == "pass"
    assert a.attempts() + b.attempts() == []


def test_each_fault_over_ssh_is_an_infra_error(runner, tmp_path):
    login = script(tmp_path / "login", _RUN)
    with servers.sshd(tmp_path / "sshd", f"ForceCommand exec {login}") as sshd:
        board = over_ssh(sshd, tmp_path / "board", runner=runner)
        lab = write_lab(tmp_path / "lab.toml", {"a": board})
        assert attempt(lab, bundle=SHORT).verdict == "pass"
        for word, instead in SSH_FAULTS:
            script(login, f"case $SSH_ORIGINAL_COMMAND in *'{word}'*) {instead};; *) {_RUN};; esac")
            outcome = attempt(lab, bundle=SHORT)
            assert outcome.verdict == "infra_error", (word, instead, outcome.message)
            assert outcome.message.startswith("The board 'a' failed")
            assert is_free(lab)
            assert not list((tmp_path / "board").glob("*attempt*"))
        script(login, _RUN)
        assert attempt(lab, bundle=SHORT).verdict == "pass"


@pytest.mark.parametrize(
    ("kind", "verdict"), [("wrong", "mismatch"), ("crash", "crash"), ("stuck", "timeout")]
)
def test_a_fault_of_the_program_is_not_held_against_the_board(kind, verdict, pair):
    a, _, lab = pair
    a.fault = Fault("run", kind, random.Random(0))
    outcome = attempt(lab(max_failures=1), deadline=1 if kind == "stuck" else 60)
    assert (outcome.verdict, board_of(outcome)) == (verdict, "a"), outcome.message
    assert board_of(attempt(lab(max_failures=1))) == "a"


def test_a_board_leaves_the_pool_after_three_jobs_fail_and_returns_after_its_rest(pair):
    a, _, lab = pair
    steps = []
    a.watch = steps.append
    # The repeats of one job count once.
    for number in (0, 0, 0, 1, 2):
        a.fault = Fault("upload", "full" if number == 0 else "lost", random.Random(0))
        assert "The board 'a' failed" in attempt(lab("a"), bundle=other_job(number)).message
    steps.clear()
    outcome = attempt(lab("a"))
    assert (outcome.verdict, steps) == ("infra_error", [])
    assert "after 3 failures in a row. The first:" in outcome.message
    assert "No space left on device" in outcome.message

    # A new run passes it over too, unless it is the only one.
    with holder(lab()) as other:
        assert other.stdout.read().startswith("pass")
    assert steps == []
    assert attempt(lab("a", rest=0.001)).verdict == "pass"
    assert attempt(lab("a")).verdict == "pass"


def test_the_only_board_is_waited_for_while_it_reboots(pair):
    a, _, lab = pair
    a.fault = Fault("run", "reboot", random.Random(0))
    assert [attempt(lab("a")).verdict for _ in range(2)] == ["infra_error", "pass"]


def test_the_retry_waits_for_the_other_board_though_the_failed_one_is_free(pair):
    a, _, lab = pair
    a.fault = Fault("run", "drop", random.Random(0))
    assert attempt(lab()).verdict == "infra_error"
    with locks.locked(lock_keys(lab())[1]):
        outcome = attempt(lab(wait=0.3))
    assert outcome.verdict == "infra_error"
    assert f"b (busy): in use by process {os.getpid()}" in outcome.message
    assert board_of(attempt(lab())) == "b"


@pytest.mark.parametrize(
    ("step", "ending"),
    [
        *itertools.product(["upload", "download"], [signal.SIGKILL]),
        *itertools.product(["run"], [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]),
    ],
)
def test_a_holder_that_is_ended_leaves_nothing_behind(step, ending, pair):
    a, _, lab = pair
    lab = lab("a")
    a.fault = Fault(step, "stuck" if step == "run" else "hang", random.Random(0))
    with holder(lab) as process:
        wait_until(lambda: a.fault.fired)
        if step == "run":
            wait_until(lambda: any(path.read_text() for path in a.tmp.rglob("stuck")))
        assert not is_free(lab)
        os.killpg(process.pid, ending)
        wait_until(lambda: is_free(lab))
    assert a.attempts() == []
    for file in a.tmp.rglob("stuck"):
        assert ends_soon(file.read_text().strip())


def test_what_could_not_be_tidied_goes_with_the_next_lease(pair):
    a, _, lab = pair
    a.fault = Fault("clean", "drop", random.Random(0))
    assert attempt(lab("a")).verdict == "pass"
    assert len(a.attempts()) == 1
    assert attempt(lab("a")).verdict == "pass"
    assert a.attempts() == []
