"""However much a child or a device prints, only the head and the tail of its log are kept."""

import contextlib
import os
import sys

import numpy as np
import pytest

from fvp import process
from harness import Execution, Failure, Verdict
from harness.core import limits, logs
from harness.core.isolation import Worker
from harness.core.limits import MAX_LOG_BYTES
from harness.running.engine import run_bundle
from harness.targets.boards import keeper
from harness.targets.devices.host import Host
from harness.targets.runner.client import Runner
from tests.bundles import bundle_of
from tests.support import run_capped, script

LONG = f"first\n{'x' * 2_000_000}last\n"


def is_cut(log):
    ends = log.startswith("first\n") and log.endswith("last\n")
    return ends and logs.GAP in log and len(log) <= MAX_LOG_BYTES


def print_and_exit(text):
    os.write(1, text.encode())
    os._exit(1)


def print_for_ever(text):
    while True:
        os.write(1, text.encode())


def test_the_fvp_package_has_the_stated_limits():
    assert process.MAX_LOG_BYTES == limits.MAX_LOG_BYTES
    assert process.MAX_PRINTED_BYTES == limits.MAX_PRINTED_BYTES


def test_a_childs_log_and_last_words_are_cut():
    with pytest.raises(Failure) as raised:
        Worker("It", LONG).call(print_and_exit, 60)
    assert is_cut(raised.value.log)
    assert len(raised.value.message) < 4000


def test_the_runners_log_is_cut(tmp_path):
    (tmp_path / "text").write_text(LONG)
    with pytest.raises(Failure) as raised:
        Runner(script(tmp_path / "runner", f"cat {tmp_path}/text >&2")).load(b"", 60)
    assert is_cut(raised.value.log)


def test_a_child_that_prints_without_end_is_stopped(tmp_path, monkeypatch):
    for module in (logs, keeper):
        monkeypatch.setattr(module, "MAX_PRINTED_BYTES", 1_000_000)
    with pytest.raises(Failure, match="It was stopped after it printed more than"):
        Worker("It", "again\n").call(print_for_ever, 600)
    endless = script(tmp_path / "runner", "while :; do echo again and again >&2; done")
    with pytest.raises(Failure, match="The runner was stopped after it printed more than"):
        Runner(endless).load(b"", 600)
    with contextlib.closing(keeper.LockKeeper()) as commands:
        finished = commands.run(keeper.Command([endless], 600))
    assert (finished.status, finished.printed_too_much) == (None, True)


def test_a_log_larger_than_memory_is_diagnosed():
    code = (
        "from fvp.corstone.log import diagnose, notable_lines\n"
        "from fvp.corstone.semihosting import CONSOLE\n"
        "from fvp.process import run_process\n"
        "line = 'head -c 30M /dev/zero; echo Hard fault; head -c 30M /dev/zero'\n"
        "excerpt = lambda log: notable_lines(log, CONSOLE)\n"
        "done = run_process(['sh', '-c', line], 600, excerpt=excerpt)\n"
        "print(diagnose(done.output, CONSOLE).fault)"
    )
    assert run_capped(sys.executable, "-c", code, megabytes=50).stdout == "Fault.HARD_FAULT\n"


@pytest.mark.parametrize("fails", [False, True])
def test_a_vendors_device_has_its_log_cut_too(fails):
    class Verbose(Host):
        def run(self, job):
            if fails:
                raise Failure(Verdict.CRASH, LONG, LONG)
            return Execution(job.input_sets, LONG)

    (outcome,) = run_bundle(bundle_of("exact", [np.arange(3)]), [Verbose()], 60)
    assert outcome.verdict == ("crash" if fails else "pass")
    assert is_cut(outcome.evidence.log)
    assert len(outcome.message) < 20_000
