"""A pytest plugin that picks Arm's U55 and U85 tests and records how each one ends.

It changes neither the tests nor the toolchain.
"""

import gc
import hashlib
import re
import shutil
import time
from pathlib import Path

import pytest

from tests.arm_operators import records

NPU_IN_NAME = re.compile(r"u55|u85", re.IGNORECASE)
# The reason on Arm's marker for "needs the FVP", which says nothing about the expected outcome.
NEEDS_FVP = "Did not find Corstone"
# Each lowering leaves a few megabytes behind.
TESTS_PER_PROCESS = 300


def pytest_addoption(parser):
    parser.addoption("--arm-out", type=Path, required=True)
    parser.addoption("--arm-sample", type=int)
    parser.addoption("--arm-shard", default="1/1")
    parser.addoption("--arm-retry-before", type=float, default=0.0)


def pytest_configure(config):
    # Lowering allocates millions of objects; with default settings, collecting them dominates.
    gc.disable()
    config.pluginmanager.register(Recorder(config.option))


def npu_of(item):
    found = NPU_IN_NAME.search(item.originalname)
    return found and found[0].lower()


def xfail_reasons(item):
    return [str(mark.kwargs.get("reason", "")) for mark in item.iter_markers("xfail")]


def expected_failure(item):
    """Why Arm expects the test to fail on the real FVP, or None."""
    for mark in item.iter_markers("xfail"):
        reason = str(mark.kwargs.get("reason", ""))
        applies = mark.kwargs.get("condition", mark.args[0] if mark.args else True)
        if applies and not reason.startswith(NEEDS_FVP):
            return reason
    return None


def shuffled(item):
    """A fixed order in which any prefix is a fair sample; tests marked for the FVP come first."""
    needs_fvp = any(reason.startswith(NEEDS_FVP) for reason in xfail_reasons(item))
    return not needs_fvp, hashlib.sha256(item.nodeid.encode()).digest()


class Recorder:
    def __init__(self, options):
        self.options = options
        self.out = options.arm_out
        self.staging = Path(options.dump_artifacts)
        self.record = {}

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        chosen = [item for item in items if npu_of(item) and not item.get_closest_marker("skip")]
        chosen = sorted(chosen, key=shuffled)[: self.options.arm_sample]
        (self.out / "selected.txt").write_text("".join(f"{item.nodeid}\n" for item in chosen))
        shard, shards = map(int, self.options.arm_shard.split("/"))
        earlier = records.latest(self.out)
        items[:] = [
            item for item in chosen[shard - 1 :: shards] if self.is_due(earlier.get(item.nodeid))
        ][:TESTS_PER_PROCESS]
        gc.collect()
        gc.freeze()
        gc.set_threshold(200_000, 20, 10)
        gc.enable()

    def is_due(self, record):
        if record is None:
            return True
        return record["outcome"] != "passed" and record["time"] < self.options.arm_retry_before

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        shutil.rmtree(self.staging, ignore_errors=True)
        self.record = {
            "id": item.nodeid,
            "npu": npu_of(item),
            "expected_failure": expected_failure(item),
            "outcome": "started",
            "message": "the test is still running, or its process died or overran the deadline",
            "simulated": False,
            "time": time.time(),
        }
        records.append(self.out, self.record)
        started = time.process_time()
        result = yield
        self.record["simulated"] = self.keep_artifacts(item)
        self.record["cpu_seconds"] = round(time.process_time() - started, 2)
        records.append(self.out, self.record)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call):
        """Note what happened, before pytest turns expected failures into something else."""
        if call.excinfo is not None:
            skipped = call.excinfo.errisinstance(pytest.skip.Exception)
            if call.excinfo.errisinstance(pytest.xfail.Exception):
                self.record["expected_failure"] = str(call.excinfo.value)
            self.record["outcome"] = "skipped" if skipped else "failed"
            self.record["message"] = call.excinfo.exconly()[:2000]
        elif call.when == "call":
            self.record.update(outcome="passed", message="")
        return (yield)

    def keep_artifacts(self, item):
        """True if the test got as far as the simulator, for which Arm's code writes the program."""
        folder = records.artifact_folder(self.out, item.nodeid)
        shutil.rmtree(folder, ignore_errors=True)
        program = next(self.staging.rglob("program.pte"), None)
        if program is not None:
            folder.parent.mkdir(exist_ok=True)
            program.parent.rename(folder)
        return program is not None
