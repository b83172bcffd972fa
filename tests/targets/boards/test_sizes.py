"""Boards that print or send far more than they should."""

import pytest

from harness.core.limits import MAX_LOG_BYTES
from harness.targets.runner.build import runner_path
from tests.support import script
from tests.targets.boards.rig import BUNDLE, attempt, over_ssh, write_lab

CHATTER = "head -c 300000 /dev/zero"


@pytest.fixture(params=["adb", "ssh"])
def run_with(request, tmp_path):
    """Runs the bundle with the real runner, followed by the given shell lines."""
    if request.param == "adb":
        board = {"serial": request.getfixturevalue("plug_in")().serial}
    else:
        board = over_ssh(request.getfixturevalue("sshd"), tmp_path / "board")

    def run(lines):
        runner = script(tmp_path / "etconform_runner", f'{runner_path()} "$@"\n{lines}')
        return attempt(write_lab(tmp_path / "lab.toml", {"a": board | {"runner": runner}}))

    return run


@pytest.mark.parametrize(
    ("middle", "verdict"), [("all is well", "pass"), ("Enn initialize failed", "infra_error")]
)
def test_a_long_log_is_cut_and_its_middle_still_counts(run_with, middle, verdict):
    outcome = run_with(f"echo first; {CHATTER}; echo {middle}; {CHATTER}; echo last")
    log = outcome.evidence.log
    assert outcome.verdict == verdict, outcome.message
    assert log.startswith("first\n") and log.rstrip().endswith("last") and len(log) <= MAX_LOG_BYTES


def test_outputs_far_larger_than_expected_are_not_read(run_with):
    size = 18_000_000 // len(BUNDLE.sets)
    outcome = run_with(f'head -c {size} /dev/zero >"$4/0.bin"')
    assert (outcome.verdict, "over the limit" in outcome.message) == ("infra_error", True)
